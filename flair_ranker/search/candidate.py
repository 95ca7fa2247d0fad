"""Scores one model."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch

from flair_ranker.data.source import Shape
from flair_ranker.extraction.checkpoints import Checkpoint, explain, is_out_of_memory
from flair_ranker.extraction.embeddings import load_embeddings, release
from flair_ranker.extraction.extractor import Extractor, LayerAggregator
from flair_ranker.extraction.hardware import Precision
from flair_ranker.isolation import isolated
from flair_ranker.ranking import Entry
from flair_ranker.search.scorers import Scorer, final_score, new_scorer
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.problem import Problem

OnProgress = Callable[[float], None]  # Takes the share of this model's work that is done.


class _TunedPathError(Exception):
    """The model failed on the fast kernels or in half precision, and may still run without them."""


def score_candidate(checkpoint: Checkpoint, problem: Problem, settings: Settings, on_progress: OnProgress) -> Entry:
    """Load, embed, score and free the model. If the tuned path fails, try again in plain float32."""
    start = time.perf_counter()
    try:
        entry = _attempt(checkpoint, problem, settings, on_progress, tuned=True)
    except _TunedPathError as error:
        entry, note = None, f"Scored again in plain float32, after this error: {error}"
    if entry is None:  # Outside the handler, whose traceback keeps the first copy of the model alive.
        plain = replace(settings, precision=Precision.FLOAT32)
        entry = _attempt(checkpoint, problem, plain, on_progress, tuned=False)
        entry = replace(entry, notes=(note, *entry.notes))
    if settings.device.type == "cuda":
        torch.cuda.empty_cache()
    return replace(entry, seconds=time.perf_counter() - start)


def _attempt(
    checkpoint: Checkpoint, problem: Problem, settings: Settings, on_progress: OnProgress, *, tuned: bool
) -> Entry:
    # Seeded for each model, so that its score does not depend on the others in the list.
    with isolated(problem.seed, settings.device):
        embeddings = load_embeddings(checkpoint, words=problem.task.shape is Shape.WORDS, fine_tune=False)
        extractor = Extractor(embeddings, [example.text for example in problem.sample])
        scorers: dict[int | None, Scorer] = {}
        done = 0.0
        try:
            if tuned:
                extractor.tune(settings.precision)
            for batch in extractor.batches(settings.aggregator, settings.mini_batch_size):
                for layer, features in batch.features.items():
                    if layer not in scorers:
                        scorers[layer] = new_scorer(settings.estimator, problem)
                    scorers[layer].add(features, batch.rows)
                done += batch.share
                on_progress(done)
        except Exception as error:
            if tuned and not is_out_of_memory(error):
                raise _TunedPathError(explain(error)) from error
            raise
        finally:
            release(embeddings)
        scores = {layer: final_score(scorers.pop(layer)) for layer in list(scorers)}

    best = max(scores, key=scores.__getitem__)
    truncated = extractor.texts_cut / len(problem.sample)
    notes = []
    if truncated:
        notes.append(f"{extractor.texts_cut:,} texts ({truncated:.1%}) were cut at {extractor.max_length:,} subwords.")
    if extractor.ran_out_of_memory:
        notes.append("Some batches ran out of memory and were halved.")
    return Entry(
        model=checkpoint.name,
        score=scores[best],
        layer_scores={layer: score for layer, score in scores.items() if layer is not None},
        best_layer=best if settings.aggregator is LayerAggregator.BEST else None,
        parameters=extractor.parameters,
        seconds=0.0,
        precision=settings.precision.value,
        revision=checkpoint.revision,
        truncated=truncated,
        notes=tuple(notes),
    )
