"""Builds the Flair model for a task, ready to fine-tune."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from flair.models import MultitaskModel

from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.forward import transformers_in
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.encoders.segments import SegmentedDocumentEmbeddings
from flair_ranker.errors import RankerValueError, listing, option
from flair_ranker.inference.flair_forward import join_pairs_by_batch
from flair_ranker.log import log
from flair_ranker.results.records import DataReport
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.layers import LayerChoice

_SCALE_OF_OWN_LAYERS = 3e-3  # Gives an RNN, or a decoder of the user's, about the usual rate of Adam.
_CALIBRATION_EXAMPLES = 16
_INITIAL_SPREAD = 0.1  # Of the head's outputs, in logits or in standard deviations of the target.


@dataclass(frozen=True)
class BuiltModel:
    """A model, and what the recipe needs to know about it."""

    model: Any
    embeddings: Any  # The transformer that is fine-tuned or frozen by our recipe, or None.
    encoder: Encoder
    layers: LayerChoice
    heads: list[torch.nn.Linear]
    regresses: bool
    target_spread: float  # The standard deviation of regression targets, and 1 for classes.
    head_scale: float  # The change in each of a head's weights that moves an output by up to one unit.
    weight_size: float  # The typical size of the transformer's pretrained weights, or 0 if none is fine-tuned.
    vocabulary: set[int] = field(default_factory=set)  # The subwords of train, once the recipe has counted them.


def check_trainable(report: DataReport) -> None:
    """Refuse a set of tasks that Flair cannot train as one model."""
    regressors = [part.label_type for part in report.tasks if part.task.endswith("regression")]
    if regressors:
        raise RankerValueError(
            f"Flair's MultitaskModel cannot evaluate or reload a regression head ({listing(regressors)}). "
            "Train that task on its own."
        )


def load_embeddings(encoder: Encoder, tasks: TaskSet, layers: LayerChoice, options: Mapping[str, Any]) -> Any:
    """New Flair embeddings for the tasks. `layers` are settled, and `options` are the user's `embeddings_options`."""
    if options and not encoder.has_layers:
        raise RankerValueError(f"embeddings_options are for a model given by name. Build {encoder.name} with them.")
    embeddings = encoder.load(tasks.queries(), **layers.load_options(encoder.depth, tasks) | dict(options))
    if encoder.has_layers and tasks.needs_words and not embeddings.tokenizer.is_fast:
        log.warning(
            f"{encoder.name!r} has no fast tokenizer, so plain Flair gives zero vectors to the words past "
            f"{embeddings.tokenizer.model_max_length} subwords. fine_tune and Predictor read them in windows."
        )
    if isinstance(embeddings, SegmentedDocumentEmbeddings) and not encoder.wants_segment_ids:
        log.warning(
            f"{encoder.name!r} is a cross-encoder, so it gets segment ids, and the saved model needs "
            f"flair-ranker where it is loaded. For a weaker model that does not, pass {option('segment_ids', False)}."
        )
    return embeddings


def build_model(encoder: Encoder, tasks: TaskSet, layers: LayerChoice, options: FlairOptions) -> BuiltModel:
    """The untrained Flair model, with a head for each task that is scaled to its features and targets.

    Args:
        encoder: One that has been looked up.
        tasks: With several, the model is a `MultitaskModel`.
        layers: Which layers are used, and whether they are frozen.
        options: The user's, for Flair's embeddings and model classes.
    """
    layers = layers.settled(encoder, tasks)
    check_trainable(tasks.report)
    embeddings = load_embeddings(encoder, tasks, layers, options.embeddings)
    transformer = next((one for one in transformers_in(embeddings) if one.fine_tune or encoder.has_layers), None)
    reads_one_layer = embeddings is transformer and not options.embeddings.keys() & {"layers", "layer_mean"}
    models = []
    heads = []
    scales = []
    for data in tasks:
        model_options = options.for_model(data)
        build = data.task.build_model if encoder.is_trainable else data.task.build_rnn_model
        model = join_pairs_by_batch(build(embeddings, data.label_type, data.classes, **model_options))
        models.append(model)
        if "decoder" in model_options:
            scales.append(_SCALE_OF_OWN_LAYERS)
            continue
        head = data.task.head(model)
        heads.append(head)
        is_on_top = reads_one_layer and not getattr(model, "use_rnn", False)
        scales.append(_start_head(head, data, transformer if is_on_top else None, layers))
        if encoder.is_trainable and getattr(model, "use_crf", False):
            # Flair starts the transitions at random, which a few hundred small steps would not undo.
            model.crf.transitions.data.masked_fill_(model.crf.transitions > -1000, 0)
    if len(models) > 1:
        # Flair sums a loss over words, which would drown a task that has one label for each text.
        factors = [len(data.sample) / len(data.targets) for data in tasks]
        model = MultitaskModel(models, task_ids=[data.task_id for data in tasks], loss_factors=factors)
    _, spread = tasks[0].task.head_start(tasks[0].targets)
    return BuiltModel(
        model=model,
        embeddings=transformer,
        encoder=encoder,
        layers=layers,
        heads=heads,
        regresses=tasks[0].task.regression,
        target_spread=spread,
        head_scale=min(scales),
        weight_size=_weight_size(transformer),
    )


def _weight_size(transformer: Any) -> float:
    """The median, over the weight matrices, of their root mean square."""
    if transformer is None or not transformer.fine_tune:
        return 0.0
    matrices = [weight.detach() for weight in transformer.model.parameters() if weight.ndim >= 2]
    return statistics.median(float(matrix.float().norm()) / matrix.numel() ** 0.5 for matrix in matrices)


def _start_head(head: torch.nn.Linear, data: TaskData, transformer: Any, layers: LayerChoice) -> float:
    """Scale a head to its targets and, if it reads a transformer's layer, to its features. Gives its `head_scale`.

    Top-layer norms differ a thousandfold between architectures, and regression targets come in any unit. A head
    scaled to both starts out near the mean prediction, instead of wrecking the encoder with its first errors.
    """
    centre, spread = data.task.head_start(data.targets)
    torch.nn.init.constant_(head.bias, centre)
    if transformer is None:
        head.weight.data *= spread
        return spread * _SCALE_OF_OWN_LAYERS
    examples = data.sample[:: max(len(data.sample) // _CALIBRATION_EXAMPLES, 1)]
    extractor = TransformerExtractor(transformer, list(map(data.task.query, examples)))
    batches = extractor.batches(LayerSelection(LayerAggregator.BEST))
    features = torch.cat([batch.features[layers.output_layer] for batch in batches])
    features = features.repeat(1, head.in_features // features.shape[1])  # A relation's head reads several vectors.
    torch.nn.init.normal_(head.weight, std=_INITIAL_SPREAD * spread / float(features.norm(dim=1).mean()))
    return spread / float(features.abs().sum(dim=1).mean())
