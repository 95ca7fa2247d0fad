"""Scores a set of candidates on one sample: from the cache where it can, and until the time is up."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial

from flair_ranker.encoders.base import Encoder, download_ahead, forward_cost
from flair_ranker.encoders.failures import explain
from flair_ranker.errors import OutOfTimeError
from flair_ranker.execution.local import Backend
from flair_ranker.log import log
from flair_ranker.scoring.baseline import score_baseline
from flair_ranker.scoring.cached import CachedScores
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.scoring.options import RankOptions
from flair_ranker.scoring.prior import as_causal
from flair_ranker.scoring.progress import Progress
from flair_ranker.scoring.scores import ModelScore, PairedScore, TaskScore, is_at_chance, paired_scores
from flair_ranker.tasks.task_data import TaskSet

_MOST_BYTES_HELD = 1_500_000_000


@dataclass(frozen=True)
class Round:
    """Scores that can be compared, because they are from one sample."""

    fraction: float
    scores: dict[str, ModelScore]
    unfinished: tuple[str, ...] = ()  # For lack of time.

    @cached_property
    def at_chance(self) -> set[str]:
        """The label types that no model predicts."""
        return {task for task in next(iter(self.scores.values())).tasks if is_at_chance(self.task_scores(task))}

    @cached_property
    def leaderboard(self) -> dict[str, PairedScore]:
        return paired_scores(self.scores, self.at_chance)

    def task_scores(self, label_type: str) -> list[TaskScore]:
        return [score.tasks[label_type] for score in self.scores.values()]


class Search:
    """The candidates of one ranking, and what is known of them so far."""

    def __init__(
        self, candidates: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions, backend: Backend, deadline: float
    ) -> None:
        self.candidates, self.tasks, self.options = candidates, tasks, options
        self.failures: dict[str, str] = {}
        self.backend, self.deadline, self._cached = backend, deadline, CachedScores(tasks, options)
        self._known: dict[tuple[str | None, float], ModelScore] = {}  # None is the baseline.
        self._scorers: dict[str, ModelScorer] = {}

    def cheapest_first(self) -> list[str]:
        """The order in which a time limit leaves out the fewest."""
        return sorted(self.candidates.keys() - self.failures, key=lambda n: (forward_cost(self.candidates[n]), n))

    def is_finished(self) -> bool:
        """Whether the cache has every model's score on the whole sample."""
        return all(self._recall(name, 1.0) for name in self.candidates)

    def has_prior(self, name: str) -> bool:
        return self.options.uses_prior and self.candidates[name].is_causal

    def run_round(self, names: Sequence[str], fraction: float) -> Round:
        """Models are started in the order of `names`."""
        for name in [name for name, own in self._scorers.items() if name not in names or own.fraction >= fraction]:
            self._scorers.pop(name).unload()
        if time.time() < self.deadline < math.inf:
            self.baseline(fraction)  # There may be no time for it afterwards.
        if missing := [name for name in names if not self._recall(name, fraction)]:
            self._score(missing, fraction)
        scores = {name: self._with_prior(name, fraction) for name in names if (name, fraction) in self._known}
        return Round(fraction, scores, tuple(name for name in names if name not in scores | self.failures))

    def baseline(self, fraction: float) -> dict[str, TaskScore]:
        """By label type. Only the probe has one."""
        if not self.options.is_probe or self.options.robustness:
            return {}
        if not self._recall(None, fraction):
            tasks = {d.label_type: score_baseline(d, fraction, self.options.task_scorer(d)) for d in self.tasks}
            score = ModelScore(tasks=tasks, parameters=0, seconds=0.0, precision="float32", truncated=0.0, notes=())
            self._remember(None, fraction, score)
        return self._known[None, fraction].tasks

    def _score(self, names: list[str], fraction: float) -> None:
        encoders, is_local = [self.candidates[name] for name in names], self.backend.is_local
        with closing(Progress(encoders)) as progress, download_ahead(encoders[1:] if is_local else []):
            calls: dict[str, Callable[[], tuple[ModelScore, ModelScorer | None]]] = {
                encoder.name: partial(
                    ModelScorer.score,
                    self._scorers.pop(encoder.name, ModelScorer(self.tasks, self.options)),
                    encoder,
                    fraction,
                    self.deadline,
                    partial(progress.advance, encoder.name) if is_local else None,
                )
                for encoder in encoders
            }
            for name, outcome in self.backend.run(calls, self.deadline):
                progress.advance(name, 1.0)
                if isinstance(outcome, OutOfTimeError):
                    continue
                if isinstance(outcome, Exception):  # Whatever went wrong, it must not cost the others their scores.
                    log.debug("Traceback of the failure:", exc_info=outcome)
                    self.failures[name] = explain(outcome)
                    progress.say(logging.WARNING, f"{name} failed: {self.failures[name]}")
                    continue
                score, scorer = outcome
                self._remember(name, fraction, score)
                if scorer is not None:
                    self._scorers[name] = scorer
                    self._unload_the_weakest(fraction)
                figures = ", ".join(f"{task.score:.4f}" for task in self._with_prior(name, fraction).tasks.values())
                progress.say(logging.INFO, f"{name}: {figures} ({score.seconds:.1f} s)")

    def close(self) -> None:
        for scorer in self._scorers.values():
            scorer.unload()

    def _unload_the_weakest(self, fraction: float) -> None:
        """They are the least likely to be needed in the next round."""
        scores = {
            name: sum(task.score for task in self._known[name, fraction].tasks.values()) for name in self._scorers
        }
        room = _MOST_BYTES_HELD
        for name in sorted(scores, key=scores.__getitem__, reverse=True):
            if self._scorers[name].bytes_held > room:
                self._scorers[name].unload()
            room -= self._scorers[name].bytes_held

    def _with_prior(self, name: str, fraction: float) -> ModelScore:
        score = self._known[name, fraction]
        return as_causal(score) if self.has_prior(name) else score

    def _recall(self, name: str | None, fraction: float) -> bool:
        if (name, fraction) not in self._known and (score := self._cached.get(self._encoder(name), fraction)):
            self._known[name, fraction] = score
        return (name, fraction) in self._known or name in self.failures

    def _remember(self, name: str | None, fraction: float, score: ModelScore) -> None:
        self._known[name, fraction] = score
        self._cached.put(self._encoder(name), fraction, score)

    def _encoder(self, name: str | None) -> Encoder | None:
        return None if name is None else self.candidates[name]
