"""H-score (Bao et al. 2019) with Ledoit-Wolf shrinkage (Ibrahim et al. 2022)."""

import torch

from flair_ranker.errors import RankerValueError, option
from flair_ranker.estimators.base import Estimate, FeatureRows, MomentEstimator, errors_of_a_mean
from flair_ranker.estimators.inputs import TargetKind
from flair_ranker.estimators.moments import Moments


class HScore(MomentEstimator):
    """How far apart the class means lie, measured against the spread of the features. Classes only."""

    name = "hscore"

    def _check(self, kind: TargetKind) -> None:
        if kind is TargetKind.REGRESSION:
            raise RankerValueError(
                "H-score needs classes, and these targets are numbers to regress on. Use LogME: "
                f"{option('estimator', 'logme')}."
            )

    def _estimate(self, moments: Moments, kept: FeatureRows) -> Estimate:
        n = moments.rows
        width = len(moments.mean)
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
        by_class = (1 - shrinkage) * (means * solved).sum(dim=0) / (n - 1)

        def errors() -> torch.Tensor:
            # A class's term is the variance that a ridge regression explains of its indicator, over its frequency.
            x = kept.features.double() - moments.mean
            share = moments.target_mean
            fitted = x @ solved * (1 - shrinkage) / n**0.5
            y = moments.centred_targets(kept.rows)
            penalty = shrinkage * (1 - shrinkage) * solved.square().sum() / n * x.square().mean(dim=1)
            explained = (2 * fitted * y / share.sqrt() - fitted.square()).sum(dim=1) - penalty
            terms = explained - y @ (by_class / share)
            if 0 < shrinkage < 1:  # It is estimated from the same rows.
                norms = x.square().sum(dim=1)
                overlap = 2 * ((x @ covariance) * x).sum(dim=1) - norms.square() / n
                change = (norms.square() - overlap) / n - shrinkage * (overlap - 2 * sphere[0, 0] * norms)
                terms -= sphere[0, 0] * solved.square().sum() / n * change / distance
            return errors_of_a_mean(terms, n)

        return Estimate(float(by_class.sum()), errors)
