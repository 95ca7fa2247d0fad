"""Leave-one-out k nearest neighbours."""

import torch

from flair_ranker.errors import RankerValueError, whole_number
from flair_ranker.estimators.inputs import Array, TargetKind, as_tensor, read_features, read_targets

_DISTANCES_AT_ONCE = 2**23


class KNN:
    """How well a row's `k` nearest neighbours (Euclidean) predict its target.

    The score is accuracy for classes, Pearson's r for regression and micro F1 for multi-label targets. A tied vote
    goes to the class with the nearest neighbour. Time grows with the square of the rows.
    """

    def __init__(self, k: int = 3) -> None:
        self.k = whole_number("k", k, minimum=1)
        self.name = "knn" if self.k == 3 else f"knn (k={self.k})"

    def score(self, features: Array, targets: Array, *, groups: Array | None = None) -> float:
        """Say how well `features` [rows, width] suit `targets`. Higher is better.

        Args:
            features: One row for each target.
            targets: Integer classes, floats to regress on, or a 0/1 matrix.
            groups: An integer for each row. Rows that share one, such as the copies of a text, are left out together.
        """
        y = read_targets(targets)
        x = read_features(features, len(y))
        votes = y.values[self._neighbours(x, self._read_groups(groups, len(y)))]

        if y.kind is TargetKind.CLASSES:
            support = (votes[:, :, None] == votes[:, None, :]).sum(dim=2)
            predicted = votes.gather(1, support.argmax(dim=1, keepdim=True))[:, 0]
            return float((predicted == y.values).double().mean())
        predicted = votes.mean(dim=1)
        if y.kind is TargetKind.MULTI_LABEL:
            chosen = predicted > 0.5
            return float(2 * y.values[chosen].sum() / (chosen.sum() + y.values.sum()))
        predicted, actual = predicted - predicted.mean(dim=0), y.values - y.values.mean(dim=0)
        correlation = (predicted * actual).sum(dim=0) / (predicted.norm(dim=0) * actual.norm(dim=0))
        return float(correlation.nan_to_num(0.0).mean())  # A constant prediction correlates with nothing.

    def _read_groups(self, groups: Array | None, rows: int) -> torch.Tensor:
        values = torch.arange(rows) if groups is None else as_tensor("groups", groups)
        if values.shape != (rows,):
            raise RankerValueError(
                f"groups must have one value for each of the {rows} rows; got {tuple(values.shape)}."
            )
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
        norms, groups = torch.linalg.vector_norm(x, dim=1).square(), groups.to(x.device)
        block = max(_DISTANCES_AT_ONCE // len(x), 1)
        nearest = []
        for queries, query_groups in zip(x.split(block), groups.split(block), strict=True):
            distances = torch.addmm(norms, queries, x.T, alpha=-2)  # Less the query's own norm, a constant.
            distances.masked_fill_(query_groups[:, None] == groups, torch.inf)
            nearest.append(distances.topk(self.k, largest=False).indices)
        return torch.cat(nearest).cpu()
