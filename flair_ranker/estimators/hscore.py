"""H-score (Bao et al. 2019) with Ledoit-Wolf shrinkage (Ibrahim et al. 2022)."""

import torch

from flair_ranker.errors import RankerValueError
from flair_ranker.estimators.base import MomentEstimator
from flair_ranker.estimators.inputs import TargetKind
from flair_ranker.estimators.moments import Moments


class HScore(MomentEstimator):
    """How far apart the class means lie, measured against the spread of the features. Classes only."""

    name = "hscore"

    def _check(self, kind: TargetKind) -> None:
        if kind is TargetKind.REGRESSION:
            raise RankerValueError(
                "H-score needs classes, and these targets are numbers to regress on. Use LogME: estimator='logme'."
            )

    def _from_moments(self, moments: Moments) -> float:
        n, width = moments.rows, len(moments.mean)
        covariance = moments.scatter / n
        sphere = torch.eye(width, dtype=covariance.dtype) * covariance.trace() / width

        distance = float((covariance - sphere).square().sum())
        sampling_noise = (moments.fourth / n - float(covariance.square().sum())) / n
        shrinkage = min(max(sampling_noise / distance, 0.0), 1.0) if distance > 0 else 0.0
        shrunk = (1 - shrinkage) * covariance + shrinkage * sphere

        # The between-class matrix is `means @ means.T / (n - 1)`.
        means = moments.cross / (n * moments.target_mean).sqrt()
        if shrinkage > 1e-8:
            solved = torch.cholesky_solve(means, torch.linalg.cholesky(shrunk))
        else:  # Nothing keeps the covariance from being singular.
            solved = torch.linalg.pinv(shrunk, hermitian=True) @ means
        return (1 - shrinkage) * float((means * solved).sum()) / (n - 1)
