"""Which layers become features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import product

import torch


class LayerAggregator(StrEnum):
    MEAN = "layermean"
    LAST = "lastlayer"
    BEST = "bestlayer"
    MIX = "scalarmix"

    @property
    def is_by_layer(self) -> bool:
        return self in (LayerAggregator.BEST, LayerAggregator.MIX)


@dataclass(frozen=True)
class LayerSelection:
    aggregator: LayerAggregator
    # Gives each token's vector in each layer mean 0 and variance 1, so that no token and no layer rules a mean.
    normalised: bool = False

    def states(self, hidden: Sequence[torch.Tensor]) -> Iterator[tuple[int | None, torch.Tensor]]:
        """Float32 states by layer (-1 is the top), or under None for a mean."""
        layers = hidden[1:]  # The embedding layer is in no aggregate.
        if self.aggregator is LayerAggregator.MEAN:
            total = _prepared(layers[0], self.normalised).clone()
            for layer in layers[1:]:
                total += _prepared(layer, self.normalised)
            yield None, total.div_(len(layers))
        else:
            for number in range(1, (len(layers) if self.aggregator.is_by_layer else 1) + 1):
                yield -number, _prepared(layers[-number], self.normalised)


class EveryLayer:
    """The embedding layer too, under (layer, whether it is normalised)."""

    def states(self, hidden: Sequence[torch.Tensor]) -> Iterator[tuple[tuple[int, bool], torch.Tensor]]:
        for layer, normalised in product(range(-len(hidden), 0), (False, True)):
            yield (layer, normalised), _prepared(hidden[layer], normalised)


def _prepared(state: torch.Tensor, normalised: bool) -> torch.Tensor:
    state = state.float()
    return torch.nn.functional.layer_norm(state, state.shape[-1:], eps=1e-12) if normalised else state
