"""The options of a ranking, read once, before any model loads."""

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from numbers import Real
from typing import Any, TypeVar

from flair_ranker.budget import Budget, check_seconds
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.encoders.runtime.hardware import check_precision, choose_device
from flair_ranker.errors import LeftOutError, RankerValueError, not_one_of, option, whole_number
from flair_ranker.estimators import KNN, Estimator, HScore, LogME, Probe
from flair_ranker.estimators.base import is_built_in
from flair_ranker.execution.backends import check_backend
from flair_ranker.execution.cache import Cache, open_cache
from flair_ranker.execution.local import Backend
from flair_ranker.scoring.layer import ROWS_BY_LAYER
from flair_ranker.scoring.prior import WITH_PRIOR
from flair_ranker.scoring.task import TaskScorer
from flair_ranker.tasks.task_data import TaskData

_ESTIMATORS: dict[str, type[Estimator]] = {
    "auto": Probe,
    WITH_PRIOR: Probe,
    "probe": Probe,
    "hscore": HScore,
    "logme": LogME,
    "knn": KNN,
}

_Name = TypeVar("_Name", bound=StrEnum)


_STRATEGIES = ("auto", "full", "race", "trial")


@dataclass(frozen=True)
class Strategy:
    """The stages of a ranking. None leaves a choice to the other options and the time that there is.

    Attributes:
        races: Whether frozen features are scored on growing samples, and not once on the whole sample.
        has_trials: Whether trials follow.
    """

    races: bool | None = None
    has_trials: bool | None = None

    @property
    def name(self) -> str:
        """As a ranking records it."""
        if self.has_trials:
            return "race,trial" if self.races else "trial"
        return "race" if self.races else "full"


@dataclass(frozen=True, kw_only=True)
class RankOptions:
    estimator: Estimator
    uses_prior: bool  # Applied after the cache, so that "auto" and "probe" share their entries.
    aggregator: LayerAggregator
    strategy: Strategy
    cache: Cache | None
    robustness: bool = False
    mini_batch_size: int | None = None
    max_parameters: int | None = None
    max_latency_ms: float | None = None
    licences: Collection[str] | None = None
    time_limit: float | None = None
    places: int = 1  # How many of the best go on to training, and so have to be settled.
    backend: str = "local"
    # As they were given, until `for_backend` makes them concrete: the hardware may be on another machine.
    device: Any = None
    precision: str = "auto"

    def __post_init__(self) -> None:
        if self.time_limit is not None:
            check_seconds("time_limit", self.time_limit)
        latency = self.max_latency_ms
        is_number = isinstance(latency, Real) and not isinstance(latency, bool)
        if latency is not None and not (is_number and latency > 0):
            raise RankerValueError(f"{option('max_latency_ms')} must be a number above 0; got {latency!r}.")
        if not isinstance(self.robustness, bool):
            raise RankerValueError(f"robustness must be True or False; got {self.robustness!r}.")
        if self.max_parameters is not None:
            whole_number("max_parameters", self.max_parameters, minimum=1)
        check_precision(self.precision)
        check_backend(self.backend)

    def check_latency(self, milliseconds: float, name: str = "latency") -> None:
        if self.max_latency_ms is not None and milliseconds > self.max_latency_ms:
            limit = f"{option('max_latency_ms')} is {self.max_latency_ms:g}"
            raise LeftOutError(f"Left out: its {name} is {milliseconds:.3g} ms for a text, and {limit}.")

    def for_backend(self, backend: Backend, budget: Budget) -> "RankOptions":
        """With the device and the precision that the backend will use. It may have to ask a worker."""
        precision = backend.precision(self.precision, budget, allows_int8=self.is_only_for_the_pick)
        return replace(self, device=backend.device, precision=precision)

    def on_this_machine(self) -> "RankOptions":
        return self.for_backend(Backend(choose_device(self.device)), Budget())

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
    def is_only_for_the_pick(self) -> bool:
        """Whether only the order is wanted, and not each model's figures. Work that would not change it is saved."""
        asks_for_figures = self.strategy.races is False or self.aggregator.is_by_layer or self.robustness
        return self.is_probe and not asks_for_figures

    @property
    def selection(self) -> LayerSelection:
        return LayerSelection(self.aggregator, normalised=self.is_probe or self.aggregator is LayerAggregator.MIX)

    def task_scorer(self, data: TaskData) -> TaskScorer:
        """Raises where these options cannot score this task."""
        mixes = self.aggregator is LayerAggregator.MIX
        keeps_fewer = mixes or (self.is_probe and self.aggregator.is_by_layer)
        return TaskScorer(self.estimator, data, kept_rows=ROWS_BY_LAYER if keeps_fewer else None, mixes=mixes)


def read_rank_options(
    *,
    estimator: str | Estimator = "probe",
    layer_aggregator: str = "layermean",
    strategy: str | Sequence[str] = "auto",
    cache: bool | str | os.PathLike[str] = False,
    mini_batch_size: int | None = None,
    licences: str | Iterable[str] | None = None,
    **others: Any,
) -> RankOptions:
    size = None if mini_batch_size is None else whole_number("mini_batch_size", mini_batch_size, minimum=1)
    return RankOptions(
        estimator=_read_estimator(estimator),
        uses_prior=isinstance(estimator, str) and estimator in ("auto", WITH_PRIOR),
        aggregator=_read_name("layer_aggregator", layer_aggregator, LayerAggregator),
        strategy=_read_strategy(strategy),
        cache=open_cache(cache),
        mini_batch_size=size,
        licences=None if licences is None else _read_licences(licences),
        **others,
    )


def _read_strategy(strategy: Any) -> Strategy:
    names = strategy.split(",") if isinstance(strategy, str) else strategy
    if not isinstance(names, list | tuple):
        raise not_one_of("strategy", strategy, _STRATEGIES)
    for name in names:
        if name not in _STRATEGIES:
            raise not_one_of("strategy", name, _STRATEGIES)
    stages = list(names)
    if stages == ["auto"]:
        return Strategy()
    if len(stages) != 1 and stages not in (["race", "trial"], ["full", "trial"]):
        raise RankerValueError(
            f"{option('strategy')} must be one name, or 'race' or 'full' and then 'trial'; got {strategy!r}."
        )
    return Strategy(races="race" in stages, has_trials="trial" in stages)


def _read_licences(licences: Any) -> tuple[str, ...]:
    names = list(licences) if isinstance(licences, Iterable) and not isinstance(licences, str) else [licences]
    if not names or not all(isinstance(name, str) and name for name in names):
        raise RankerValueError(f"{option('licences')} must be names such as 'apache-2.0' and 'mit'; got {licences!r}.")
    return tuple(part.strip().lower() for name in names for part in name.split(","))


def _read_name(parameter: str, received: str, names: type[_Name]) -> _Name:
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
