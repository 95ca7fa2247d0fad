"""The last stage: a whole fine-tuning. This is the one for a single model on this machine."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from flair.distributed_utils import is_main_process

from flair_ranker.budget import Budget
from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import ModelError
from flair_ranker.isolation import isolated
from flair_ranker.results.public import FineTuneResult
from flair_ranker.scoring.scores import PairedScore
from flair_ranker.search.costs import Costs
from flair_ranker.search.halving import Round, Search
from flair_ranker.search.pool import NoModelError, reported
from flair_ranker.search.run_limits import RunLimits
from flair_ranker.search.trials import TrialRound
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import run
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Candidate
from flair_ranker.training.checkpoints import notes_in
from flair_ranker.training.evaluation import is_lower_better
from flair_ranker.training.options import TrainOptions


@dataclass(eq=False, repr=False)
class FineTuningStage:
    """Trains the best candidate in the base path. Under a time budget, that is the best one that fits.

    Attributes:
        candidates: By name, best first.
        costs: Only under a time budget.
        finalists: Those that entered, as they were trained.
        tasks: All the data.
        part: That of it which there was time for.
        training: That of `part` which the finalists were given.
    """

    search: Search
    base: BasePath
    candidates: dict[str, Candidate]
    tasks: TaskSet
    options: TrainOptions
    costs: Costs | None

    def __post_init__(self) -> None:
        self.finalists: dict[str, Candidate] = {}
        self.part = self.training = self.tasks
        self._budget = Budget() if self.costs is None else self.costs.budget
        self._result: FineTuneResult | None = None

    def select(self, search: Search) -> list[str]:
        if self.costs is None:
            best = list(self.candidates)[: self.options.top_k]
            return [name for name in best if name not in search.failures]
        scored = [name for name in search.standings() if self.candidates[name].was_scored]
        return self.costs.finalists(scored, self.options.top_k, self._trial_weights(), self._trained())

    def run(self, names: Sequence[str]) -> Round:
        (name,) = names
        with isolated(self.tasks.seed, choose_device(self.options.device)):
            try:
                self._prepare(name)
                self.part = self.training = self._enter(names)
                with self._budget.phase("training and evaluation"):
                    log_file = self.base.start_log()
                    result = run.fine_tune(
                        self.base.work, self.finalists[name], self.part, self.options.trainer, log_file
                    )
                    self._result = self.base.publish(result) if is_main_process() else result
            except ModelError as error:
                if self.costs is None:  # Only a time budget puts another model in its place.
                    raise
                return Round(scores={}, failures={name: reported(name, error.__cause__ or error)})
        return Round(scores=dev_scores({name: result.dev_score}, self.tasks, self.options))

    def result(self) -> FineTuneResult:
        """Of the winner, whose files are now in the base path."""
        if self._result is None:
            raise NoModelError("No model can be used.", self.search.failures)
        return self._result

    def _trained(self) -> Collection[str]:
        """The finalists that are finished."""
        return ()

    def _trial_weights(self) -> dict[str, Path]:
        trials = [played for played in self.search.rounds if isinstance(played, TrialRound)]
        return trials[0].weights if trials else {}

    def _notes(self, name: str) -> Mapping[str, Any]:
        """Those that an earlier run of this finalist has left."""
        return notes_in(self.base.work)

    def _prepare(self, name: str) -> None:
        """Under a time budget, the layer analysis comes before the time is divided. It loads the model."""
        if self.costs is not None:
            limits = RunLimits(self.costs, self.tasks, self.options, self.search.warnings)
            self.candidates[name] = limits.with_layers(self.candidates[name])

    def _enter(self, names: Sequence[str], *, is_tested_later: bool = False) -> TaskSet:
        """Add these to the finalists, each with its limit. Gives the part of the data that there is time for."""
        entrants = [self.candidates[name] for name in names]
        part = self.tasks
        if self.costs is not None:
            limits = RunLimits(self.costs, self.tasks, self.options, self.search.warnings)
            entrants = [self._from_its_trial(entrant, self.costs) for entrant in entrants]
            notes = [self._notes(name) for name in names]
            with self._budget.phase("training and evaluation"):
                at_once = self.search.backend.at_once(len(names))
                entrants, part = limits.limited(entrants, notes, at_once=at_once, is_tested_later=is_tested_later)
        self.finalists |= dict(zip(names, entrants, strict=True))
        return part

    def _from_its_trial(self, candidate: Candidate, costs: Costs) -> Candidate:
        """It goes on from the weights of its trial if a fresh run would be cut short."""
        cost = costs[candidate.name]
        if cost.steps and costs.budget.left < cost.training():
            return replace(candidate, start=self._trial_weights().get(candidate.name))
        return candidate


def dev_scores(scores: Mapping[str, float | None], tasks: TaskSet, options: TrainOptions) -> dict[str, PairedScore]:
    """As a round has them: best first, and more is better. A tie keeps the order that they were given in."""
    sign = -1 if is_lower_better(tasks, options.trainer) else 1
    signed = {name: -math.inf if score is None else sign * score for name, score in scores.items()}
    return {name: PairedScore(signed[name], None) for name in sorted(signed, key=lambda name: -signed[name])}
