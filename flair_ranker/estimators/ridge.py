"""Ridge regression with a free intercept, and its exact predictions for groups of rows that are left out."""

import math
from collections.abc import Iterator, Sequence

import torch

from flair_ranker.estimators.base import Kept
from flair_ranker.estimators.moments import Moments

_VALUES_AT_ONCE = 2**19


class HeldOutRidge:
    """Fitted to the moments of all rows. Leaving out a group g turns its residuals e into inverse(I - H_gg) e."""

    def __init__(self, moments: Moments, kept: Kept) -> None:
        spectrum, basis = moments.principal_axes
        self.scale = float(spectrum.sum()) / len(moments.mean)  # The mean eigenvalue: the unit of a penalty.
        # Where rows outnumber dimensions, no leverage is so near 1 that float32 would lose what is left of it.
        exact = kept.features.dtype is torch.float64 or moments.rows < 4 * len(moments.mean)
        self._dtype = torch.float64 if exact else torch.float32
        # Each target column counts by its variance, unless they may be in different units.
        self._units = moments.target_units
        self._moments, self._spectrum = moments, spectrum
        whiten = basis / spectrum.sqrt()
        self._weights = (whiten.T @ moments.cross / self._units).to(self._dtype)

        self._rows, self._whiten = kept.rows, whiten.to(self._dtype)
        self._blocks = [
            (places, self._whitened(kept.features[places]))
            for places in _equal_groups(kept.groups, max(len(moments.mean), len(self._units)))
        ]

    def losses(self, penalties: Sequence[float]) -> torch.Tensor:
        """[penalties, rows]: the squared errors. An infinite penalty predicts the mean of the other groups."""
        losses = torch.empty(len(penalties), len(self._rows), dtype=torch.float64)
        for places, x in self._blocks:
            y = self._targets(places)
            for number, penalty in enumerate(penalties):
                losses[number, places] = self._residuals(x, y, penalty).square().sum(dim=2).double()
        return losses

    def residuals(self, penalty: float) -> torch.Tensor:
        """[rows, columns], in the targets' own units."""
        residuals = torch.empty(len(self._rows), len(self._units), dtype=self._dtype)
        for places, x in self._blocks:
            residuals[places] = self._residuals(x, self._targets(places), penalty)
        return residuals * self._units

    def residuals_with(self, features: torch.Tensor, penalty: float) -> torch.Tensor:
        """The residuals if the rows that are left out come with these features in place of their own."""
        shrink, residuals = self._shrink(penalty), torch.empty(len(self._rows), len(self._units), dtype=self._dtype)
        for places, x in self._blocks:
            y, other = self._targets(places), self._whitened(features[places])
            own = self._residuals(x, y, penalty)
            without_group = (other * shrink) @ self._weights - _product(other * shrink, x, own)
            residuals[places] = y - without_group + own.sum(dim=1, keepdim=True) / self._moments.rows
        return residuals * self._units

    def outputs(self, residuals: torch.Tensor) -> torch.Tensor:
        """The held-out predictions, around the mean of all rows.

        The mean of the other rows leans away from the one that is left out, so that a probe which has learned nothing
        would get every row of two equal classes wrong.
        """
        outputs = self._moments.targets.dense(self._rows)
        outputs[:, self._moments.varies] = self.residuals(math.inf) - residuals + self._moments.target_mean
        return outputs

    def predict(self, features: torch.Tensor, penalty: float) -> torch.Tensor:
        """For new rows."""
        centred = (self._whitened(features) * self._shrink(penalty)) @ self._weights
        return centred * self._units + self._moments.target_mean

    def help_given(self, residuals: torch.Tensor, penalty: float) -> torch.Tensor:
        """[rows]: by how much each row lowers the squared errors of the other groups, to first order."""
        residuals, shrink = (residuals / self._units).to(self._dtype), self._shrink(penalty)
        total = sum(x.flatten(0, 1).T @ residuals[places].flatten(0, 1) for places, x in self._blocks)
        given = torch.empty(len(self._rows), dtype=torch.float64)
        for places, x in self._blocks:
            own, scaled = residuals[places], x * shrink
            given[places] = 2 * (own * (scaled @ total - _product(scaled, x, own))).sum(dim=2).double()
        return given

    def _whitened(self, features: torch.Tensor) -> torch.Tensor:
        return (features.to(self._dtype) - self._moments.mean.to(self._dtype)) @ self._whiten

    def _targets(self, places: torch.Tensor) -> torch.Tensor:
        centred = self._moments.centred_targets(self._rows[places.flatten()]) / self._units
        return centred.to(self._dtype).unflatten(0, places.shape)

    def _shrink(self, penalty: float) -> torch.Tensor:
        return (self._spectrum / (self._spectrum + penalty)).to(self._dtype)

    def _residuals(self, x: torch.Tensor, y: torch.Tensor, penalty: float) -> torch.Tensor:
        """`x` is [groups, size, width] and whitened, so the hat matrix is x diag(shrink) x' + 1/n."""
        shrink, (_, size, width) = self._shrink(penalty), x.shape
        fitted = y - x @ (shrink[:, None] * self._weights)
        if size == 1:
            return fitted / (1 - 1 / self._moments.rows - x.square() @ shrink[:, None])
        if size <= width + 1:
            hat = (x * shrink) @ x.mT + 1 / self._moments.rows
            return torch.linalg.solve(torch.eye(size, dtype=x.dtype) - hat, fitted)
        # Woodbury's identity, for a group that is larger than the features are wide.
        z = torch.nn.functional.pad(x * shrink.sqrt(), (0, 1), value=self._moments.rows**-0.5).double()
        inner = torch.eye(width + 1, dtype=z.dtype) - z.mT @ z
        return fitted + (z @ torch.linalg.solve(inner, z.mT @ fitted.double())).to(x.dtype)


def _product(left: torch.Tensor, x: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """left x' right for each group, in the cheaper order."""
    return (left @ x.mT) @ right if x.shape[1] <= x.shape[2] else left @ (x.mT @ right)


def _equal_groups(groups: torch.Tensor, width: int) -> Iterator[torch.Tensor]:
    """The positions [groups, size] of groups of one size, few enough at a time to stay in the CPU's cache."""
    _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
    order = numbers.argsort(stable=True)
    for size in sizes.unique().tolist():
        places = order[sizes[numbers[order]] == size].reshape(-1, size)
        yield from places.split(max(_VALUES_AT_ONCE // (size * width), 1))
