"""Keeps scores in the cache, each named by everything that it depends on."""

import math
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from flair_ranker.disk import digest
from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.runtime.hardware import machine
from flair_ranker.scoring.options import RankOptions
from flair_ranker.scoring.scores import ModelScore, TaskScore
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.version import versions

_METHOD = 1  # Raise it whenever the same options come to give another score.


class CachedScores:
    """An encoder of None stands for the baseline. The user's own objects are never cached: they may have changed."""

    def __init__(self, tasks: TaskSet, options: RankOptions) -> None:
        self._tasks = tasks
        self._options = options
        self._libraries = {name: version for name, version in versions().items() if name != "flair_ranker"}
        self._weights: dict[str, str | None] = {}

    def get(self, encoder: Encoder | None, fraction: float) -> ModelScore | None:
        cache = self._options.cache
        if cache is None or (key := self._key(encoder, fraction)) is None or (fields := cache.get(key)) is None:
            return None
        if fields.pop("libraries", self._libraries) != self._libraries:  # The first release recorded none.
            return None
        if encoder is not None and fields.get("machine") != machine(self._options.device):
            if self._options.max_latency_ms is not None:
                return None
            fields["latency_ms"] = None
        if (fields.get("latency_ms") or 0) > (self._options.max_latency_ms or math.inf):
            return None  # The machine may have been busy then, so the model is timed again.
        tasks = {name: _task_score(task) for name, task in fields["tasks"].items()}
        return replace(ModelScore(**fields), tasks=tasks, notes=tuple(fields["notes"]), cached=True)

    def put(self, encoder: Encoder | None, fraction: float, score: ModelScore) -> None:
        if self._options.cache is None or (key := self._key(encoder, fraction)) is None:
            return
        fields: dict[str, Any] = asdict(score) | {"libraries": self._libraries}
        for task in fields["tasks"].values():
            del task["lowered_by"]  # A prior is applied after the cache.
        about = {
            "model": "(bag of words)" if encoder is None else encoder.name,
            "task": f"{self._tasks.report.task} of {self._tasks.report.label_type}",
            "examples": self._tasks.examples(fraction),
            "method": "robustness" if self._options.robustness else self._options.method,
        }
        self._options.cache.put(key, fields, about)

    def _key(self, encoder: Encoder | None, fraction: float) -> str | None:
        options = self._options
        if options.is_own_estimator:
            return None
        if encoder is None:
            return digest([_METHOD, self._data, fraction, options.aggregator])
        if encoder.name not in self._weights:
            self._weights[encoder.name] = encoder.fingerprint()
        weights = self._weights[encoder.name]
        if weights is None:
            return None
        method = [options.estimator_name, options.aggregator, options.mini_batch_size, options.robustness]
        return digest([_METHOD, self._data, fraction, weights, *method, options.precision, options.device.type])

    @cached_property
    def _data(self) -> str:
        samples = [[data.label_type, data.task.fingerprint(data.sample), *data.near_copies] for data in self._tasks]
        return digest([self._tasks.seed, samples])


def _task_score(task: dict[str, Any]) -> TaskScore:
    by_layer = {name: {int(n): value for n, value in task[name].items()} for name in ("layer_scores", "layer_weights")}
    fields: dict[str, Any] = task | by_layer
    return TaskScore(**fields)
