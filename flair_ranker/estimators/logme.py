"""LogME (You et al. 2021, 2022): the maximal log evidence of a Bayesian linear model."""

import math

import torch

from flair_ranker.estimators.base import Estimate, FeatureRows, MomentEstimator, errors_of_a_mean
from flair_ranker.estimators.moments import Moments

_GRID_STEP = 0.25
_GRID_MARGIN = 23.0  # The search reaches ten decades past both ends of the spectrum, where the evidence is flat.
_HALVINGS = 16


class LogME(MomentEstimator):
    """Log evidence per row, averaged over the one-hot classes or the target columns."""

    name = "logme"

    def _estimate(self, moments: Moments, kept: FeatureRows) -> Estimate:
        evidence = _Evidence(moments)
        # The evidence can have several peaks, and the paper's fixed-point iteration stops at the nearest one.
        grid = torch.arange(evidence.low - _GRID_MARGIN, evidence.high + _GRID_MARGIN, _GRID_STEP, dtype=torch.float64)
        best, index = evidence.on_grid(grid).max(dim=0)
        peak = grid[index]
        step = _GRID_STEP
        for _ in range(_HALVINGS):
            step /= 2
            for candidate in (peak - step, peak + step):
                value = evidence.per_column(candidate)
                peak = torch.where(value > best, candidate, peak)
                best = torch.maximum(value, best)
        return Estimate(float(best.mean()), lambda: _errors(moments, kept, peak.exp()))


def _errors(moments: Moments, kept: FeatureRows, ratios: torch.Tensor) -> torch.Tensor:
    """From the evidence that is lost with each row, taking the mean of the features as an intercept."""
    n = moments.rows
    (spectrum, basis) = moments.principal_axes
    inverse = 1 / (spectrum[:, None] + ratios)
    cross = basis.T @ moments.cross
    x = (kept.features.double() - moments.mean) @ basis
    residuals = moments.centred_targets(kept.rows) - x @ (cross * inverse)
    slack = (1 - 1 / n - x.square() @ inverse).clamp(min=1e-12)
    total = (moments.target_scatter - (cross.square() * inverse).sum(dim=0)).maximum(1e-12 * moments.target_scatter)
    share = (residuals.square() / slack / total).clamp(max=1)
    return errors_of_a_mean((slack.log() - n * share).mean(dim=1) / 2, n)


class _Evidence:
    """Log evidence per row as a function of log(r), r being the prior precision over the noise precision.

    With the noise precision at its optimum, the log evidence of a target y is

        -n/2 (log(2 pi R / n) + 1) - 1/2 log det(I + X'X / r),    R = min over w of |y - Xw|^2 + r |w|^2.

    X is uncentred, but a large offset would swamp the small eigenvalues of X'X. So the centred scatter is decomposed,
    and the mean enters as a rank-one update (Sherman-Morrison, and the matrix determinant lemma).
    """

    def __init__(self, moments: Moments) -> None:
        n = moments.rows
        width = len(moments.mean)
        self._spectrum, basis = moments.principal_axes
        self._n = n
        self._target_mean = moments.target_mean
        self._mean = basis.T @ moments.mean
        outside = moments.mean - basis @ self._mean
        self._mean_outside = outside.square().sum() if len(self._spectrum) < width else outside.new_zeros(())
        cross = basis.T @ moments.cross
        self._explained = cross.square() / self._spectrum[:, None]
        self._mean_cross = self._mean[:, None] * cross

        rank = len(self._spectrum) + 1
        unexplained = moments.target_scatter - self._explained.sum(dim=0)
        exact = unexplained < 1e-9 * moments.target_scatter if rank < n else torch.ones_like(unexplained).bool()
        self._unexplained = torch.where(exact, 0.0, unexplained)
        # With fewer distinct rows than dimensions every target is fitted exactly. A repeated row then looks like
        # proof of zero noise, and the evidence grows without bound, so only the independent rows are counted.
        interpolates = n <= width or 2 * rank > n
        self._rows = torch.where(exact & interpolates, rank, n).double()

        total = float(self._spectrum.sum() + n * moments.mean.square().sum()) or 1.0
        self.low = math.log(float(self._spectrum[0]) if rank > 1 else total)
        self.high = math.log(total)

    def on_grid(self, log_ratios: torch.Tensor) -> torch.Tensor:
        """[points] -> [points, columns]"""
        ratio = log_ratios.exp()[:, None]
        inverse = 1 / (self._spectrum + ratio)
        return self._combine(ratio, inverse, inverse @ self._explained, inverse @ self._mean_cross)

    def per_column(self, log_ratios: torch.Tensor) -> torch.Tensor:
        """[columns] -> [columns]"""
        ratio = log_ratios.exp()
        inverse = 1 / (self._spectrum + ratio[:, None])
        explained = (inverse * self._explained.T).sum(dim=1)
        at_mean = (inverse * self._mean_cross.T).sum(dim=1)
        return self._combine(ratio, inverse, explained, at_mean)

    def _combine(
        self, ratio: torch.Tensor, inverse: torch.Tensor, explained: torch.Tensor, at_mean: torch.Tensor
    ) -> torch.Tensor:
        leverage = (inverse @ self._mean.square()).reshape(ratio.shape) + self._mean_outside / ratio
        residual = self._unexplained + ratio * explained
        residual = residual + (self._target_mean - at_mean).square() / (1 / self._n + leverage)
        log_determinant = torch.log1p(self._spectrum / ratio.reshape(-1, 1)).sum(dim=1).reshape(ratio.shape)
        log_determinant = log_determinant + torch.log1p(self._n * leverage)
        return -(torch.log(2 * math.pi * residual / self._rows) + 1 + log_determinant / self._rows) / 2
