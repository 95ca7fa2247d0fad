"""Leave-one-out k nearest neighbours."""

import torch

from flair_ranker.errors import RankerValueError, whole_number
from flair_ranker.estimators.base import Estimate
from flair_ranker.estimators.inputs import Array, TargetKind, Targets, read_features, read_groups, read_targets

_DISTANCES_AT_ONCE = 2**23
# A row is also its neighbours' evidence, so their errors are linked. Simulations put the variance at these multiples.
_LINKED = {TargetKind.CLASSES: 1.4, TargetKind.MULTI_LABEL: 1.4, TargetKind.REGRESSION: 2.0}


class KNN:
    """How well a row's `k` nearest neighbours (Euclidean) predict its target.

    The score is accuracy for classes, Pearson's r for regression and micro F1 for multi-label targets. A tied vote
    goes to the class with the nearest neighbour. Time grows with the square of the rows.
    """

    def __init__(self, k: int = 3) -> None:
        self._k = whole_number("k", k, minimum=1)
        self.name = "knn" if self.k == 3 else f"knn (k={self.k})"

    @property
    def k(self) -> int:
        """Read-only, because scores are cached under `name`."""
        return self._k

    def score(self, features: Array, targets: Array, *, groups: Array | None = None) -> float:
        """Say how well `features` [rows, width] suit `targets`. Higher is better.

        Args:
            features: One row for each target.
            targets: Integer classes, floats to regress on, or a 0/1 matrix.
            groups: An integer for each row. Rows that share one, such as the copies of a text, are left out together.
        """
        y = read_targets(targets)
        return self._estimate(read_features(features, len(y)), y, self._read_groups(groups, len(y))).score

    def _estimate(self, x: torch.Tensor, y: Targets, groups: torch.Tensor) -> Estimate:
        votes = y.values[self._neighbours(x, groups)]
        if y.kind is TargetKind.CLASSES:
            support = (votes[:, :, None] == votes[:, None, :]).sum(dim=2)
            correct = (votes.gather(1, support.argmax(dim=1, keepdim=True))[:, 0] == y.values).double()
            score = correct.mean()
            errors = (correct - score) / len(y)
        elif y.kind is TargetKind.MULTI_LABEL:
            chosen = votes.mean(dim=1) > 0.5
            found = 2 * (y.values * chosen).sum(dim=1)
            counted = chosen.sum(dim=1) + y.values.sum(dim=1)
            score = found.sum() / counted.sum()
            errors = (found - score * counted) / counted.sum()
        else:
            predicted = _unit_columns(votes.mean(dim=1))
            actual = _unit_columns(y.values)
            correlation = (predicted * actual).sum(dim=0)
            score = correlation.mean()
            errors = (predicted * actual - correlation * (predicted.square() + actual.square()) / 2).mean(dim=1)
        return Estimate(float(score), lambda: _LINKED[y.kind] ** 0.5 * errors)

    def _read_groups(self, groups: Array | None, rows: int) -> torch.Tensor:
        values = read_groups(groups, rows)
        others = rows - int(values.unique(return_counts=True)[1].max())
        if others < self.k:
            raise RankerValueError(
                f"kNN with k={self.k} needs {self.k} other rows for each row, and there are only {others}. "
                "Give more examples, or a smaller k."
            )
        return values

    def _neighbours(self, x: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
        """Row numbers [rows, k], nearest first."""
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        x = x - x.mean(dim=0)  # An offset would cancel the digits that tell distances apart.
        norms = torch.linalg.vector_norm(x, dim=1).square()
        groups = groups.to(x.device)
        block = max(_DISTANCES_AT_ONCE // len(x), 1)
        nearest = []
        for queries, query_groups in zip(x.split(block), groups.split(block), strict=True):
            distances = torch.addmm(norms, queries, x.T, alpha=-2)  # Less the query's own norm, a constant.
            distances.masked_fill_(query_groups[:, None] == groups, torch.inf)
            nearest.append(distances.topk(self.k, largest=False).indices)
        return torch.cat(nearest).cpu()


def _unit_columns(values: torch.Tensor) -> torch.Tensor:
    centred = values - values.mean(dim=0)
    return (centred / centred.norm(dim=0)).nan_to_num(0.0)  # A constant prediction correlates with nothing.
