"""What an estimator is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from flair_ranker.estimators.inputs import Array, TargetKind, Targets, read_features, read_targets
from flair_ranker.estimators.moments import MomentAccumulator, Moments

_ROWS_AT_ONCE = 4096


class Estimator(Protocol):
    """Anything with this method can be passed to `ModelSelector.rank`, which calls it with NumPy arrays."""

    def score(self, features: Any, targets: Any, /) -> float:
        """Say how well `features` [rows, width] suit `targets` [rows]. Higher is better."""


@dataclass(frozen=True)
class FeatureRows:
    """Rows whose features are at hand: all that went into the moments, or a random part of their groups."""

    features: torch.Tensor  # [n, width]
    rows: torch.Tensor  # [n]: their numbers in the targets.
    groups: torch.Tensor  # [n]: rows of one group are not independent, as the words of a sentence are not.

    def where(self, mask: torch.Tensor) -> "FeatureRows":
        return FeatureRows(self.features[mask], self.rows[mask], self.groups[mask])


@dataclass(frozen=True)
class Estimate:
    """A score, and where its sampling error comes from."""

    score: float
    # [n]: each kept row's part in the error. Added up within groups, their squares sum to the score's variance.
    errors: Callable[[], torch.Tensor]
    predictions: torch.Tensor | None = None  # [n, columns], each made without the row's group.


class MomentEstimator(ABC):
    """An estimator that is fitted from running sums, so that a ranking never has to keep all the features."""

    def score(self, features: Array, targets: Array) -> float:
        """Say how well `features` [rows, width] suit `targets`. Higher is better."""
        y = read_targets(targets)
        return self._on_all_rows(features, y, torch.arange(len(y))).score

    def _on_all_rows(self, features: Array, y: Targets, groups: torch.Tensor) -> Estimate:
        self._check(y.kind)
        x = read_features(features, len(y))
        rows = torch.arange(len(y))
        accumulator = MomentAccumulator(y)
        for batch, numbers in zip(x.split(_ROWS_AT_ONCE), rows.split(_ROWS_AT_ONCE), strict=True):
            accumulator.add(batch, numbers)
        return self._estimate(accumulator.result(), FeatureRows(x.cpu(), rows, groups))

    def _check(self, kind: TargetKind) -> None:  # noqa: B027 (most estimators take every kind)
        """Refuse a kind of target that the score is not defined for."""

    @abstractmethod
    def _estimate(self, moments: Moments, kept: FeatureRows) -> Estimate: ...


def is_built_in(estimator: Any, kind: type[Any]) -> bool:
    """A subclass that overrides `score` expects it to be called."""
    return isinstance(estimator, kind) and type(estimator).score is kind.score


def errors_of_a_mean(terms: torch.Tensor, rows: int) -> torch.Tensor:
    """`Estimate.errors` for a score that varies like the mean of `rows` terms, of which these were kept."""
    return (terms - terms.mean()) / (rows * len(terms)) ** 0.5
