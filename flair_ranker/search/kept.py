"""Collects the rows of features that an estimator needs beyond its running sums."""

import torch

from flair_ranker.estimators.base import Kept
from flair_ranker.tasks.units import Units


class KeptRows:
    """Writes them into one block.

    A small tensor for each batch would sit among the model's activations on the heap, and keep several times its own
    size from being used again.
    """

    def __init__(self, rows: torch.Tensor, units: Units) -> None:
        """`rows` are all that may come, ascending."""
        self._rows, self._units = rows, units
        self._has_come = torch.zeros(len(rows), dtype=torch.bool)
        self._block: torch.Tensor | None = None
        self._result: Kept | None = None

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        if self._block is None:
            self._block = features.new_empty(len(self._rows), features.shape[1])
            if self._result is not None:
                self._block[self._has_come], self._result = self._result.features, None
        places = torch.searchsorted(self._rows, rows)
        self._block[places], self._has_come[places] = features, True

    def result(self) -> Kept:
        """In corpus order. The unused room is given up, so that a model holds little between the rounds of a race."""
        if self._block is not None:
            rows = self._rows[self._has_come]
            features = self._block if self._has_come.all() else self._block[self._has_come]
            self._block, self._result = None, Kept(features, rows, torch.from_numpy(self._units.units_of(rows.numpy())))
        assert self._result is not None
        return self._result
