"""Trains the contenders briefly, and orders them on their frozen scores and their trials together."""

import logging
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from flair_ranker.encoders.failures import explain
from flair_ranker.errors import OutOfTimeError
from flair_ranker.inference.metrics import LOWER_IS_BETTER
from flair_ranker.log import log
from flair_ranker.results.public import Ranking
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.scoring.progress import Progress
from flair_ranker.scoring.scores import PairedScore, is_behind
from flair_ranker.search.rounds import Round, Search
from flair_ranker.tasks.groups import BLOCKS
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import recipe, run
from flair_ranker.training.building import Pick
from flair_ranker.training.trial import STEPS, TrialScore, run_trial

_FEWEST, _LEAST_WEIGHT = 3, 0.05
_LUCK = 1.0  # The deviation of a trial's score from run to run, in its standard errors. Measured: 0.83.


@dataclass(frozen=True)
class Allowance:
    """The trials that there is time for."""

    names: Sequence[str]
    deadline: float = math.inf
    weights: Mapping[str, Path] = field(default_factory=dict)  # Where to keep a trial's model, to go on from it.
    timed: Callable[[], AbstractContextManager[None]] = nullcontext


AllowanceFor = Callable[[Sequence[str], Collection[str]], Allowance]  # The contenders, and those with a cached trial.


