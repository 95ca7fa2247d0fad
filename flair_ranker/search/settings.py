"""The arguments of `rank`, checked before any model loads."""

import math
from dataclasses import dataclass
from enum import StrEnum
from numbers import Real
from typing import TypeVar

import torch

from flair_ranker.cache.store import Cache
from flair_ranker.errors import RankerValueError, not_one_of, whole_number
from flair_ranker.estimators import KNN, Estimator, HScore, LogME, Probe
from flair_ranker.extraction.hardware import Precision, check_precision
from flair_ranker.extraction.layers import LayerAggregator, View
from flair_ranker.search.heads import Head
from flair_ranker.search.mixing import check_mixable
from flair_ranker.search.prior import WITH_PRIOR
from flair_ranker.search.scorers import ROWS_BY_LAYER, Scoring, is_built_in
from flair_ranker.tasks.problem import Problem

_ESTIMATORS: dict[str, type[Estimator]] = {
    "auto": Probe,
    WITH_PRIOR: Probe,
    "probe": Probe,
    "hscore": HScore,
    "logme": LogME,
    "knn": KNN,
}

_Name = TypeVar("_Name", bound=StrEnum)


class Strategy(StrEnum):
    AUTO = "auto"
    FULL = "full"
    RACE = "race"


@dataclass(frozen=True)
class Settings:
    """What a model's score depends on. The backend sets the hardware, which may be on another machine."""

    estimator: Estimator
    aggregator: LayerAggregator
    mini_batch_size: int | None
    uses_prior: bool = False  # Applied after the cache, so that "auto" and "probe" share their entries.
    robustness: bool = False
    precision: Precision = Precision.FLOAT32
    device: torch.device = torch.device("cpu")  # noqa: RUF009 (immutable)

    @property
    def is_own_estimator(self) -> bool:
        """A subclass of a built-in estimator is not that estimator."""
        return type(self.estimator) not in _ESTIMATORS.values()

    @property
    def estimator_name(self) -> str:
        name = getattr(self.estimator, "name", None)
        borrowed = name in _ESTIMATORS and self.is_own_estimator if isinstance(name, str) else True
        return type(self.estimator).__name__ if borrowed else str(name)

    @property
    def method(self) -> str:
        return f"{self.estimator_name} on {self.aggregator}"

    @property
    def is_probe(self) -> bool:
        return is_built_in(self.estimator, Probe)

    @property
    def view(self) -> View:
        return View(self.aggregator, normalised=self.is_probe or self.aggregator is LayerAggregator.MIX)

    def head(self, problem: Problem) -> Head:
        """Raises where these settings cannot score this problem."""
        if mixes := self.aggregator is LayerAggregator.MIX:
            check_mixable(problem)
        rows = ROWS_BY_LAYER if mixes else None
        scoring = Scoring(self.estimator, problem, by_layer=self.aggregator.is_by_layer, rows=rows)
        return Head(scoring, mixes=mixes)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Which models are scored, how far and where."""

    strategy: Strategy
    robustness: bool
    time_limit: float | None
    max_parameters: int | None
    cache: Cache | None
    backend: str
    device: str | torch.device | None
    precision: str

    def __post_init__(self) -> None:
        limit = self.time_limit
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, Real) or not 0 < limit < math.inf):
            raise RankerValueError(f"time_limit must be a number of seconds above 0; got {limit!r}.")
        if not isinstance(self.robustness, bool):
            raise RankerValueError(f"robustness must be True or False; got {self.robustness!r}.")
        if self.max_parameters is not None:
            whole_number("max_parameters", self.max_parameters, minimum=1)
        check_precision(self.precision)


def read_settings(estimator: str | Estimator, layer_aggregator: str, mini_batch_size: int | None) -> Settings:
    return Settings(
        _read_estimator(estimator),
        read_name("layer_aggregator", layer_aggregator, LayerAggregator),
        None if mini_batch_size is None else whole_number("mini_batch_size", mini_batch_size, minimum=1),
        uses_prior=isinstance(estimator, str) and estimator in ("auto", WITH_PRIOR),
    )


def read_name(parameter: str, received: str, names: type[_Name]) -> _Name:
    if received not in list(names):
        raise not_one_of(parameter, received, map(str, names))
    return names(received)


def _read_estimator(estimator: str | Estimator) -> Estimator:
    if isinstance(estimator, str):
        if estimator not in _ESTIMATORS:
            raise not_one_of("estimator", estimator, _ESTIMATORS)
        return _ESTIMATORS[estimator]()
    if isinstance(estimator, type):
        raise RankerValueError(f"estimator must be an instance, not a class. Pass {estimator.__name__}().")
    if not callable(getattr(estimator, "score", None)):
        raise RankerValueError(
            f"estimator must be a name or an object with a score(features, targets) method; got {estimator!r}."
        )
    return estimator
