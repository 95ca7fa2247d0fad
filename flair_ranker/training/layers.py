"""Which of a model's layers training uses, and whether they change."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

from flair_ranker import layer_mix
from flair_ranker.errors import RankerValueError, did_you_mean
from flair_ranker.extraction.candidates import Candidate
from flair_ranker.extraction.checkpoints import Checkpoint
from flair_ranker.layer_analysis import LayerAnalysis

_NAMED = {"best": "best_layer", "lowest_tied": "lowest_tied_layer"}


@dataclass(frozen=True)
class LayerUse:
    """By default the whole model is fine-tuned."""

    top_layer: int = -1
    frozen_layer: int | None = None
    mix: str | None = None
    weights: dict[int, float] = field(default_factory=dict, hash=False)

    @property
    def is_frozen(self) -> bool:
        return self.frozen_layer is not None or self.mix is not None

    @property
    def is_static(self) -> bool:
        """Whether a text's vectors stay the same throughout training."""
        return self.frozen_layer is not None or self.mix == layer_mix.FIXED

    def applied_to(self, candidate: Candidate) -> Candidate:
        """The model without the layers above `top_layer`."""
        if self == LayerUse():
            return candidate
        if not isinstance(candidate, Checkpoint):
            raise RankerValueError("top_layer and frozen need a transformer by name, not an embeddings object.")
        for option, layer in (("top_layer", self.top_layer), ("frozen", self.frozen_layer or -1)):
            if layer < -candidate.depth:
                raise RankerValueError(f"{option} must be a layer from -1 to -{candidate.depth}; got {layer}.")
        if self.top_layer == -1:
            return candidate
        depth, config = candidate.depth + self.top_layer + 1, copy.deepcopy(candidate.config)
        by_layer = {name: value for name, value in vars(config).items() if "layer" in name and isinstance(value, list)}
        changes: dict[str, Any] = {name: own[:depth] for name, own in by_layer.items() if len(own) == candidate.depth}
        changes |= {name: depth for name in ("num_hidden_layers", "encoder_layers") if hasattr(config, name)}
        config.update(changes)
        return replace(candidate, config=config, changes=changes)

    def embedding_options(self, words: bool) -> dict[str, Any]:
        """For `load_embeddings`."""
        options = {"layers": str(self.frozen_layer or -1), "fine_tune": not self.is_static}
        if self.mix is None:
            return options
        kind = layer_mix.LayerMixWordEmbeddings if words else layer_mix.LayerMixDocumentEmbeddings
        return options | {"kind": partial(kind, mix=layer_mix.mix_settings(self.mix, self.weights))}


def check_layers(top_layer: int | str | None, frozen: int | str | None) -> None:
    if top_layer is not None and frozen is not None:
        raise RankerValueError("Give top_layer to fine-tune a shorter model, or frozen to train only a head; not both.")
    for option, value, names in (("top_layer", top_layer, [*_NAMED]), ("frozen", frozen, [*_NAMED, *layer_mix.KINDS])):
        is_layer = isinstance(value, Integral) and not isinstance(value, bool) and int(value) < 0
        if not (value is None or is_layer or value in names):
            raise RankerValueError(
                f"{option} must be a layer (-1 is the top, -2 the next) or one of {', '.join(map(repr, names))}; "
                f"got {value!r}.{did_you_mean(value, names)}"
            )


def read_layers(
    top_layer: int | str | None, frozen: int | str | None, analyse: Callable[[], LayerAnalysis]
) -> LayerUse:
    """`analyse` is called only for a layer or a mix that is given by name."""

    def number(layer: int | str) -> int:
        return getattr(analyse(), _NAMED[layer]) if isinstance(layer, str) else int(layer)

    if frozen in layer_mix.KINDS:
        return LayerUse(mix=str(frozen), weights=analyse().layer_weights)
    return LayerUse(number(top_layer or -1), None if frozen is None else number(frozen))
