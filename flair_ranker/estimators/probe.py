"""A cross-validated linear probe, in closed form."""

import math

import torch

from flair_ranker.errors import RankerValueError
from flair_ranker.estimators.base import Estimate, Kept, MomentEstimator
from flair_ranker.estimators.inputs import Array, read_groups, read_targets
from flair_ranker.estimators.moments import Moments
from flair_ranker.estimators.ridge import HeldOutRidge

_DECADES = (2.0, 1.0, 0.0, -1.0, -2.0, -3.0, -4.0)  # Of the penalty, in mean eigenvalues of the scatter matrix.
# Each row is scored, and also trains the probe for the others. Ignoring the second role halves the variance that two
# rows cause together, and counting it in full overstates it. At this weight simulated intervals hold their level.
_SECOND_ROLE = 0.7
_ROUNDING = 1e-5  # A smaller gain over using no features is none.


class Probe(MomentEstimator):
    """The share of the targets' variance that ridge regression predicts on held-out rows: 0 is chance, 1 is perfect.

    Classes are one-hot. Each row, or each group, is left out in turn, and the penalty is the one that does best.
    """

    name = "probe"

    def score(self, features: Array, targets: Array, *, groups: Array | None = None) -> float:
        """Say how well `features` [rows, width] suit `targets`. Higher is better.

        Args:
            features: One row for each target.
            targets: Integer classes, floats to regress on, or a 0/1 matrix.
            groups: An integer for each row. Rows that share one, such as a sentence's words, are left out together.
        """
        y = read_targets(targets)
        numbers = read_groups(groups, len(y))
        check_groups(numbers)
        return self._on_all_rows(features, y, numbers).score

    def _estimate(self, moments: Moments, kept: Kept) -> Estimate:
        ridge = HeldOutRidge(moments, kept)
        penalty, losses, chance = best_penalty(ridge)
        unexplained = float(losses.sum() / chance.sum())
        residuals = ridge.residuals(penalty)
        gains = unexplained * chance - losses
        given = ridge.help_given(residuals, penalty)
        errors = (gains + _SECOND_ROLE * (given - given.mean())) / chance.sum()
        return Estimate(1 - unexplained, lambda: errors, ridge.outputs(residuals))


def check_groups(groups: torch.Tensor) -> None:
    if len(groups.unique()) < 2:
        raise RankerValueError(
            "The probe holds out one text with all its copies, or one group, at a time, and there is only one. "
            "Give different texts."
        )


def best_penalty(ridge: HeldOutRidge) -> tuple[float, torch.Tensor, torch.Tensor]:
    """To a quarter of a decade. Also gives each row's loss with it, and without any features."""
    unit = ridge.scale or 1.0
    losses: dict[float, torch.Tensor] = {}

    def best_after(*decades: float) -> float:
        losses.update(zip(decades, ridge.losses([unit * 10**decade for decade in decades]), strict=True))
        best = min(losses, key=lambda decade: float(losses[decade].sum()))
        return best if losses[best].sum() < (1 - _ROUNDING) * losses[math.inf].sum() else math.inf

    best = best_after(math.inf, *_DECADES)
    for step in (0.5, 0.25) if best < math.inf else ():
        best = best_after(best + step, best - step)
    return unit * 10**best, losses[best], losses[math.inf]
