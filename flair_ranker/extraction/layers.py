"""Which layers become features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import torch


class LayerAggregator(StrEnum):
    MEAN = "layermean"
    LAST = "lastlayer"
    BEST = "bestlayer"


@dataclass(frozen=True)
class View:
    aggregator: LayerAggregator
    # Gives each token's vector in each layer mean 0 and variance 1, so that no token and no layer rules a mean.
    normalised: bool = False

    def states(self, layers: Sequence[torch.Tensor]) -> Iterator[tuple[int | None, torch.Tensor]]:
        """Float32 states by layer (-1 is the top), or under None for a mean, given those above the embedding layer."""
        if self.aggregator is LayerAggregator.MEAN:
            total = self._prepared(layers[0]).clone()
            for layer in layers[1:]:
                total += self._prepared(layer)
            yield None, total.div_(len(layers))
        else:
            for number in range(1, (len(layers) if self.aggregator is LayerAggregator.BEST else 1) + 1):
                yield -number, self._prepared(layers[-number])

    def _prepared(self, state: torch.Tensor) -> torch.Tensor:
        state = state.float()
        return torch.nn.functional.layer_norm(state, state.shape[-1:], eps=1e-12) if self.normalised else state
