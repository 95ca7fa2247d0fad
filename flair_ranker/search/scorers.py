"""Feeds batches of features to an estimator: as running sums where it can take them, otherwise all at once."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from flair_ranker.errors import ModelError
from flair_ranker.estimators import KNN, Estimator, Probe
from flair_ranker.estimators.base import Estimate, Kept, MomentEstimator
from flair_ranker.estimators.inputs import read_targets
from flair_ranker.estimators.moments import MomentAccumulator, Moments
from flair_ranker.estimators.probe import check_groups
from flair_ranker.extraction.checkpoints import explain
from flair_ranker.log import log
from flair_ranker.search.kept import KeptRows
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.units import BLOCKS

# The rows whose features are kept. They bound the memory, and for kNN the time.
KNN_ROWS = 50_000
_PROBE_ROWS, ROWS_BY_LAYER = 50_000, 12_000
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


def is_built_in(estimator: Any, kind: type[Any]) -> bool:
    """A subclass that overrides `score` expects it to be called."""
    return isinstance(estimator, kind) and type(estimator).score is kind.score


class Scoring:
    """How one problem is scored, whatever the layer. Raises at once where a built-in estimator cannot do it."""

    def __init__(self, estimator: Any, problem: Problem, *, by_layer: bool, rows: int | None = None) -> None:
        """`rows` replaces the number of rows whose features a streaming estimator keeps."""
        self.estimator, self.problem, self.targets = estimator, problem, read_targets(problem.targets)
        total, self.dtype = len(self.targets), torch.float32
        self.is_knn, is_probe = is_built_in(estimator, KNN), is_built_in(estimator, Probe)
        self.streams = is_probe or is_built_in(estimator, MomentEstimator)
        most = KNN_ROWS if self.is_knn else total
        if self.streams:
            estimator._check(self.targets.kind)
            most = _INTERVAL_ROWS if not is_probe else ROWS_BY_LAYER if by_layer else _PROBE_ROWS
            most = min(rows or most, _MOST_OUTPUTS // self.targets.columns)
        self.is_kept = torch.from_numpy(problem.units.first_rows(most))
        self.kept_rows = self.is_kept.nonzero()[:, 0]
        if is_probe:
            check_groups(torch.from_numpy(problem.units.units_of(np.arange(total))))
            self.dtype = torch.float16  # Its features are normalised, so they fit.
        if self.is_knn:
            estimator._read_groups(problem.groups(), total)


class Scorer:
    """Scores one layer, or one mix of layers. More rows may be added after a result."""

    def __init__(self, scoring: Scoring, *, only_keeps: bool = False) -> None:
        self._scoring, self._device = scoring, torch.device("cpu")
        self._moments = MomentAccumulator(scoring.targets) if scoring.streams and not only_keeps else None
        self._kept = KeptRows(scoring.kept_rows, scoring.problem.units)

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        # Rounded first: leaving a row out is exact only for the very row that went into the sums.
        features, self._device = features.to(self._scoring.dtype), features.device
        if self._moments is not None:
            self._moments.add(features, rows)
        is_kept = self._scoring.is_kept[rows]
        self._kept.add(features[is_kept].cpu(), rows[is_kept])

    def moments(self) -> Moments:
        assert self._moments is not None
        return self._moments.result()

    def kept(self) -> Kept:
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

    def _result(self, kept: Kept) -> LayerScore:
        estimator, problem, y = self._scoring.estimator, self._scoring.problem, self._scoring.targets
        rows = kept.rows.numpy()
        blocks = problem.units.blocks_of(rows)
        estimate: Estimate
        if self._moments is not None:
            estimate = estimator._estimate(self.moments(), kept)
        elif self._scoring.is_knn:
            groups = estimator._read_groups(problem.groups()[rows], len(rows))
            estimate = estimator._estimate(kept.features.to(self._device), y.of_rows(kept.rows), groups)
        else:
            return _own_result(estimator, kept.features.numpy(), problem.targets[rows], blocks)

        def measure() -> float | None:
            outputs = estimate.predictions
            return None if outputs is None else problem.measure(rows, y.values[kept.rows].numpy(), outputs.numpy())

        def errors() -> np.ndarray:
            return np.bincount(blocks, estimate.errors().numpy(), BLOCKS)

        return LayerScore(estimate.score, errors, measure, estimate.predictions)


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
