"""Builds the Flair model for a task, ready to fine-tune."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from flair.data import Sentence
from flair.models import MultitaskModel

from flair_ranker.data.source import LabelLevel
from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.errors import RankerValueError, listing
from flair_ranker.log import log
from flair_ranker.results.records import DataReport
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.training.layers import LayerChoice

_CALIBRATION_EXAMPLES = 16
_INITIAL_SPREAD = 0.1  # Of the head's outputs, in logits or in standard deviations of the target.


@dataclass(frozen=True)
class BuiltModel:
    """A model, and what the recipe needs to know about it."""

    model: Any
    embeddings: Any
    encoder: Encoder
    layers: LayerChoice
    heads: list[torch.nn.Linear]
    regresses: bool
    target_spread: float  # The standard deviation of regression targets, and 1 for classes.
    head_scale: float  # The change in each of a head's weights that moves an output by up to one unit.


def check_trainable(report: DataReport) -> None:
    if regressors := [part.label_type for part in report.tasks if part.task.endswith("regression")]:
        raise RankerValueError(
            f"Flair's MultitaskModel cannot evaluate or reload a regression head ({listing(regressors)}). "
            "Train that task on its own."
        )


def build_model(encoder: Encoder, tasks: TaskSet, layers: LayerChoice) -> BuiltModel:
    layers = layers.settled(encoder, tasks)
    check_trainable(tasks.report)
    embeddings = encoder.load(tasks.queries(), **layers.load_options(encoder.depth, tasks))
    if encoder.is_trainable and tasks.needs_words and not embeddings.allow_long_sentences:
        log.warning(
            f"{encoder.name!r} has no fast tokenizer, so Flair gives zero vectors to the words past "
            f"{embeddings.tokenizer.model_max_length} subwords. Split longer sentences."
        )
    models, heads, scales = [], [], []
    for data in tasks:
        task = data.task
        build = task.build_model if encoder.is_trainable else task.build_rnn_model
        model = build(embeddings, data.label_type, data.classes)
        if task.level is LabelLevel.PAIR:
            # Set on the instance, so that the model is of Flair's own class and is saved as such.
            model._encode_data_points = partial(_encode_pairs_together, model)
        models.append(model)
        heads.append(task.head(model))
        scales.append(_start_head(heads[-1], data, embeddings if encoder.is_trainable else None, layers))

    if len(models) > 1:
        # Flair sums a loss over words, which would drown a task that has one label for each text.
        factors = [len(data.sample) / len(data.targets) for data in tasks]
        model = MultitaskModel(models, task_ids=[data.task_id for data in tasks], loss_factors=factors)
    spread = tasks[0].task.head_start(tasks[0].targets)[1]
    return BuiltModel(model, embeddings, encoder, layers, heads, tasks[0].task.regression, spread, min(scales))


def _start_head(head: torch.nn.Linear, data: TaskData, transformer: Any, layers: LayerChoice) -> float:
    """Scale a head to its features and targets, and return its `head_scale`.

    Top-layer norms differ a thousandfold between architectures, and regression targets come in any unit. A head
    scaled to both starts out near the mean prediction, instead of wrecking the encoder with its first errors.
    """
    centre, spread = data.task.head_start(data.targets)
    torch.nn.init.constant_(head.bias, centre)
    if transformer is None:
        head.weight.data *= spread
        return spread
    examples = data.sample[:: max(len(data.sample) // _CALIBRATION_EXAMPLES, 1)]
    extractor = TransformerExtractor(transformer, list(map(data.task.query, examples)))
    batches = extractor.batches(LayerSelection(LayerAggregator.BEST))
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
