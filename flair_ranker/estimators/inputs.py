"""Checks the arrays that an estimator is given, and tells what kind of targets they are."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import torch
from numpy.typing import ArrayLike

from flair_ranker.errors import RankerValueError

Array = torch.Tensor | ArrayLike


class TargetKind(Enum):
    CLASSES = auto()
    MULTI_LABEL = auto()
    REGRESSION = auto()


@dataclass(frozen=True)
class Targets:
    """`values` is [rows] of class numbers below `columns` for classes, otherwise float64 [rows, columns]."""

    kind: TargetKind
    values: torch.Tensor
    columns: int

    def __len__(self) -> int:
        return len(self.values)

    @property
    def varies(self) -> bool:
        return bool((self.values != self.values[:1]).any())

    def of_rows(self, rows: torch.Tensor) -> "Targets":
        return Targets(self.kind, self.values[rows], self.columns)

    def dense(self, rows: torch.Tensor) -> torch.Tensor:
        """A new float64 [rows, columns], one-hot for classes."""
        values = self.values[rows]
        return torch.nn.functional.one_hot(values, self.columns).double() if values.ndim == 1 else values


def as_tensor(name: str, array: Array) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array.detach()
    try:
        # torch cannot share memory that is read-only or has negative strides.
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise RankerValueError(
            f"{name} must be a rectangular array of numbers ({error}). Give classes as integers."
        ) from error


def read_targets(targets: Array) -> Targets:
    values = as_tensor("targets", targets).cpu()
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim not in (1, 2) or len(values) < 2:
        raise RankerValueError(
            f"targets must be [rows] or [rows, columns], with at least 2 rows; got shape {tuple(values.shape)}."
        )
    if not values.isfinite().all():
        raise RankerValueError("targets hold NaN or infinite values. Remove those rows.")
    varies = (values != values[0]).any(dim=0)
    if not varies.any():
        raise RankerValueError(f"Every target is {values[0].tolist()}. At least two different values are needed.")

    if values.ndim == 1 and not values.is_floating_point():
        classes, numbers = torch.unique(values.long(), return_inverse=True)
        return Targets(TargetKind.CLASSES, numbers, len(classes))
    binary = values.ndim == 2 and bool(((values == 0) | (values == 1)).all())
    if values.ndim == 2 and not binary and not values.is_floating_point():
        raise RankerValueError("A matrix of integer targets must hold only 0 and 1. Give regression targets as floats.")
    # A constant column says nothing about the features, and its evidence has no maximum.
    columns = values.double().reshape(len(values), -1)[:, varies.reshape(-1)]
    return Targets(TargetKind.MULTI_LABEL if binary else TargetKind.REGRESSION, columns, columns.shape[1])


def read_features(features: Array, rows: int) -> torch.Tensor:
    values = as_tensor("features", features)
    if values.ndim != 2 or len(values) != rows or values.shape[1] == 0:
        raise RankerValueError(
            f"features must be [rows, width] with one row for each of the {rows} targets; "
            f"got shape {tuple(values.shape)}."
        )
    if not values.isfinite().all():
        raise RankerValueError("features hold NaN or infinite values. Remove those rows.")
    return with_float64(values)


def read_groups(groups: Array | None, rows: int) -> torch.Tensor:
    values = torch.arange(rows) if groups is None else as_tensor("groups", groups).cpu()
    if values.shape != (rows,):
        raise RankerValueError(f"groups must have one value for each of the {rows} rows; got {tuple(values.shape)}.")
    return values


def with_float64(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor on a device that has float64, which Apple's GPUs lack."""
    return tensor if tensor.device.type in ("cpu", "cuda") else tensor.cpu()
