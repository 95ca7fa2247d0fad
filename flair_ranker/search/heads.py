"""Hands each task its rows of a batch, and combines the tasks' scores."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean, pstdev

import torch

from flair_ranker.estimators import Estimator
from flair_ranker.extraction.extractor import Batch
from flair_ranker.ranking import Entry
from flair_ranker.search.scorers import Scorer, final_score, new_scorer
from flair_ranker.tasks.problem import Problem

Features = dict[int | None, torch.Tensor]


class Head:
    """Scores one task, whose ranges are the rows of the extraction from `start` up to `stop`."""

    def __init__(self, problem: Problem, estimator: Estimator, start: int) -> None:
        self._problem, self._estimator, self._start = problem, estimator, start
        self.stop = start + len(problem.targets) * problem.task.ranges_in_a_row
        self._scorers: dict[int | None, Scorer] = {}
        self._waiting: tuple[torch.Tensor, Features] | None = None

    def add(self, batch: Batch) -> None:
        rows, features = batch.rows, batch.features
        if not (mine := (rows >= self._start) & (rows < self.stop)).all():
            rows, features = rows[mine], _select(features, mine)
        rows = rows - self._start
        if self._problem.task.ranges_in_a_row == 2:
            rows, features = self._join(rows, features)
        for layer, values in features.items() if len(rows) else ():
            if layer not in self._scorers:
                self._scorers[layer] = new_scorer(self._estimator, self._problem)
            self._scorers[layer].add(values, rows)

    def scores(self) -> dict[int | None, float]:
        return {layer: final_score(self._scorers.pop(layer)) for layer in list(self._scorers)}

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


def combine(entries: Sequence[Entry]) -> list[Entry]:
    """Score each entry by the mean of its standard scores over the tasks, so that no task's scale dominates."""
    if not entries or not entries[0].task_scores:
        return list(entries)
    standard = []
    for task in entries[0].task_scores:
        scores = [entry.task_scores[task] for entry in entries]
        centre, spread = fmean(scores), pstdev(scores)
        standard.append([(score - centre) / spread if spread else 0.0 for score in scores])
    return [replace(entry, score=fmean(own)) for entry, own in zip(entries, zip(*standard, strict=True), strict=True)]
