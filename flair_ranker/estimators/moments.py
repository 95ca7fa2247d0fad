"""Running sums from which H-score and LogME follow, in memory that does not grow with the rows."""

from dataclasses import dataclass

import torch

from flair_ranker.estimators.inputs import TargetKind, Targets, with_float64

_GRAM_BLOCK = 192


@dataclass(frozen=True)
class Moments:
    """Float64 statistics of features x and target columns y (one-hot for classes), centred on their means."""

    rows: int
    mean: torch.Tensor  # [width]
    scatter: torch.Tensor  # [width, width]: sum of x x'
    fourth: float  # sum of |x|^4
    target_mean: torch.Tensor  # [columns]
    target_scatter: torch.Tensor  # [columns]: sum of y^2
    cross: torch.Tensor  # [width, columns]: sum of x y'


class MomentAccumulator:
    """Adds up batches of feature rows, in any order."""

    def __init__(self, targets: Targets) -> None:
        self._targets = targets
        self._rows = 0
        if targets.kind is TargetKind.CLASSES:
            counts = torch.bincount(targets.values, minlength=targets.columns).double()
            self._target_mean = counts / len(targets)
            self._target_scatter = counts * (1 - self._target_mean)
        else:
            self._target_mean = targets.values.mean(dim=0)
            self._target_scatter = (targets.values - self._target_mean).square().sum(dim=0)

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
        else:
            self._cross.addmm_((y - self._target_mean).to(x.device).T, x)

    def _start(self, x: torch.Tensor) -> None:
        width = x.shape[1]
        # Sums around an early mean stay small, so that centring them later cancels few digits.
        self._shift = x.mean(dim=0)
        self._sum, self._third, self._fourth = x.new_zeros(width), x.new_zeros(width), x.new_zeros(())
        self._gram, self._cross = x.new_zeros(width, width), x.new_zeros(self._targets.columns, width)

    def result(self) -> Moments:
        """The moments, once every row has been added."""
        n, upper = self._rows, self._gram.cpu().triu()
        gram = upper + upper.triu(1).T
        mean = self._sum.cpu() / n
        square = mean @ mean
        # The sum of |x - mean|^4, expanded.
        fourth = self._fourth.cpu() - 4 * mean @ self._third.cpu() + 4 * mean @ gram @ mean
        fourth += 2 * square * gram.trace() - 3 * n * square**2
        cross = self._cross.cpu().T
        if self._targets.kind is TargetKind.CLASSES:
            cross = cross - n * torch.outer(mean, self._target_mean)
        return Moments(
            rows=n,
            mean=mean + self._shift.cpu(),
            scatter=gram - n * torch.outer(mean, mean),
            fourth=float(fourth),
            target_mean=self._target_mean,
            target_scatter=self._target_scatter,
            cross=cross,
        )
