"""Hands each task its rows of a batch, and scores them."""

from typing import Any

import numpy as np
import torch

from flair_ranker.data.source import Query
from flair_ranker.extraction.extractor import Batch
from flair_ranker.search.mixing import score_mix
from flair_ranker.search.scored import TaskScore
from flair_ranker.search.scorers import LayerScore, Scorer, Scoring

Features = dict[int | None, torch.Tensor]


class Head:
    """Scores one task for one model, on a sample that may grow."""

    def __init__(self, scoring: Scoring, *, mixes: bool = False) -> None:
        self.problem, self.scoring, self._mixes = scoring.problem, scoring, mixes
        self.scorers: dict[Any, Scorer] = {}  # By layer, or under None for their mean.
        self._waiting: tuple[torch.Tensor, Features] | None = None

    def expect(self, examples: np.ndarray, start: int) -> list[Query]:
        """What to embed for these examples. Their ranges will be the rows of the extraction from `start` on."""
        self._rows, self._start = torch.from_numpy(self.problem.units.rows_of(examples)), start
        self._stop = start + len(self._rows) * self.problem.task.ranges_in_a_row
        return [self.problem.task.query(self.problem.sample[example]) for example in examples]

    def add(self, batch: Batch) -> None:
        rows, features = batch.rows, batch.features
        if not (mine := (rows >= self._start) & (rows < self._stop)).all():
            rows, features = rows[mine], _select(features, mine)
        rows = rows - self._start
        if self.problem.task.ranges_in_a_row == 2:
            rows, features = self._join(rows, features)
        if len(rows):
            self.add_rows(features, self._rows[rows])

    def add_rows(self, features: Features, rows: torch.Tensor) -> None:
        """`rows` are numbered through the whole sample."""
        for layer, values in features.items():
            if layer not in self.scorers:
                self.scorers[layer] = Scorer(self.scoring, only_keeps=self._mixes)
            self.scorers[layer].add(values, rows)

    def result(self) -> TaskScore:
        """That of the mix, or else of the best layer."""
        if self._mixes:
            return score_mix({layer: scorer.kept() for layer, scorer in self.scorers.items()}, self.scoring)
        by_layer, best = {}, LayerScore(-np.inf, lambda: None, lambda: None)
        for layer, scorer in self.scorers.items():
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
