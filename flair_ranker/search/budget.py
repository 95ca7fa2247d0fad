"""Divides one time budget between planning, ranking, trials and training, by the costs measured on this machine."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any

from flair_ranker.encoders.base import Encoder, forward_cost
from flair_ranker.encoders.failures import explain
from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import ModelError, RankerValueError, counted, option
from flair_ranker.execution.local import Backend
from flair_ranker.isolation import isolated
from flair_ranker.log import log, printable
from flair_ranker.results.plan import PlannedModel
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.results.records import Failure
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.search.costs import estimate, tokenizer_of
from flair_ranker.search.pool import NoModelError, look_up_all
from flair_ranker.search.ranking import rank
from flair_ranker.search.shortlist import fine_tune_best
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import recipe
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Pick
from flair_ranker.training.head_start import EXTRA_LAYERS, PROBED_EXAMPLES
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.options import TrainOptions
from flair_ranker.training.schedule import Limit
from flair_ranker.training.trial import STEPS

_PLANNING, _RANKING, _EVALUATION = 0.1, 0.25, 0.15  # The most of the budget that each may take.
_PROPERLY = 0.6  # Of the recipe's steps. A smaller model that gets them beats a larger one that is cut short.
_FEWEST_STEPS, _FEWEST_EXAMPLES = 40, 50
_SPARE_EXAMPLES = 1.5  # Times those that the estimated steps can use. Preparing more would only cost time.
_SETUP_SECONDS = 1.5  # To load and to save, beside the time that follows the size.


class Budget:
    """A clock that runs from the start of the call, and stands still for downloads."""

    def __init__(self, seconds: Any, spent: float = 0.0) -> None:
        """`spent` went on reading the corpus."""
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
            raise RankerValueError(f"{option('time_budget')} must be a number of seconds above 0; got {seconds!r}.")
        self.total, self.deadline = float(seconds), time.time() + float(seconds) - spent
        self.seconds = {"reading": spent} if spent else {}
        self._failures: dict[str, str] = {}
        self._left_out: dict[str, str] = {}  # For lack of time.
        self._costs: dict[str, PlannedModel] = {}
        self._warnings: list[str] = []

    @property
    def left(self) -> float:
        return self.deadline - time.time()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.time()
        try:
            yield
        finally:
            self.seconds[name] = self.seconds.get(name, 0.0) + time.time() - start
            self.deadline += time.time() - start if name == "downloads" else 0

    def pool(
        self, encoders: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions, training: TrainOptions
    ) -> dict[str, Encoder]:
        """The models that are worth ranking, cheapest first. A later call passes over those that have failed."""
        options = options.for_backend(Backend(choose_device(options.device)))
        with self.phase("downloads"):
            candidates, reasons = look_up_all(
                {name: own for name, own in encoders.items() if name not in self._failures}, tasks, options
            )
        self._failures |= reasons
        self._costs = {name: cost for name, cost in self._costs.items() if name in candidates}
        self._left_out = {}
        for name in sorted(candidates.keys() - self._costs, key=lambda name: (forward_cost(candidates[name]), name)):
            if self._costs and self._steps([*self._costs][-1], tasks, self.left) < _FEWEST_STEPS:
                self._left_out[name] = _too_costly()
            elif self._costs and self.seconds.get("planning", 0) > _PLANNING * self.total:
                self._left_out[name] = f"Left out: the {option('time_budget')} had no time to estimate its cost."
            else:
                try:
                    with self.phase("downloads"):
                        tokenizer = tokenizer_of(candidates[name])
                    with self.phase("planning"), isolated(tasks.seed, options.device):
                        self._costs[name] = estimate(candidates[name], tasks, options, tokenizer, training)
                except Exception as error:  # Whatever went wrong, another model may still do.
                    self._fail(name, error)
        if not self._costs:
            raise NoModelError("No model can be used.", self._failures)
        seconds = (1 - _RANKING) * self.left
        kept = [name for name in self._costs if self._trains_properly(name, tasks, seconds)] or [*self._costs][:1]
        self._left_out |= {name: _too_costly() for name in self._costs if name not in kept}
        for name in kept:
            with self.phase("downloads"), suppress(Exception):  # Loading will report it.
                list(candidates[name].download())
        return {name: encoders[name] for name in kept}

    def rank(
        self, pool: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions, language: Callable[[], str | None]
    ) -> Ranking | None:
        """None if no model got a score."""
        with self.phase("ranking"):
            try:
                ranking = rank(pool, tasks, self._rank_options([*pool], tasks, options), language)
            except NoModelError as error:
                self._failures |= {name: why for name, why in error.reasons.items() if name not in error.late}
                unmeasured = " No latency was measured." * (options.max_latency_ms is not None)
                if error.late:
                    self._warnings = [f"There was no time to rank, so the cheapest model was trained.{unmeasured}"]
                return None
        left_out = (Failure(model=name, reason=why) for name, why in (self._failures | self._left_out).items())
        return replace(ranking, failures=(*ranking.failures, *left_out))

    def train(
        self, base: BasePath, picks: Sequence[Pick], tasks: TaskSet, options: TrainOptions
    ) -> FineTuneResult | None:
        """None if no pick loads. Another `pool` may then do."""
        with self.phase("training and evaluation"):
            while picks := [p for p in picks if p.encoder.name in self._costs.keys() - self._failures]:
                pick, sizes, reason = self._fit(picks, tasks, options)
                part = TaskSet(data.without_source(splits=data.parts(sizes)) for data in tasks)
                try:
                    result = fine_tune_best(base, [pick], part, options)
                    break
                except ModelError as error:
                    self._fail(pick.encoder.name, error.__cause__ or error)
            else:
                return None
        cut = [
            f"{sizes[name]:,} of the {count:,} {name} examples"
            for data in tasks
            for name, count in data.report.examples.items()
            if count > sizes.get(name, count)
        ]
        steps = result.steps or 0
        reason += "" if result.head_only else f" It was trained for {counted(steps, 'step')}."
        reason += f" There was time for {' and '.join(cut)}." if cut else ""
        for name, why in (self._failures | self._left_out).items() if result.ranking is None else ():
            reason += f" {name}: {why}"
        planned = self._costs[pick.encoder.name].steps or 0
        is_late = self.left < _EVALUATION * self.total
        if is_late and not result.head_only and steps < min(_FEWEST_STEPS, planned) / 2:
            self._warnings.append(
                f"The time ran out after {counted(steps, 'step')} of about {planned:,}, so the model is barely "
                f"trained. Raise {option('time_budget')}."
            )
        return replace(result, seconds=self.seconds, reason=reason, warnings=(*result.warnings, *self._warnings))

    def _fail(self, name: str, error: BaseException) -> None:
        log.debug("Traceback of the failure:", exc_info=error)
        self._failures[name] = explain(error)
        log.warning(printable(f"{name} failed: {self._failures[name]}"))

    def _rank_options(self, names: Sequence[str], tasks: TaskSet, options: RankOptions) -> RankOptions:
        """Trials if the time left over after the costliest training pays for them all."""
        costs = [self._costs[name] for name in names]
        frozen = sum(own.rank_seconds or 0 for own in costs)
        trials = sum(STEPS * (own.step_seconds or 0) + 2 * (own.rank_seconds or 0) for own in costs)
        spare = self.left - 1.2 * max(own.train_seconds or 0 for own in costs)
        has_trials = (
            options.strategy is Strategy.AUTO
            and spare > 1.2 * (frozen + trials)
            and tasks.report.used >= 4 * _FEWEST_EXAMPLES
        )
        is_ample = options.strategy is Strategy.AUTO and max(spare, _RANKING * self.left) > 1.5 * frozen
        strategy = Strategy.TRIAL if has_trials else Strategy.FULL if is_ample else options.strategy
        limit = min(max(spare, _RANKING * self.left), options.time_limit or math.inf)
        return replace(options, strategy=strategy, time_limit=max(limit, 1e-3))

    def _fit(self, picks: Sequence[Pick], tasks: TaskSet, options: TrainOptions) -> tuple[Pick, dict[str, int], str]:
        """The best pick that there is time for, with its limit; the most examples of each split; and the reason."""
        cheapest = min(picks, key=lambda pick: self._costs[pick.encoder.name].step_seconds or 0)
        pick = next((pick for pick in picks if self._trains_properly(pick.encoder.name, tasks, self.left)), cheapest)
        name, ranking = pick.encoder.name, pick.ranking
        cost = self._costs[name]
        if ranking is not None:
            place = [entry.model for entry in ranking].index(name) + 1
            evidence = "frozen features and trials" if ranking.trial_metric else "frozen features"
            reason = f"{name} came {'first' if place == 1 else f'in place {place}'} of {len(ranking)} on {evidence}"
            reason += "." if place == 1 else ", and was the best that could still be trained in time."
        elif not math.isnan(pick.estimate):
            reason = f"{name} had the best score of the models that could be trained in time."
        elif self._left_out or len(picks) > 1:
            reason = f"{name} was the cheapest model, and there was no time for another."
        else:
            reason = f"{name} was the only model{' that could be used' if self._failures else ''}."
        most = max(int(_EVALUATION * self.total / (cost.text_seconds or 1e-9) / 2 / len(tasks)), _FEWEST_EXAMPLES)
        sizes = {"dev": most, "test": most}
        if (steps := self._steps(name, tasks, self.left)) >= min(_FEWEST_STEPS, cost.steps or 0):
            examples = tasks.report.examples["train"]
            batch = recipe.schedule(examples, options.trainer.get("mini_batch_size"), from_probe=True)[0]
            sizes["train"] = max(int(min(_SPARE_EXAMPLES * steps * batch, examples)), PROBED_EXAMPLES)
            return replace(pick, limit=Limit(deadline=self.deadline)), sizes, reason
        texts = (self.left - self._setup(name)) / (1.3 * (cost.text_seconds or 0)) - self._held_out(tasks, most)
        if texts < min(_FEWEST_EXAMPLES, tasks.report.used) or pick.options.model.keys() & {*EXTRA_LAYERS, "decoder"}:
            needed = self.total - self.left + self._setup(name) + 4 * _FEWEST_EXAMPLES * (cost.text_seconds or 0)
            raise RankerValueError(
                f"A {option('time_budget')} of {self.total:g} s is too small to train even a head on {name}. "
                f"Give at least {math.ceil(max(needed, self.total) * 1.5)} s, or a smaller model."
            )
        layer = next((own for own in (pick.layers.frozen, pick.layers.top_layer) if isinstance(own, int)), -1)
        pick = replace(pick, layers=LayerChoice(frozen=layer), limit=Limit(1, self.deadline, is_probe_alone=True))
        reason += f" There was no time to fine-tune, so only a head was trained, on the frozen layer {layer}."
        return pick, sizes | {"train": min(int(texts / len(tasks)), PROBED_EXAMPLES)}, reason

    def _setup(self, name: str) -> float:
        return _SETUP_SECONDS + self._costs[name].parameters / 1e8

    def _held_out(self, tasks: TaskSet, most: float) -> float:
        return sum(min(data.report.examples.get(split, 0), most) for data in tasks for split in ("dev", "test"))

    def _steps(self, name: str, tasks: TaskSet, seconds: float) -> float:
        """That fit in this time, beside all that a run does once."""
        if (cost := self._costs[name]).step_seconds is None or cost.text_seconds is None:
            return math.inf
        evaluation = min(self._held_out(tasks, math.inf) * cost.text_seconds, _EVALUATION * self.total)
        probe = min(tasks.report.examples["train"], PROBED_EXAMPLES) * cost.text_seconds
        return (seconds - self._setup(name) - evaluation - probe) / cost.step_seconds

    def _trains_properly(self, name: str, tasks: TaskSet, seconds: float) -> bool:
        """On a large corpus, one pass over a part of it will do."""
        return self._steps(name, tasks, seconds) >= _PROPERLY * min(self._costs[name].steps or 0, 2000)


def _too_costly() -> str:
    return f"Left out: it cannot be trained properly within the {option('time_budget')}."
