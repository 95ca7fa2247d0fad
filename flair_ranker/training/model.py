"""Builds the Flair model for a task, ready to fine-tune."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from flair.data import Sentence

from flair_ranker.data.source import Shape
from flair_ranker.errors import ModelError
from flair_ranker.extraction.checkpoints import Checkpoint, look_up
from flair_ranker.extraction.embeddings import load_embeddings
from flair_ranker.extraction.extractor import Extractor, LayerAggregator
from flair_ranker.log import log
from flair_ranker.tasks.problem import Problem

_CALIBRATION_EXAMPLES = 16
_INITIAL_SPREAD = 0.1  # Of the head's outputs, in logits or in standard deviations of the target.


@dataclass(frozen=True)
class Prepared:
    """A model, and what the recipe needs to know about it."""

    model: Any
    embeddings: Any
    checkpoint: Checkpoint
    head: torch.nn.Linear
    target_spread: float  # The standard deviation of regression targets, and 1 for classes.
    head_scale: float  # The change in each of the head's weights that moves an output by up to one unit.


def prepare(name: str, revision: str | None, problem: Problem) -> Prepared:
    task, classes = problem.task, problem.classes
    try:
        checkpoint = look_up(name, revision)
        embeddings = load_embeddings(checkpoint, words=task.shape is Shape.WORDS, fine_tune=True)
        features = _top_layer_features(embeddings, problem)
    except ModelError as error:
        raise ModelError(f"Cannot build a model on {name!r}. {error}") from error
    if task.shape is Shape.WORDS and not embeddings.allow_long_sentences:
        log.warning(
            f"{name!r} has no fast tokenizer, so Flair gives zero vectors to the words past "
            f"{embeddings.tokenizer.model_max_length} subwords. Split longer sentences."
        )
    model = task.build_model(embeddings, problem.label_type, classes)
    if task.shape is Shape.PAIR:
        # Set on the instance, so that the model is of Flair's own class and is saved as such.
        model._encode_data_points = partial(_encode_pairs_together, model)

    # Top-layer norms differ a thousandfold between architectures, and regression targets come in any unit.
    # A head scaled to both starts out near the mean prediction, instead of wrecking the encoder with its first errors.
    centre, spread = task.head_start(problem.targets)
    head = task.head(model)
    torch.nn.init.normal_(head.weight, std=_INITIAL_SPREAD * spread / float(features.norm(dim=1).mean()))
    torch.nn.init.constant_(head.bias, centre)
    head_scale = spread / float(features.abs().sum(dim=1).mean())
    return Prepared(model, embeddings, checkpoint, head, spread, head_scale)


def _top_layer_features(embeddings: Any, problem: Problem) -> torch.Tensor:
    spread_out = problem.sample[:: max(len(problem.sample) // _CALIBRATION_EXAMPLES, 1)]
    extractor = Extractor(embeddings, [example.text for example in spread_out])
    return torch.cat([batch.features[-1] for batch in extractor.batches(LayerAggregator.LAST)])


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
