"""Scores of how well frozen features suit their targets. Higher is better.

Each estimator has `score(features, targets)` for NumPy or torch arrays. `features` is [rows, width]. Integer targets
are classes, floats are regression, and a 0/1 matrix is multi-label.
"""

from flair_ranker.estimators.base import Estimator
from flair_ranker.estimators.hscore import HScore
from flair_ranker.estimators.knn import KNN
from flair_ranker.estimators.logme import LogME
from flair_ranker.estimators.probe import Probe

__all__ = ["KNN", "Estimator", "HScore", "LogME", "Probe"]
