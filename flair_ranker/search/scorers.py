"""Feeds batches of features to an estimator: as running sums where it can take them, otherwise all at once."""

import math
from typing import Any, Protocol

import torch

from flair_ranker.errors import ModelError
from flair_ranker.estimators import KNN, Estimator
from flair_ranker.estimators.base import MomentEstimator
from flair_ranker.estimators.inputs import read_targets
from flair_ranker.estimators.moments import MomentAccumulator
from flair_ranker.extraction.checkpoints import explain
from flair_ranker.tasks.problem import Problem


class EstimatorError(ModelError):
    """The features were fine, and scoring them failed."""


class Scorer(Protocol):
    """Scores one layer, or one mix of layers."""

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None: ...

    def score(self) -> float: ...


def new_scorer(estimator: Estimator, problem: Problem) -> Scorer:
    """Raises at once where a built-in estimator cannot score this problem."""
    # A subclass that overrides `score` expects it to be called.
    if isinstance(estimator, MomentEstimator) and type(estimator).score is MomentEstimator.score:
        return _Streaming(estimator, problem)
    return _Collecting(estimator, problem)


def final_score(scorer: Scorer) -> float:
    try:
        score = float(scorer.score())
    except Exception as error:
        raise EstimatorError(f"The estimator failed: {explain(error)}") from error
    if not math.isfinite(score):
        raise EstimatorError(f"The estimator returned {score}. It must return a finite number.")
    return score


class _Streaming:
    def __init__(self, estimator: MomentEstimator, problem: Problem) -> None:
        targets = read_targets(problem.targets)
        estimator._check(targets.kind)
        self._estimator, self._moments = estimator, MomentAccumulator(targets)

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        self._moments.add(features, rows)

    def score(self) -> float:
        return self._estimator._from_moments(self._moments.result())


class _Collecting:
    def __init__(self, estimator: Any, problem: Problem) -> None:
        self._estimator, self._problem = estimator, problem
        self._is_knn = type(estimator).score is KNN.score if isinstance(estimator, KNN) else False
        if self._is_knn:
            estimator._read_groups(problem.groups(), len(problem.targets))
        self._features = torch.empty(0)

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        if not len(self._features):
            self._features = torch.empty(len(self._problem.targets), features.shape[1])
            self._device = features.device
        self._features[rows] = features.cpu()

    def score(self) -> float:
        if self._is_knn:
            features = self._features.to(self._device)
            return self._estimator.score(features, self._problem.targets, groups=self._problem.groups())
        # The targets are copied because every model must see the same ones, whatever the estimator does to them.
        return self._estimator.score(self._features.numpy(), self._problem.targets.copy())
