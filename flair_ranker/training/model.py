"""Builds the Flair model for a task, ready to fine-tune."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from flair.data import Sentence
from flair.models import MultitaskModel

from flair_ranker.data.source import Shape
from flair_ranker.errors import ModelError, RankerValueError, listing
from flair_ranker.extraction.candidates import Candidate
from flair_ranker.extraction.checkpoints import Checkpoint
from flair_ranker.extraction.embeddings import load_embeddings
from flair_ranker.extraction.extractor import Extractor
from flair_ranker.extraction.frozen import Frozen
from flair_ranker.extraction.layers import LayerAggregator, View
from flair_ranker.log import log
from flair_ranker.ranking import DataReport
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload
from flair_ranker.training.layers import LayerUse

_CALIBRATION_EXAMPLES = 16
_INITIAL_SPREAD = 0.1  # Of the head's outputs, in logits or in standard deviations of the target.


@dataclass(frozen=True)
class Prepared:
    """A model, and what the recipe needs to know about it."""

    model: Any
    embeddings: Any
    candidate: Candidate
    layers: LayerUse
    heads: list[torch.nn.Linear]
    regresses: bool
    target_spread: float  # The standard deviation of regression targets, and 1 for classes.
    head_scale: float  # The change in each of a head's weights that moves an output by up to one unit.

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.candidate, Frozen)


def check_trainable(report: DataReport) -> None:
    if regressors := [part.label_type for part in report.tasks if part.task.endswith("regression")]:
        raise RankerValueError(
            f"Flair's MultitaskModel cannot evaluate or reload a regression head ({listing(regressors)}). "
            "Train that task on its own."
        )


def prepare(candidate: Candidate, workload: Workload, layers: LayerUse) -> Prepared:
    layers = layers.settled(candidate, workload)
    candidate = layers.cut(candidate)
    check_trainable(workload.report)
    problems = workload.problems
    embeddings = candidate.frozen_copy() if isinstance(candidate, Frozen) else _load(candidate, workload, layers)
    models, heads, scales = [], [], []
    for problem in problems:
        task = problem.task
        build = task.build_frozen_model if isinstance(candidate, Frozen) else task.build_model
        model = build(embeddings, problem.label_type, problem.classes)
        if task.shape is Shape.PAIR:
            # Set on the instance, so that the model is of Flair's own class and is saved as such.
            model._encode_data_points = partial(_encode_pairs_together, model)
        models.append(model)
        heads.append(task.head(model))
        scales.append(_start_head(heads[-1], problem, None if isinstance(candidate, Frozen) else embeddings, layers))

    if len(models) > 1:
        # Flair sums a loss over words, which would drown a task that has one label for each text.
        factors = [len(problem.sample) / len(problem.targets) for problem in problems]
        model = MultitaskModel(models, task_ids=[problem.task_id for problem in problems], loss_factors=factors)
    spread = problems[0].task.head_start(problems[0].targets)[1]
    return Prepared(model, embeddings, candidate, layers, heads, problems[0].task.regression, spread, min(scales))


def _load(checkpoint: Checkpoint, workload: Workload, layers: LayerUse) -> Any:
    texts = [query.text for query in workload.queries()]
    options = layers.embedding_options(checkpoint.depth, workload)
    embeddings = load_embeddings(
        checkpoint, texts, words=workload.needs_words, documents=workload.needs_texts, **options
    )
    if layers.top_layer != -1:
        batch = next(Extractor(embeddings, workload.queries()[:1]).batches(View(LayerAggregator.BEST)))
        if not checkpoint.changes or len(batch.features) != checkpoint.depth:
            raise ModelError("Its configuration has no number of layers that can be lowered. Leave out top_layer.")
    if workload.needs_words and not embeddings.allow_long_sentences:
        log.warning(
            f"{checkpoint.name!r} has no fast tokenizer, so Flair gives zero vectors to the words past "
            f"{embeddings.tokenizer.model_max_length} subwords. Split longer sentences."
        )
    return embeddings


def _start_head(head: torch.nn.Linear, problem: Problem, transformer: Any, layers: LayerUse) -> float:
    """Scale a head to its features and targets, and return its `head_scale`.

    Top-layer norms differ a thousandfold between architectures, and regression targets come in any unit. A head
    scaled to both starts out near the mean prediction, instead of wrecking the encoder with its first errors.
    """
    centre, spread = problem.task.head_start(problem.targets)
    torch.nn.init.constant_(head.bias, centre)
    if transformer is None:
        head.weight.data *= spread
        return spread
    examples = problem.sample[:: max(len(problem.sample) // _CALIBRATION_EXAMPLES, 1)]
    extractor = Extractor(transformer, list(map(problem.task.query, examples)))
    batches = extractor.batches(View(LayerAggregator.BEST))
    features = torch.cat([batch.features[layers.output_layer] for batch in batches])
    features = features.repeat(1, head.in_features // features.shape[1])  # A relation's head reads several vectors.
    torch.nn.init.normal_(head.weight, std=_INITIAL_SPREAD * spread / float(features.norm(dim=1).mean()))
    return spread / float(features.abs().sum(dim=1).mean())


def _encode_pairs_together(model: Any, pairs: list[Any], *rest: Any) -> torch.Tensor:
    """Embed a batch of pairs in one forward pass. Flair takes one for each, and keeps the first model's separator."""
    for pair in pairs:
        joined = pair.first.to_tokenized_string() + model.sep + pair.second.to_tokenized_string()
        pair.concatenated_data = Sentence(joined, use_tokenizer=False)
    try:
        model.embeddings.embed([pair.concatenated_data for pair in pairs])
        return type(model)._encode_data_points(model, pairs, *rest)
    finally:
        for pair in pairs:
            pair.concatenated_data = None
