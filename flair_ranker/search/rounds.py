"""Scores a set of candidates on one sample: from the cache where it can, and until the time is up."""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial

from flair_ranker.backends import Backend
from flair_ranker.cache.keys import Keys
from flair_ranker.cache.store import Cache
from flair_ranker.extraction.candidates import Candidate
from flair_ranker.extraction.checkpoints import explain
from flair_ranker.extraction.downloads import download_ahead
from flair_ranker.log import log
from flair_ranker.search.baseline import score_baseline
from flair_ranker.search.candidate import score_candidate
from flair_ranker.search.comparison import Standing, is_at_chance, standings
from flair_ranker.search.embedding import Job, OutOfTimeError, Tally
from flair_ranker.search.prior import as_causal
from flair_ranker.search.progress import Progress
from flair_ranker.search.scored import Scored, TaskScore
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.workload import Workload


@dataclass(frozen=True)
class Round:
    """Scores that can be compared, because they are from one sample."""

    fraction: float
    scored: dict[str, Scored]
    unfinished: tuple[str, ...] = ()  # For lack of time.

    @cached_property
    def at_chance(self) -> set[str]:
        """The label types that no model predicts."""
        return {task for task in next(iter(self.scored.values())).tasks if is_at_chance(self.on(task))}

    @cached_property
    def standings(self) -> dict[str, Standing]:
        return standings(self.scored, self.at_chance)

    def on(self, label_type: str) -> list[TaskScore]:
        return [scored.tasks[label_type] for scored in self.scored.values()]


class Rounds:
    def __init__(
        self,
        candidates: Mapping[str, Candidate],
        workload: Workload,
        settings: Settings,
        *,
        backend: Backend,
        cache: Cache | None,
        deadline: float,
    ) -> None:
        self.candidates, self.workload, self.deadline = candidates, workload, deadline
        self.failures: dict[str, str] = {}
        self._settings, self._backend, self._cache, self._keys = settings, backend, cache, Keys(workload, settings)
        self._known: dict[tuple[str | None, float], Scored] = {}  # None is the baseline.
        self._tallies: dict[str, Tally] = {}

    def again(self, settings: Settings) -> "Rounds":
        """The same candidates under other settings, within the same time."""
        return Rounds(
            self.candidates, self.workload, settings, backend=self._backend, cache=self._cache, deadline=self.deadline
        )

    def cheapest_first(self) -> list[str]:
        """The order in which a time limit leaves out the fewest."""
        return sorted(self.candidates.keys() - self.failures, key=lambda name: (self.candidates[name].cost, name))

    def is_finished(self) -> bool:
        """Whether the cache has every model's score on the whole sample."""
        return all(self._recall(name, 1.0) for name in self.candidates)

    def play(self, names: Sequence[str], fraction: float) -> Round:
        """Models are started in the order of `names`."""
        self._tallies = {
            name: tally for name, tally in self._tallies.items() if name in names and tally.fraction < fraction
        }
        if time.time() < self.deadline < math.inf:
            self.baseline(fraction)  # There may be no time for it afterwards.
        if missing := [name for name in names if not self._recall(name, fraction)]:
            self._score(missing, fraction)
        scored = {n: self._with_prior(n, self._known[n, fraction]) for n in names if (n, fraction) in self._known}
        return Round(fraction, scored, tuple(name for name in names if name not in scored | self.failures))

    def baseline(self, fraction: float) -> dict[str, TaskScore]:
        """By label type. Only the probe has one."""
        if not self._settings.is_probe or self._settings.robustness:
            return {}
        if not self._recall(None, fraction):
            tasks = {p.label_type: score_baseline(p, fraction, self._settings.head(p)) for p in self.workload.problems}
            scored = Scored(tasks=tasks, parameters=0, seconds=0.0, precision="float32", truncated=0.0, notes=())
            self._remember(None, fraction, scored)
        return self._known[None, fraction].tasks

    def _score(self, names: list[str], fraction: float) -> None:
        candidates = [self.candidates[name] for name in names]
        later = candidates[1:] if self._backend.is_local else []
        with closing(Progress(candidates)) as progress, download_ahead(later):
            calls: dict[str, Callable[[], tuple[Scored, Tally | None]]] = {}
            for candidate in candidates:
                job = Job(candidate, self.workload, self._settings, fraction, self.deadline)
                if self._backend.is_local:
                    job = replace(job, on_progress=partial(progress.advance, candidate.name))
                calls[candidate.name] = partial(score_candidate, job, self._tallies.pop(candidate.name, None))
            for name, outcome in self._backend.run(calls, self.deadline):
                progress.advance(name, 1.0)
                if isinstance(outcome, OutOfTimeError):
                    continue
                if isinstance(outcome, Exception):  # Whatever went wrong, it must not cost the others their scores.
                    log.debug("Traceback of the failure:", exc_info=outcome)
                    self.failures[name] = explain(outcome)
                    progress.say(logging.WARNING, f"{name} failed: {self.failures[name]}")
                    continue
                scored, tally = outcome
                self._remember(name, fraction, scored)
                if tally is not None:
                    self._tallies[name] = tally
                scores = ", ".join(f"{task.score:.4f}" for task in self._with_prior(name, scored).tasks.values())
                progress.say(logging.INFO, f"{name}: {scores} ({scored.seconds:.1f} s)")

    def _key(self, name: str | None, fraction: float) -> str | None:
        return self._keys.of(None if name is None else self.candidates[name], fraction)

    def is_lowered(self, name: str) -> bool:
        return self._settings.uses_prior and self.candidates[name].is_causal

    def _with_prior(self, name: str, scored: Scored) -> Scored:
        return as_causal(scored) if self.is_lowered(name) else scored

    def _recall(self, name: str | None, fraction: float) -> bool:
        if (name, fraction) not in self._known and self._cache is not None:
            key = self._key(name, fraction)
            if key is not None and (scored := self._cache.get(key)) is not None:
                self._known[name, fraction] = scored
        return (name, fraction) in self._known

    def _remember(self, name: str | None, fraction: float, scored: Scored) -> None:
        self._known[name, fraction] = scored
        if self._cache is not None and (key := self._key(name, fraction)) is not None:
            about = {
                "model": name or "(bag of words)",
                "task": f"{self.workload.report.task} of {self.workload.report.label_type}",
                "examples": self.workload.examples(fraction),
                "method": "robustness" if self._settings.robustness else self._settings.method,
            }
            self._cache.put(key, scored, about)
