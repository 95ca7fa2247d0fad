"""Hands each task its rows of a batch, and scores them: on one layer, on the best, or on a learned mix of all."""

from collections.abc import Callable, Mapping
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch

from flair_ranker.data.source import Query
from flair_ranker.encoders.base import Batch
from flair_ranker.errors import RankerValueError, option
from flair_ranker.estimators.base import FeatureRows
from flair_ranker.estimators.scalar_mix import learn_weights
from flair_ranker.scoring.layer import LayerScore, LayerScorer, check_estimator, rows_to_keep
from flair_ranker.scoring.scores import TaskScore
from flair_ranker.tasks.task_data import TaskData

Features = dict[int | None, torch.Tensor]
_FEWEST_TEXTS = 20
NOT_LEARNED = "The mix is uniform: one half of the texts has only one label, so no weights can be tested."


class TaskScorer:
    """Scores one task for one model, on a sample that may grow. Raises at once where the estimator cannot."""

    def __init__(self, estimator: Any, data: TaskData, *, kept_rows: int | None = None, mixes: bool = False) -> None:
        if mixes:
            check_mixable(data)
        check_estimator(estimator, data)
        self.data = data
        self._mixes = mixes
        self.new_layer = partial(LayerScorer, estimator, data, rows_to_keep(estimator, data, kept_rows))
        self.layers: dict[Any, LayerScorer] = {}  # By number, or under None for their mean.
        self._waiting: tuple[torch.Tensor, Features] | None = None

    def expect(self, examples: np.ndarray, start: int) -> list[Query]:
        """What to embed for these examples. Their ranges will be the rows of the extraction from `start` on."""
        self._rows = torch.from_numpy(self.data.groups.rows_of(examples))
        self._start = start
        self._stop = start + len(self._rows) * self.data.task.ranges_in_a_row
        return [self.data.task.query(self.data.sample[example]) for example in examples]

    def add(self, batch: Batch) -> None:
        rows = batch.rows
        features = batch.features
        mine = (rows >= self._start) & (rows < self._stop)
        if not mine.all():
            rows = rows[mine]
            features = _select(features, mine)
        rows = rows - self._start
        if self.data.task.ranges_in_a_row == 2:
            rows, features = self._join(rows, features)
        if len(rows):
            self.add_rows(features, self._rows[rows])

    def add_rows(self, features: Features, rows: torch.Tensor) -> None:
        """`rows` are numbered through the whole sample."""
        for layer, values in features.items():
            if layer not in self.layers:
                self.layers[layer] = self.new_layer(only_keeps=self._mixes)
            self.layers[layer].add(values, rows)

    def result(self) -> TaskScore:
        """That of the mix, or else of the best layer."""
        if self._mixes:
            return score_mix({layer: scorer.kept() for layer, scorer in self.layers.items()}, self.data, self.new_layer)
        by_layer = {}
        best = LayerScore(-np.inf, lambda: None, lambda: None)
        for layer, scorer in self.layers.items():
            result = scorer.result()
            best = max(best, result, key=lambda one: one.score)
            if layer is not None:
                by_layer[layer] = result.score
        errors = best.errors()
        known = errors.tolist() if errors is not None and np.isfinite(errors).all() else None
        return TaskScore(best.score, by_layer, known, best.measure())

    def _join(self, rows: torch.Tensor, features: Features) -> tuple[torch.Tensor, Features]:
        """Put ranges 2r and 2r + 1 side by side as row r. In a long sentence they may come in different batches."""
        if self._waiting is not None:
            rows = torch.cat([self._waiting[0], rows])
            features = {layer: torch.cat([self._waiting[1][layer], values]) for layer, values in features.items()}
        is_paired = torch.isin(rows ^ 1, rows)
        self._waiting = rows[~is_paired], _select(features, ~is_paired)
        order = is_paired.nonzero()[:, 0][rows[is_paired].argsort()]
        joined = {layer: values[order].reshape(-1, 2 * values.shape[1]) for layer, values in features.items()}
        return rows[order][::2] // 2, joined


def _select(features: Features, mask: torch.Tensor) -> Features:
    return {layer: values[mask] for layer, values in features.items()}


def check_mixable(data: TaskData) -> None:
    texts = data.groups.count(1.0)
    if texts < _FEWEST_TEXTS:
        raise RankerValueError(
            f"Weighing the layers takes at least {_FEWEST_TEXTS} different texts, and the sample has {texts}. "
            f"Give more, or rank with {option('layer_aggregator', 'bestlayer')}."
        )


def score_mix(layers: Mapping[int, FeatureRows], data: TaskData, new_scorer: Callable[[], LayerScorer]) -> TaskScore:
    """Each half of the texts is scored with the weights of the other. The result is the mean of the two."""
    kept = next(iter(layers.values()))
    features = torch.stack([layer.features for layer in layers.values()])
    quarters = _quarters(kept, data)
    uniform = torch.full((len(layers),), 1 / len(layers))

    def score(weights: torch.Tensor, half: torch.Tensor) -> LayerScore:
        scorer = new_scorer()
        scorer.add(torch.tensordot(weights, features[:, half].float(), dims=1), kept.rows[half])
        return scorer.result()

    halves = [quarters % 2 == side for side in (0, 1)]
    if not all(data.tensor_targets.of_rows(kept.rows[half]).varies for half in halves):
        whole = score(uniform, quarters >= 0)
        errors = whole.errors()
        by_layer = dict(zip(layers, uniform.tolist(), strict=True))
        return TaskScore(whole.score, {}, None if errors is None else errors.tolist(), whole.measure(), by_layer)
    weights = [
        learn_weights(features[:, ~h], data.tensor_targets.dense(kept.rows[~h]), quarters[~h] < 2) for h in halves
    ]
    learned = [score(mix.float(), half) for mix, half in zip(weights, halves, strict=True)]
    known = [errors for one in learned if (errors := one.errors()) is not None]
    measures = [measure for one in learned if (measure := one.measure()) is not None]
    return TaskScore(
        score=fmean(one.score for one in learned),
        layer_scores={},
        errors=np.mean(known, axis=0).tolist() if len(known) == 2 else None,
        measure=fmean(measures) if measures else None,
        layer_weights=dict(zip(layers, torch.stack(weights).mean(dim=0).tolist(), strict=True)),
        uniform_score=fmean(score(uniform, half).score for half in halves),
    )


def _quarters(kept: FeatureRows, data: TaskData) -> torch.Tensor:
    """Texts are dealt out in the order of their mean target, so that rare labels reach every part."""
    _, groups, sizes = kept.groups.unique(return_inverse=True, return_counts=True)
    values = data.tensor_targets.values[kept.rows].double()
    values = values if values.ndim == 1 else values @ torch.arange(1, values.shape[1] + 1).double()
    means = torch.zeros(len(sizes)).double().index_add_(0, groups, values) / sizes
    return (means.argsort(stable=True).argsort() % 4)[groups]