def contenders(table: Mapping[str, PairedScore], *, has_pairs: bool) -> list[str]:
    """The leading third. On pairs frozen features mislead, so there half the best score will do."""
    best = max(model.score for model in table.values())
    return [
        name
        for place, (name, model) in enumerate(table.items())
        if place < max(len(table) // 3, _FEWEST) or (has_pairs and 2 * model.score > best > 0)
    ]


def with_luck(trials: Sequence[PairedScore]) -> list[PairedScore]:
    """Each gets an error of its own for the luck of its run, which does not cancel between two alike models."""
    errors = np.array([trial.errors for trial in trials])
    luck = np.diag(_LUCK * np.linalg.norm(errors, axis=1))
    return [replace(trial, errors=own) for trial, own in zip(trials, np.hstack([errors, luck]), strict=True)]


def combined(frozen: Mapping[str, PairedScore], trials: Mapping[str, PairedScore]) -> dict[str, PairedScore]:
    """For a model with a trial, the mean of its two standard scores, on the scale of the frozen ones.

    Each kind of evidence weighs as much as the share of its spread among the models that is not sampling error.
    """
    kinds = [[table[name] for name in trials] for table in (frozen, trials)]
    scores = np.array([[model.score for model in kind] for kind in kinds])
    errors = np.array(
        [[np.zeros(BLOCKS) if model.errors is None else model.errors for model in kind] for kind in kinds]
    )
    spread, noise = np.maximum(scores.std(axis=1), 1e-9), errors.var(axis=1).sum(axis=1)
    weights = np.maximum(1 - noise / spread**2, _LEAST_WEIGHT)
    # Where the frozen scores are all but equal, the trials still need room to show their order.
    factors = weights / weights.sum() / spread * max(spread[0], noise[0] ** 0.5, 1e-3)
    totals = scores[0].mean() + factors @ (scores - scores.mean(axis=1, keepdims=True))
    padding = (0, len(trials))  # Frozen scores have no luck.
    table = {
        name: own if own.errors is None else replace(own, errors=np.pad(own.errors, padding))
        for name, own in frozen.items()
    }
    for n, (name, trial) in enumerate(zip(trials, with_luck(kinds[1]), strict=True)):
        table[name] = PairedScore(float(totals[n]), factors @ np.array([np.pad(errors[0, n], padding), trial.errors]))
    return table


def run_trials(
    search: Search, last: Round, tasks: TaskSet, allowance: AllowanceFor | None
) -> dict[str, TrialScore | str]:
    """For each contender its trial, or why it has none. `tasks` are from `trial_tasks`."""
    names, cache = contenders(last.leaderboard, has_pairs=tasks.has_pairs), search.options.cache
    if len(names) < 2:
        return {}
    device, keys, cached = search.options.device, {}, {}
    options = _training_options(search.options)
    settings = {"trial": STEPS, "haste": recipe.MOST_HASTE, "device": device.type, **options}
    for name in names:
        if cache is not None and (weights := (encoder := search.candidates[name]).fingerprint()) is not None:
            keys[name] = run.run_key(Pick(encoder), tasks, settings, weights)
            if (fields := cache.get(keys[name])) is not None:
                cached[name] = TrialScore(**fields)
    allowed = Allowance(names, search.deadline) if allowance is None else allowance(names, cached)
    if not allowed.names and search.options.strategy is not Strategy.TRIAL:
        return {}
    late = f"The {search.options.limit_name} left no time for it."
    trials: dict[str, TrialScore | str] = {name: cached.get(name, late) for name in names}
    calls = {
        name: partial(
            run_trial, search.candidates[name], tasks, device, allowed.deadline, allowed.weights.get(name), options
        )
        for name in allowed.names
        if name not in cached
    }
    if calls:
        log.info(f"Trials of {STEPS} steps for {len(calls)} of the {len(last.scores)} models")
    with allowed.timed(), closing(Progress([search.candidates[name] for name in calls])) as progress:
        for name, outcome in search.backend.run(dict(calls), allowed.deadline):
            progress.advance(name, 1.0)
            if isinstance(outcome, TrialScore):
                trials[name] = outcome
                progress.say(logging.INFO, f"{name}: {outcome.score:.4f} in its trial ({outcome.seconds:.1f} s)")
                if cache is not None and name in keys:
                    about = {"model": name, "task": f"{tasks.report.task} of {tasks.report.label_type}"}
                    cache.put(keys[name], asdict(outcome), about | {"examples": tasks.report.used, "method": "trial"})
            elif not isinstance(outcome, OutOfTimeError):
                log.debug("Traceback of the failure:", exc_info=outcome)
                trials[name] = explain(outcome)
    return trials


def _training_options(options: RankOptions) -> dict[str, Any]:
    """A trial runs as the ranking was told to. Training has no float16 or int8, and takes its usual precision then."""
    told: dict[str, Any] = {}
    if options.precision in ("float32", "bfloat16"):
        told["use_amp"] = options.precision == "bfloat16"
    if options.mini_batch_size is not None:
        told["mini_batch_chunk_size"] = options.mini_batch_size
    return told


def with_trials(ranking: Ranking, last: Round, trials: Mapping[str, TrialScore | str], metric: str) -> Ranking:
    done = {name: trial for name, trial in trials.items() if isinstance(trial, TrialScore)}
    warnings = [
        f"{name} had no trial, and is placed by its frozen score. {why}"
        for name, why in trials.items()
        if name not in done
    ]
    ranking = replace(ranking, strategy=Strategy.TRIAL.value, warnings=(*ranking.warnings, *warnings))
    sign = -1 if metric in LOWER_IS_BETTER else 1
    signed = {name: PairedScore(sign * trial.score, sign * np.array(trial.errors)) for name, trial in done.items()}
    table = combined(last.leaderboard, signed) if len(done) > 1 else last.leaderboard
    entries = [
        replace(
            e,
            score=table[e.model].score,
            interval=table[e.model].interval,
            frozen_score=e.score,
            trial_score=getattr(done.get(e.model), "score", None),
        )
        for e in ranking
    ]
    best, *others = sorted(entries, key=lambda entry: -entry.score)
    if len(done) < 2:
        return replace(ranking, entries=(best, *others))
    tied = [
        entry.model
        for entry in others
        if entry.model in (*trials, *ranking.tied)
        and not is_behind(table[entry.model], table[best.model], [table[name] for name in done])
    ]
    if len(ranking.tied) == len(others) and not any(trial.beats_baseline for trial in done.values()):
        tied = [entry.model for entry in others]  # Neither kind of evidence found anything.
    return replace(ranking, entries=(best, *others), tied=tuple(tied), trial_metric=metric)
