"""The stage that trains the contenders briefly, and scores them on their frozen features and their trials together."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flair_ranker.budget import MARGIN, Budget
from flair_ranker.disk import digest
from flair_ranker.encoders.failures import explain
from flair_ranker.errors import OutOfTimeError
from flair_ranker.inference.metrics import LOWER_IS_BETTER
from flair_ranker.log import log
from flair_ranker.scoring.options import RankOptions
from flair_ranker.scoring.progress import Progress
from flair_ranker.scoring.scores import PairedScore
from flair_ranker.search.costs import Costs
from flair_ranker.search.halving import Round, Search
from flair_ranker.tasks.groups import BLOCKS
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import run
from flair_ranker.training.building import Candidate
from flair_ranker.training.trial import STEPS, TrialScore, run_trial, trial_tasks

_FEWEST = 3
_LEAST_WEIGHT = 0.05
_SEED_DEVIATION = 1.0  # Of a trial's score from seed to seed, in its standard errors. Measured: 0.83.


@dataclass(frozen=True, kw_only=True)
class TrialRound(Round):
    """Its `scores` are for every model of the round before. Those without a trial keep their frozen score.

    Attributes:
        trials: Those that were finished.
        missing: For each other contender, why it has none.
        weights: The files of the trained models that were kept.
    """

    trials: dict[str, TrialScore]
    missing: dict[str, str]
    weights: dict[str, Path]


class TrialStage:
    def __init__(
        self,
        search: Search,
        tasks: TaskSet,
        options: RankOptions,
        budget: Budget,
        costs: Costs | None = None,
        folder: Path | None = None,
    ) -> None:
        """With `costs`, only trials that can finish are started. With a `folder`, their weights are kept there."""
        self._search = search
        self._tasks = trial_tasks(tasks)
        self._options = options
        self._budget = budget
        self._costs = costs
        self._folder = folder
        self._keys: dict[str, str | None] = {}
        self._trials: dict[str, TrialScore] = {}

    def select(self, search: Search) -> list[str]:
        names = contenders(search.latest_scores(), has_pairs=self._tasks.has_pairs, places=self._options.places)
        if len(names) < 2:
            return []
        for name in names:
            self._recall(name)
        return names if self._options.strategy.has_trials or self._in_time(names) else []

    def run(self, names: Sequence[str]) -> TrialRound:
        new = [name for name in self._in_time(names) if name not in self._trials]
        errors = self._train(new) if new else {}
        trials = {name: self._trials[name] for name in names if name in self._trials}
        late = f"The {self._budget.name} left no time for it."
        missing = {name: errors.get(name, late) for name in names if name not in trials}
        unfinished = tuple(name for name in missing if name not in errors)

        scores = self._search.latest_scores()
        if len(trials) > 1:
            sign = -1 if self._tasks[0].metric in LOWER_IS_BETTER else 1
            signed = {name: PairedScore(sign * t.score, sign * np.array(t.errors)) for name, t in trials.items()}
            scores = dict(sorted(combined(scores, signed).items(), key=lambda item: -item[1].score))
        files = {name: self._weights_file(name) for name in new}
        weights = {name: file for name, file in files.items() if file is not None and file.exists()}
        return TrialRound(scores=scores, unfinished=unfinished, trials=trials, missing=missing, weights=weights)

    def _in_time(self, names: Sequence[str]) -> Sequence[str]:
        """As many of the best as there is time for. A single trial would compare nothing."""
        if self._costs is None:
            return names
        for count in range(len(names), 1, -1):
            seconds = sum(self._costs[name].trial for name in names[:count] if name not in self._trials)
            if MARGIN * seconds <= max(self._budget.left, 0):
                return names[:count]
        return []

    def _train(self, names: Sequence[str]) -> dict[str, str]:
        """Gives the reason for each trial that failed. Its model is still a candidate."""
        log.info(f"Trials of {STEPS} steps for {len(names)} of the {len(self._search.latest_scores())} models")
        encoders = [self._search.encoders[name] for name in names]
        calls: dict[str, Callable[[], TrialScore]] = {}
        for encoder in encoders:
            weights = self._weights_file(encoder.name)
            arguments = (self._tasks, self._options.device, self._budget, weights, self._trainer_options())
            calls[encoder.name] = partial(run_trial, encoder, *arguments)
        errors = {}
        with self._budget.phase("trials"), closing(Progress(encoders)) as progress:
            for name, outcome in self._search.backend.run(calls, self._budget):
                progress.advance(name, 1.0)
                if isinstance(outcome, TrialScore):
                    self._remember(name, outcome)
                    progress.say(logging.INFO, f"{name}: {outcome.score:.4f} in its trial ({outcome.seconds:.1f} s)")
                elif not isinstance(outcome, OutOfTimeError):
                    log.debug("Traceback of the failure:", exc_info=outcome)
                    errors[name] = explain(outcome)
        return errors

    def _weights_file(self, name: str) -> Path | None:
        return None if self._folder is None else self._folder / f"{digest(name)}.pt"

    def _trainer_options(self) -> dict[str, Any]:
        """A trial runs as the ranking was told to. Training has no float16 or int8, and then keeps its default."""
        told: dict[str, Any] = {}
        if self._options.precision in ("float32", "bfloat16"):
            told["use_amp"] = self._options.precision == "bfloat16"
        if self._options.mini_batch_size is not None:
            told["mini_batch_chunk_size"] = self._options.mini_batch_size
        return told

    def _recall(self, name: str) -> None:
        cache = self._options.cache
        encoder = self._search.encoders[name]
        weights = None if cache is None else encoder.fingerprint()
        if cache is None or weights is None:
            return
        settings = {"trial": STEPS, "device": self._options.device.type, **self._trainer_options()}
        key = self._keys[name] = run.run_key(Candidate(encoder), self._tasks, settings, weights)
        fields = cache.get(key)
        if fields is not None:
            self._trials[name] = TrialScore(**fields)

    def _remember(self, name: str, trial: TrialScore) -> None:
        self._trials[name] = trial
        key = self._keys.get(name)
        if self._options.cache is None or key is None:
            return
        report = self._tasks.report
        task = f"{report.task} of {report.label_type}"
        self._options.cache.put(
            key, asdict(trial), {"model": name, "task": task, "examples": report.used, "method": "trial"}
        )


def contenders(scores: Mapping[str, PairedScore], *, has_pairs: bool, places: int = 1) -> list[str]:
    """The leading third, and more than the `places` to be filled.

    On pairs frozen features mislead, so there half the best score will do.
    """
    best = max((model.score for model in scores.values()), default=0.0)
    leading = max(len(scores) // 3, _FEWEST, places + 1)
    return [
        name
        for place, (name, model) in enumerate(scores.items())
        if place < leading or (has_pairs and 2 * model.score > best > 0)
    ]


def combined(frozen: Mapping[str, PairedScore], trials: Mapping[str, PairedScore]) -> dict[str, PairedScore]:
    """For a model with a trial, the mean of its two standard scores, on the scale of the frozen ones.

    Each kind of evidence weighs as much as the share of its spread among the models that is not sampling error.
    """
    kinds = [[table[name] for name in trials] for table in (frozen, trials)]
    scores = np.array([[model.score for model in kind] for kind in kinds])  # [kinds, models]
    errors = np.array([[_errors_of(model) for model in kind] for kind in kinds])  # [kinds, models, blocks]
    spread = np.maximum(scores.std(axis=1), 1e-9)
    noise = errors.var(axis=1).sum(axis=1)
    weights = np.maximum(1 - noise / spread**2, _LEAST_WEIGHT)
    # Where the frozen scores are all but equal, the trials still need room to show their order.
    scale = max(spread[0], noise[0] ** 0.5, 1e-3)
    factors = weights / weights.sum() / spread * scale
    totals = scores[0].mean() + factors @ (scores - scores.mean(axis=1, keepdims=True))

    # A trial's score also varies with the seed. That error is its own, and does not cancel between two alike models.
    seed_errors = np.diag(_SEED_DEVIATION * np.linalg.norm(errors[1], axis=1))
    padding = (0, len(trials))
    table = dict(frozen)
    for name, model in frozen.items():
        if model.errors is not None:
            table[name] = replace(model, errors=np.pad(model.errors, padding))
    for number, name in enumerate(trials):
        frozen_errors = np.pad(errors[0, number], padding)
        trial_errors = np.concatenate([errors[1, number], seed_errors[number]])
        table[name] = PairedScore(float(totals[number]), factors @ np.array([frozen_errors, trial_errors]))
    return table


def _errors_of(model: PairedScore) -> np.ndarray:
    return np.zeros(BLOCKS) if model.errors is None else model.errors
