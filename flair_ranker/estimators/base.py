"""What an estimator is."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import torch

from flair_ranker.estimators.inputs import Array, TargetKind, read_features, read_targets
from flair_ranker.estimators.moments import MomentAccumulator, Moments

_ROWS_AT_ONCE = 4096


class Estimator(Protocol):
    """Anything with this method can be passed to `ModelSelector.rank`, which calls it with NumPy arrays."""

    def score(self, features: Any, targets: Any, /) -> float:
        """Say how well `features` [rows, width] suit `targets` [rows]. Higher is better."""


class MomentEstimator(ABC):
    """An estimator that needs only running sums, so that a ranking never has to keep the features."""

    def score(self, features: Array, targets: Array) -> float:
        """Say how well `features` [rows, width] suit `targets`. Higher is better."""
        y = read_targets(targets)
        self._check(y.kind)
        x = read_features(features, len(y))
        accumulator = MomentAccumulator(y)
        for batch, rows in zip(x.split(_ROWS_AT_ONCE), torch.arange(len(x)).split(_ROWS_AT_ONCE), strict=True):
            accumulator.add(batch, rows)
        return self._from_moments(accumulator.result())

    def _check(self, kind: TargetKind) -> None:  # noqa: B027 (most estimators take every kind)
        """Refuse a kind of target that the score is not defined for."""

    @abstractmethod
    def _from_moments(self, moments: Moments) -> float: ...
