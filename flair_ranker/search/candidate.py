"""Scores one model."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch

from flair_ranker.extraction.candidates import Candidate, extractor_for
from flair_ranker.extraction.checkpoints import Checkpoint, explain, is_out_of_memory
from flair_ranker.extraction.extractor import LayerAggregator
from flair_ranker.extraction.hardware import Precision
from flair_ranker.isolation import isolated
from flair_ranker.ranking import Entry
from flair_ranker.search.heads import Head
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.workload import Workload

OnProgress = Callable[[float], None]  # Takes the share of this model's work that is done.


class _TunedPathError(Exception):
    """The model failed on the fast kernels or in half precision, and may still run without them."""


def score_candidate(candidate: Candidate, workload: Workload, settings: Settings, on_progress: OnProgress) -> Entry:
    """Load, embed, score and free the model. If the tuned path fails, try again in plain float32."""
    start = time.perf_counter()
    try:
        entry = _attempt(candidate, workload, settings, on_progress, tuned=True)
    except _TunedPathError as error:
        entry, note = None, f"Scored again in plain float32, after this error: {error}"
    if entry is None:  # Outside the handler, whose traceback keeps the first copy of the model alive.
        plain = replace(settings, precision=Precision.FLOAT32)
        entry = _attempt(candidate, workload, plain, on_progress, tuned=False)
        entry = replace(entry, notes=(note, *entry.notes))
    if settings.device.type == "cuda":
        torch.cuda.empty_cache()
    return replace(entry, seconds=time.perf_counter() - start)


def _attempt(
    candidate: Candidate, workload: Workload, settings: Settings, on_progress: OnProgress, *, tuned: bool
) -> Entry:
    # Seeded for each model, so that its score does not depend on the others in the list.
    with isolated(workload.seed, settings.device):
        heads: list[Head] = []
        for problem in workload.problems:
            heads.append(Head(problem, settings.estimator, heads[-1].stop if heads else 0))
        done = 0.0
        with extractor_for(candidate, workload) as extractor:
            try:
                if tuned:
                    extractor.tune(settings.precision)
                for batch in extractor.batches(settings.aggregator, settings.mini_batch_size):
                    for head in heads:
                        head.add(batch)
                    done += batch.share
                    on_progress(done)
            except Exception as error:
                if tuned and isinstance(candidate, Checkpoint) and not is_out_of_memory(error):
                    raise _TunedPathError(explain(error)) from error
                raise
        scores = {problem.label_type: head.scores() for problem, head in zip(workload.problems, heads, strict=True)}

    best = {task: max(layers.values()) for task, layers in scores.items()}
    by_layer = {task: {n: score for n, score in layers.items() if n is not None} for task, layers in scores.items()}
    several = len(scores) > 1
    layer_scores = {} if several else next(iter(by_layer.values()))
    truncated = extractor.texts_cut / sum(len(problem.sample) for problem in workload.problems)
    notes = []
    if truncated:
        notes.append(
            f"{truncated:.1%} of the texts ({extractor.texts_cut:,}) were cut at {extractor.max_length:,} subwords."
        )
    if extractor.ran_out_of_memory:
        notes.append("Some batches ran out of memory and were halved.")
    return Entry(
        model=candidate.name,
        score=next(iter(best.values())),  # Several tasks are combined once all models are scored.
        layer_scores=layer_scores,
        best_layer=max(layer_scores, key=layer_scores.__getitem__, default=None)
        if settings.aggregator is LayerAggregator.BEST
        else None,
        task_scores=best if several else {},
        task_layer_scores=by_layer if several else {},
        parameters=extractor.parameters,
        seconds=0.0,
        precision=extractor.precision.value,
        revision=candidate.revision,
        truncated=truncated,
        notes=tuple(notes),
    )
