"""Feeds batches of features to an estimator: as running sums where it can take them, otherwise all at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flair_ranker.encoders.failures import explain
from flair_ranker.errors import ModelError
from flair_ranker.estimators import KNN, Estimator, Probe
from flair_ranker.estimators.base import Estimate, FeatureRows, MomentEstimator, is_built_in
from flair_ranker.estimators.moments import MomentAccumulator, Moments
from flair_ranker.estimators.probe import check_groups
from flair_ranker.log import log
from flair_ranker.tasks.groups import BLOCKS, Groups
from flair_ranker.tasks.task_data import TaskData

# The rows whose features are kept. They bound the memory, and for kNN the time.
KNN_ROWS = 50_000
_PROBE_ROWS = 50_000
ROWS_BY_LAYER = 12_000
_INTERVAL_ROWS = 4_000  # H-score and LogME need rows only for the width of their interval.
_MOST_OUTPUTS = 2**24  # Rows times classes.
_JACKKNIFE_PARTS = 8


class EstimatorError(ModelError):
    """The features were fine, and scoring them failed."""


@dataclass(frozen=True)
class LayerScore:
    """The rest is computed on request, because only one layer of a model needs it."""

    score: float
    errors: Callable[[], np.ndarray | None]  # By block.
    measure: Callable[[], float | None]
    predictions: torch.Tensor | None = None


def check_estimator(estimator: Any, data: TaskData) -> None:
    """Raises where a built-in estimator cannot score this task."""
    rows = len(data.targets)
    if _streams(estimator):
        estimator._check(data.tensor_targets.kind)
    if is_built_in(estimator, Probe):
        check_groups(torch.from_numpy(data.groups.of_rows(np.arange(rows))))
    if is_built_in(estimator, KNN):
        estimator._read_groups(data.row_copies(), rows)


def rows_to_keep(estimator: Any, data: TaskData, most: int | None) -> torch.Tensor:
    """A mask of the rows whose features are kept. `most` replaces the number that a streaming estimator keeps."""
    if _streams(estimator):
        most = most or (_PROBE_ROWS if is_built_in(estimator, Probe) else _INTERVAL_ROWS)
        most = min(most, _MOST_OUTPUTS // data.tensor_targets.columns)
    else:
        most = KNN_ROWS if is_built_in(estimator, KNN) else len(data.targets)
    return torch.from_numpy(data.groups.first_rows(most))


def _streams(estimator: Any) -> bool:
    return is_built_in(estimator, Probe) or is_built_in(estimator, MomentEstimator)


class LayerScorer:
    """Scores one layer, or one mix of layers. More rows may be added after a result."""

    def __init__(self, estimator: Any, data: TaskData, is_kept: torch.Tensor, *, only_keeps: bool = False) -> None:
        self._estimator = estimator
        self._data = data
        self._is_kept = is_kept
        self._device = torch.device("cpu")
        self._dtype = torch.float16 if is_built_in(estimator, Probe) else torch.float32  # Normalised features fit.
        self._moments = MomentAccumulator(data.tensor_targets) if _streams(estimator) and not only_keeps else None
        self._kept = FeatureBuffer(is_kept.nonzero()[:, 0], data.groups)

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        # Rounded first: leaving a row out is exact only for the very row that went into the sums.
        features, self._device = features.to(self._dtype), features.device
        if self._moments is not None:
            self._moments.add(features, rows)
        is_kept = self._is_kept[rows]
        self._kept.add(features[is_kept].cpu(), rows[is_kept])

    def moments(self) -> Moments:
        assert self._moments is not None
        return self._moments.result()

    def kept(self) -> FeatureRows:
        """In corpus order."""
        return self._kept.result()

    def result(self) -> LayerScore:
        try:
            result = self._result(self.kept())
        except Exception as error:
            raise EstimatorError(f"The estimator failed: {explain(error)}") from error
        if not math.isfinite(result.score):
            raise EstimatorError(f"The estimator returned {result.score}. It must return a finite number.")
        return result

    def _result(self, kept: FeatureRows) -> LayerScore:
        estimator = self._estimator
        data = self._data
        y = self._data.tensor_targets
        rows = kept.rows.numpy()
        blocks = data.groups.blocks_of(rows)
        estimate: Estimate
        if self._moments is not None:
            estimate = estimator._estimate(self.moments(), kept)
        elif is_built_in(estimator, KNN):
            groups = estimator._read_groups(data.row_copies()[rows], len(rows))
            estimate = estimator._estimate(kept.features.to(self._device), y.of_rows(kept.rows), groups)
        else:
            return _own_result(estimator, kept.features.numpy(), data.targets[rows], blocks)

        def measure() -> float | None:
            outputs = estimate.predictions
            return None if outputs is None else data.measure(rows, y.values[kept.rows].numpy(), outputs.numpy())

        def errors() -> np.ndarray:
            return np.bincount(blocks, estimate.errors().numpy(), BLOCKS)

        return LayerScore(estimate.score, errors, measure, estimate.predictions)


class FeatureBuffer:
    """Collects kept rows in one block.

    A small tensor for each batch would sit among the model's activations on the heap, and keep several times its own
    size from being used again.
    """

    def __init__(self, rows: torch.Tensor, groups: Groups) -> None:
        """`rows` are all that may come, ascending."""
        self._rows = rows
        self._groups = groups
        self._has_come = torch.zeros(len(rows), dtype=torch.bool)
        self._block: torch.Tensor | None = None
        self._result: FeatureRows | None = None

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        if self._block is None:
            self._block = features.new_empty(len(self._rows), features.shape[1])
            if self._result is not None:
                self._block[self._has_come] = self._result.features
                self._result = None
        places = torch.searchsorted(self._rows, rows)
        self._block[places] = features
        self._has_come[places] = True

    def result(self) -> FeatureRows:
        """In corpus order. The unused room is given up, so that a model holds little between the rounds of a race."""
        if self._block is not None:
            rows = self._rows[self._has_come]
            features = self._block if self._has_come.all() else self._block[self._has_come]
            self._block, self._result = (
                None,
                FeatureRows(features, rows, torch.from_numpy(self._groups.of_rows(rows.numpy()))),
            )
        assert self._result is not None
        return self._result


def _own_result(estimator: Estimator, features: np.ndarray, targets: np.ndarray, blocks: np.ndarray) -> LayerScore:
    """The estimator gets copies, because it may change them."""

    def jackknife() -> np.ndarray | None:
        parts = np.unique(blocks % _JACKKNIFE_PARTS)
        try:
            masks = (blocks % _JACKKNIFE_PARTS != part for part in parts)
            scores = np.array([float(estimator.score(features[mask], targets[mask])) for mask in masks])
        except Exception:
            log.debug("The estimator failed on a part of the rows:", exc_info=True)
            return None
        return np.bincount(parts, (scores.mean() - scores) * math.sqrt(1 - 1 / len(parts)), BLOCKS)

    return LayerScore(float(estimator.score(features.copy(), targets.copy())), jackknife, lambda: None)
