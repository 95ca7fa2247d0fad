"""Running sums from which H-score and LogME follow, in memory that does not grow with the rows."""

from dataclasses import dataclass
from functools import cached_property

import torch

from flair_ranker.estimators.inputs import TargetKind, Targets, with_float64

_GRAM_BLOCK = 192
_EPSILON = torch.finfo(torch.float64).eps


@dataclass(frozen=True)
class Moments:
    """Float64 statistics of features x and target columns y (one-hot for classes), centred on their means.

    A column that is constant on the rows added so far is left out.
    """

    rows: int
    mean: torch.Tensor  # [width]
    scatter: torch.Tensor  # [width, width]: sum of x x'
    fourth: float  # sum of |x|^4
    targets: Targets
    varies: torch.Tensor  # For each of the targets' columns, whether it is among those below.
    target_mean: torch.Tensor  # [columns]
    target_scatter: torch.Tensor  # [columns]: sum of y^2
    cross: torch.Tensor  # [width, columns]: sum of x y'

    @cached_property
    def principal_axes(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The scatter's eigenvalues that are not rounding noise, ascending, and their vectors as columns."""
        width = len(self.mean)
        spectrum, basis = torch.linalg.eigh(self.scatter)
        kept = spectrum > spectrum[-1].clamp(min=0) * width * _EPSILON
        kept[: max(width - (self.rows - 1), 0)] = False
        return spectrum[kept], basis[:, kept]

    @property
    def target_units(self) -> torch.Tensor:
        """The standard deviation of each regression column, and 1 for each class."""
        spread = (self.target_scatter / self.rows).sqrt()
        return spread if self.targets.kind is TargetKind.REGRESSION else torch.ones_like(spread)

    def centred_targets(self, rows: torch.Tensor) -> torch.Tensor:
        return self.targets.dense(rows)[:, self.varies] - self.target_mean


class MomentAccumulator:
    """Adds up batches of feature rows, in any order."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._rows = 0
        is_regression = targets.kind is TargetKind.REGRESSION
        self._target_shift = targets.values.mean(dim=0) if is_regression else torch.zeros(targets.columns).double()
        self._target_sum, self._target_squares = torch.zeros(2, targets.columns).double()

    def add(self, features: torch.Tensor, rows: torch.Tensor) -> None:
        """Add `features` [n, width], which belong to the targets numbered `rows` [n]."""
        x = with_float64(features).to(torch.float64, copy=True)
        if self._rows == 0:
            self._start(x)
        x -= self._shift
        norms = torch.linalg.vector_norm(x, dim=1).square()
        self._rows += len(x)
        self._sum += x.sum(dim=0)
        self._third += norms @ x
        self._fourth += norms @ norms
        # The Gram matrix is symmetric: the blocks from the diagonal on take little over half the work.
        for start in range(0, x.shape[1], _GRAM_BLOCK):
            stop = start + _GRAM_BLOCK
            self._gram[start:stop, start:].addmm_(x[:, start:stop].T, x[:, start:])
        y = self._targets.values[rows]
        if self._targets.kind is TargetKind.CLASSES:
            self._cross.index_add_(0, y.to(x.device), x)
            sums = squares = torch.bincount(y, minlength=self._targets.columns)
        else:
            y = y - self._target_shift
            self._cross.addmm_(y.to(x.device).T, x)
            sums = y.sum(dim=0)
            squares = y.square().sum(dim=0)
        self._target_sum += sums
        self._target_squares += squares

    def _start(self, x: torch.Tensor) -> None:
        width = x.shape[1]
        # Sums around an early mean stay small, so that centring them later cancels few digits.
        self._shift = x.mean(dim=0)
        self._sum = x.new_zeros(width)
        self._third = x.new_zeros(width)
        self._fourth = x.new_zeros(())
        self._gram = x.new_zeros(width, width)
        self._cross = x.new_zeros(self._targets.columns, width)

    def result(self) -> Moments:
        """The moments of the rows so far."""
        n = self._rows
        upper = self._gram.cpu().triu()
        gram = upper + upper.triu(1).T
        mean = self._sum.cpu() / n
        square = mean @ mean
        # The sum of |x - mean|^4, expanded.
        fourth = self._fourth.cpu() - 4 * mean @ self._third.cpu() + 4 * mean @ gram @ mean
        fourth += 2 * square * gram.trace() - 3 * n * square**2
        target_mean = self._target_sum / n
        target_scatter = self._target_squares - n * target_mean.square()
        varies = target_scatter > 1e-12 * self._target_squares
        return Moments(
            rows=n,
            mean=mean + self._shift.cpu(),
            scatter=gram - n * torch.outer(mean, mean),
            fourth=float(fourth),
            targets=self._targets,
            varies=varies,
            target_mean=(target_mean + self._target_shift)[varies],
            target_scatter=target_scatter[varies],
            cross=(self._cross.cpu().T - n * torch.outer(mean, target_mean))[:, varies],
        )
