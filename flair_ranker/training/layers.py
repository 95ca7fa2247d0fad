"""Which of a model's layers training uses, and whether they change."""

import copy
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

import flair

from flair_ranker import layer_mix
from flair_ranker.analysis.layers import analyse
from flair_ranker.errors import RankerValueError, did_you_mean
from flair_ranker.extraction.candidates import Candidate
from flair_ranker.extraction.checkpoints import Checkpoint
from flair_ranker.extraction.hardware import choose_device, fastest_precision
from flair_ranker.layer_analysis import LayerAnalysis
from flair_ranker.log import log
from flair_ranker.search.settings import read_settings
from flair_ranker.tasks.workload import Workload

_NAMED = {"best": "best_layer", "lowest_tied": "lowest_tied_layer"}
_FROM_ANALYSIS = (*_NAMED, layer_mix.FIXED)


@dataclass(frozen=True)
class LayerUse:
    """By default the whole model is fine-tuned. A layer may go by name until it is `settled`."""

    top_layer: int | str = -1
    frozen: int | str | None = None
    analysis: LayerAnalysis | None = field(default=None, compare=False)

    @property
    def is_static(self) -> bool:
        """Whether a text's vectors stay the same throughout training."""
        return self.frozen not in (None, layer_mix.TRAINABLE, layer_mix.DYNAMIC)

    @property
    def output_layer(self) -> int:
        """The one that the head reads. A mix takes the place of the top layer."""
        return self.frozen if isinstance(self.frozen, int) else -1

    def settled(self, candidate: Candidate, workload: Workload) -> "LayerUse":
        """With numbers for names, from the analysis at hand or from a new one."""
        if self == LayerUse():
            return self
        if not isinstance(candidate, Checkpoint):
            raise RankerValueError("top_layer and frozen need a transformer by name, not an embeddings object.")
        use = self
        if self.top_layer in _FROM_ANALYSIS or self.frozen in _FROM_ANALYSIS:
            analysis = self.analysis or _analyse(candidate, workload)
            for warning in analysis.warnings:
                log.warning(f"The layer analysis says: {warning}")
            numbers: dict[Any, Any] = {name: getattr(analysis, attribute) for name, attribute in _NAMED.items()}
            use = LayerUse(numbers.get(self.top_layer, self.top_layer), numbers.get(self.frozen, self.frozen), analysis)
        for option, layer in (("top_layer", int(use.top_layer)), ("frozen", use.output_layer)):
            if layer < -candidate.depth:
                raise RankerValueError(f"{option} must be a layer from -1 to -{candidate.depth}; got {layer}.")
        return use

    def cut(self, candidate: Candidate) -> Candidate:
        """The model without the layers above `top_layer`."""
        if self.top_layer == -1 or not isinstance(candidate, Checkpoint):
            return candidate
        depth, config = candidate.depth + int(self.top_layer) + 1, copy.deepcopy(candidate.config)
        by_layer = {name: value for name, value in vars(config).items() if "layer" in name and isinstance(value, list)}
        changes: dict[str, Any] = {name: own[:depth] for name, own in by_layer.items() if len(own) == candidate.depth}
        changes |= {name: depth for name in ("num_hidden_layers", "encoder_layers") if hasattr(config, name)}
        config.update(changes)
        return replace(candidate, config=config, changes=changes)

    def embedding_options(self, depth: int, workload: Workload) -> dict[str, Any]:
        """For `load_embeddings`. A mix that learns starts out uniform, unless there is an analysis."""
        options = {"layers": str(self.output_layer), "fine_tune": not self.is_static}
        if self.frozen not in layer_mix.KINDS:
            return options
        weights = dict.fromkeys(range(-depth, 0), 1 / depth) if self.analysis is None else self.analysis.layer_weights
        mix = layer_mix.mix_settings(str(self.frozen), weights)
        if not workload.needs_texts:
            return options | {"kind": partial(layer_mix.LayerMixWordEmbeddings, mix=mix)}
        kind = partial(layer_mix.LayerMixDocumentEmbeddings, mix=mix, is_token_embedding=workload.needs_words)
        return options | {"kind": kind}


def read_layers(top_layer: Any, frozen: Any, *, tasks: int) -> LayerUse:
    if top_layer is not None and frozen is not None:
        raise RankerValueError("Give top_layer to fine-tune a shorter model, or frozen to train only a head; not both.")
    for option, value, names in (("top_layer", top_layer, [*_NAMED]), ("frozen", frozen, [*_NAMED, *layer_mix.KINDS])):
        is_layer = isinstance(value, Integral) and not isinstance(value, bool) and int(value) < 0
        if not (value is None or is_layer or value in names):
            raise RankerValueError(
                f"{option} must be a layer (-1 is the top, -2 the next) or one of {', '.join(map(repr, names))}; "
                f"got {value!r}.{did_you_mean(value, names)}"
            )
        if value in _FROM_ANALYSIS and tasks > 1:
            raise RankerValueError(f"{option}={value!r} takes a layer analysis, which is for one task. Give a number.")
    top_layer, frozen = (int(value) if isinstance(value, Integral) else value for value in (top_layer, frozen))
    return LayerUse(top_layer or -1, frozen)


def _analyse(checkpoint: Checkpoint, workload: Workload) -> LayerAnalysis:
    settings, device = read_settings("probe", "bestlayer", None), choose_device(flair.device)
    return analyse(
        checkpoint, workload.problems[0], replace(settings, device=device, precision=fastest_precision(device))
    )
