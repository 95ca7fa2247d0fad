"""The stage that scores frozen features on a part of the sample: from the cache where it can, until the time is up."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from flair_ranker.budget import Budget
from flair_ranker.encoders.base import Encoder, download_ahead, forward_cost
from flair_ranker.encoders.failures import explain
from flair_ranker.errors import OutOfTimeError, counted
from flair_ranker.execution.local import Backend
from flair_ranker.log import log
from flair_ranker.scoring.baseline import score_baseline
from flair_ranker.scoring.cached import CachedScores
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.scoring.options import RankOptions
from flair_ranker.scoring.prior import as_causal
from flair_ranker.scoring.progress import Progress
from flair_ranker.scoring.scores import ModelScore, PairedScore, TaskScore, is_at_chance, paired_scores
from flair_ranker.search.halving import Round, Search
from flair_ranker.search.stopping import carried, for_several_looks, survivors
from flair_ranker.tasks.task_data import TaskSet

_MOST_BYTES_HELD = 1_500_000_000


@dataclass(frozen=True, kw_only=True)
class FrozenRound(Round):
    """The scores on one part of the sample. Those of the models that stopped before it are carried forward.

    Attributes:
        fraction: Of the sample.
        details: All that is known of each model in `scores`.
        scored: The models that got this part, best first.
        at_chance: The label types that no model predicts.
    """

    fraction: float
    details: dict[str, ModelScore]
    scored: list[str]
    at_chance: set[str]

    @property
    def own_scores(self) -> dict[str, PairedScore]:
        return {name: self.scores[name] for name in self.scored}

    def task_scores(self, label_type: str) -> list[TaskScore]:
        return [self.details[name].tasks[label_type] for name in self.scored]


class FrozenStage:
    """One on the whole sample is a full ranking. Several on growing fractions, with one scorer, are a race."""

    def __init__(self, scorer: "FrozenScorer", fraction: float, rounds: int = 1) -> None:
        """`rounds` is how many the race has at most."""
        self._scorer = scorer
        self._fraction = fraction
        self._rounds = rounds
        self._earlier: list[FrozenRound] = []

    def select(self, search: Search) -> list[str]:
        self._earlier = [played for played in search.rounds if isinstance(played, FrozenRound)]
        if self._earlier:
            names = _going_on(self._earlier[-1], self._scorer.options.places)
        else:
            names = [name for name in self._scorer.in_order() if name not in search.failures]
        self._scorer.unload_all_but(names)
        return names

    def run(self, names: Sequence[str]) -> FrozenRound:
        scorer = self._scorer
        fraction = self._fraction
        missing = [name for name in names if not scorer.knows(name, fraction)]
        if missing and self._rounds > 1:
            examples = scorer.tasks.examples(fraction)
            log.info(f"Round {len(self._earlier) + 1}: {counted(len(names), 'model')} on {examples:,} examples")
        failures = scorer.score(missing, fraction)
        done = [name for name in names if scorer.knows(name, fraction)]
        if self._earlier and names[0] not in done:  # Only the leader's two scores tell how the rounds compare.
            done = []

        details = {name: for_several_looks(scorer.result(name, fraction), self._rounds) for name in done}
        label_types = [data.label_type for data in scorer.tasks] if details else []
        at_chance = {task for task in label_types if is_at_chance([score.tasks[task] for score in details.values()])}
        if self._earlier and done:
            before = self._earlier[-1].details
            stopped = [name for name in before if name not in done]
            details |= {name: carried(before[name], before[done[0]], details[done[0]]) for name in stopped}
        scores = paired_scores(details, at_chance) if details else {}
        return FrozenRound(
            scores=scores,
            failures=failures,
            unfinished=tuple(name for name in names if name not in done),
            fraction=fraction,
            details=details,
            scored=[name for name in scores if name in done],
            at_chance=at_chance,
        )


def _going_on(last: FrozenRound, places: int) -> list[str]:
    """Those that go on in a race for so many places, best first. None do once it is settled, or the time is up."""
    if last.unfinished:
        return []
    # Scores at chance say nothing yet, however close they are. And a model that never had a rival has won nothing.
    if last.at_chance or len(last.scores) <= places:
        return last.scored
    return survivors(last.own_scores, places)


class FrozenScorer:
    """Scores the candidates of one ranking. It keeps what a model has embedded, so that a race embeds a text once."""

    def __init__(
        self, candidates: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions, backend: Backend, budget: Budget
    ) -> None:
        self.candidates = candidates
        self.tasks = tasks
        self.options = options
        self.budget = budget
        self._backend = backend
        self._cache = CachedScores(tasks, options)
        self._known: dict[tuple[str | None, float], ModelScore] = {}  # By name and fraction. None is the baseline.
        self._scorers: dict[str, ModelScorer] = {}

    def in_order(self) -> list[str]:
        """Under a time limit the cheapest come first, so that it leaves out the fewest."""
        if not self.budget.is_limited:
            return list(self.candidates)
        return sorted(self.candidates, key=lambda name: (forward_cost(self.candidates[name]), name))

    def has_prior(self, name: str) -> bool:
        return self.options.uses_prior and self.candidates[name].is_causal

    def knows(self, name: str | None, fraction: float) -> bool:
        """Whether it has this score, from this call or from the cache."""
        if (name, fraction) not in self._known:
            cached = self._cache.get(self._encoder(name), fraction)
            if cached is not None:
                self._known[name, fraction] = cached
        return (name, fraction) in self._known

    def result(self, name: str, fraction: float) -> ModelScore:
        """A score that it `knows`, with the prior."""
        score = self._known[name, fraction]
        return as_causal(score) if self.has_prior(name) else score

    def baseline(self, fraction: float) -> dict[str, TaskScore]:
        """By label type. Only the probe has one."""
        if not self.options.is_probe or self.options.robustness:
            return {}
        if not self.knows(None, fraction):
            tasks = {d.label_type: score_baseline(d, fraction, self.options.task_scorer(d)) for d in self.tasks}
            score = ModelScore(tasks=tasks, parameters=0, seconds=0.0, precision="float32", truncated=0.0, notes=())
            self._remember(None, fraction, score)
        return self._known[None, fraction].tasks

    def score(self, names: Sequence[str], fraction: float) -> dict[str, str]:
        """Run these models in this order, as far as the budget goes. Gives the reason for each that failed."""
        if not names or self.budget.left < 0:
            return {}
        if self.budget.is_limited:
            self.baseline(fraction)  # There may be no time for it afterwards.
        encoders = [self.candidates[name] for name in names]
        to_download = encoders[1:] if self._backend.is_local else []
        failures = {}
        with closing(Progress(encoders)) as progress, download_ahead(to_download):
            calls = {name: self._call(name, fraction, progress) for name in names}
            for name, outcome in self._backend.run(calls, self.budget):
                progress.advance(name, 1.0)
                if isinstance(outcome, OutOfTimeError):
                    continue
                if isinstance(outcome, Exception):  # Whatever went wrong, it must not cost the others their scores.
                    log.debug("Traceback of the failure:", exc_info=outcome)
                    failures[name] = explain(outcome)
                    progress.say(logging.WARNING, f"{name} failed: {failures[name]}")
                    continue
                score, scorer = outcome
                self._remember(name, fraction, score)
                if scorer is not None:
                    self._scorers[name] = scorer
                    self._unload_the_weakest()
                figures = ", ".join(f"{task.score:.4f}" for task in self.result(name, fraction).tasks.values())
                progress.say(logging.INFO, f"{name}: {figures} ({score.seconds:.1f} s)")
        return failures

    def unload_all_but(self, names: Collection[str]) -> None:
        for name in self._scorers.keys() - set(names):
            self._scorers.pop(name).unload()

    def close(self) -> None:
        self.unload_all_but([])

    def _call(
        self, name: str, fraction: float, progress: Progress
    ) -> Callable[[], tuple[ModelScore, ModelScorer | None]]:
        scorer = self._scorers.pop(name, None)
        if scorer is not None and scorer.fraction >= fraction:
            scorer.unload()
            scorer = None
        scorer = scorer or ModelScorer(self.tasks, self.options)
        on_progress = partial(progress.advance, name) if self._backend.is_local else None
        return partial(ModelScorer.score, scorer, self.candidates[name], fraction, self.budget, on_progress)

    def _unload_the_weakest(self) -> None:
        """They are the least likely to be needed in the next round."""

        def latest_score(name: str) -> float:
            score = self._known[name, self._scorers[name].fraction]
            return sum(task.score for task in score.tasks.values())

        room = _MOST_BYTES_HELD
        for name in sorted(self._scorers, key=latest_score, reverse=True):
            if self._scorers[name].bytes_held > room:
                self._scorers[name].unload()
            room -= self._scorers[name].bytes_held

    def _remember(self, name: str | None, fraction: float, score: ModelScore) -> None:
        self._known[name, fraction] = score
        self._cache.put(self._encoder(name), fraction, score)

    def _encoder(self, name: str | None) -> Encoder | None:
        return None if name is None else self.candidates[name]
