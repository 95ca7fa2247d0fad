"""The arguments of `rank`, checked before any model loads."""

from dataclasses import dataclass

import torch

from flair_ranker.errors import RankerValueError, not_one_of, whole_number
from flair_ranker.estimators import KNN, Estimator, HScore, LogME
from flair_ranker.extraction.extractor import LayerAggregator
from flair_ranker.extraction.hardware import Precision, choose_device, choose_precision

_ESTIMATORS: dict[str, type[Estimator]] = {"auto": LogME, "hscore": HScore, "logme": LogME, "knn": KNN}


@dataclass(frozen=True)
class Settings:
    estimator: Estimator
    aggregator: LayerAggregator
    precision: Precision
    device: torch.device
    mini_batch_size: int | None
    max_parameters: int | None

    @property
    def estimator_name(self) -> str:
        kind = type(self.estimator)
        name = getattr(self.estimator, "name", None)
        # A subclass of a built-in estimator is not that estimator.
        borrowed = name in ("hscore", "logme", "knn") and kind not in _ESTIMATORS.values()
        return name if isinstance(name, str) and not borrowed else kind.__name__


def read_settings(
    estimator: str | Estimator,
    layer_aggregator: str,
    precision: str,
    device: str | torch.device | None,
    mini_batch_size: int | None,
    max_parameters: int | None,
) -> Settings:
    if layer_aggregator not in list(LayerAggregator):
        raise not_one_of("layer_aggregator", layer_aggregator, map(str, LayerAggregator))
    chosen_device = choose_device(device)
    return Settings(
        _read_estimator(estimator),
        LayerAggregator(layer_aggregator),
        choose_precision(precision, chosen_device),
        chosen_device,
        None if mini_batch_size is None else whole_number("mini_batch_size", mini_batch_size, minimum=1),
        None if max_parameters is None else whole_number("max_parameters", max_parameters, minimum=1),
    )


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
