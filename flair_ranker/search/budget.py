"""Divides one time budget between planning, ranking, trials and training, by the costs measured on this machine."""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from numbers import Real
from typing import Any

from flair_ranker.encoders.base import Encoder, forward_cost
from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import RankerError, RankerValueError, listing, option
from flair_ranker.execution.local import Backend
from flair_ranker.isolation import isolated
from flair_ranker.log import printable
from flair_ranker.results.plan import PlannedModel
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.results.records import Failure
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.search.costs import estimate, tokenizer_of
from flair_ranker.search.pool import look_up_all
from flair_ranker.search.ranking import rank
from flair_ranker.search.shortlist import fine_tune_best
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Pick
from flair_ranker.training.head_start import PROBED_EXAMPLES
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.options import TrainOptions
from flair_ranker.training.schedule import Limit
from flair_ranker.training.trial import STEPS

_PLANNING, _RANKING, _EVALUATION = 0.1, 0.25, 0.15  # The most of the budget that each may take.
_PROPERLY = 0.6  # Of the recipe's steps. A smaller model that gets them beats a larger one that is cut short.
_FEWEST_STEPS, _FEWEST_EXAMPLES = 40, 50
_SETUP_SECONDS = 1.5  # To load and to save, beside the time that follows the size.


class Budget:
    """A clock that runs from the start of the call, and stands still for downloads."""

    def __init__(self, seconds: Any, spent: float = 0.0) -> None:
        """`spent` went on reading the corpus."""
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
            raise RankerValueError(f"{option('time_budget')} must be a number of seconds above 0; got {seconds!r}.")
        self.total, self.deadline = float(seconds), time.time() + float(seconds) - spent
        self.seconds = {"reading": spent} if spent else {}
        self._left_out: dict[str, str] = {}
        self._costs: dict[str, PlannedModel] = {}
        self._warnings: list[str] = []
        self._parts: list[str] = []  # The splits that were cut short.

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

    def pool(self, encoders: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions) -> dict[str, Encoder]:
        """The models that are worth ranking, cheapest first."""
        options = options.for_backend(Backend(choose_device(options.device)))
        with self.phase("downloads"):
            candidates, reasons = look_up_all(encoders, tasks, options)
        if not candidates:
            raise RankerError(
                "\n".join(["No model can be used.", *(printable(f"  {n}: {why}") for n, why in reasons.items())])
            )
        names = sorted(candidates, key=lambda name: forward_cost(candidates[name]))
        for name in names:
            is_late = self.seconds.get("planning", 0) > _PLANNING * self.total
            if self._costs and (
                is_late or not self._steps(max(self._costs, key=names.index), tasks, self.left) >= _FEWEST_STEPS
            ):
                break  # The rest cost more still.
            with self.phase("downloads"):
                tokenizer = tokenizer_of(candidates[name])
            with self.phase("planning"), isolated(tasks.seed, options.device):
                self._costs[name] = estimate(candidates[name], tasks, options, tokenizer)
        kept = [
            name for name in self._costs if self._trains_properly(name, tasks, (1 - _RANKING) * self.left)
        ] or names[:1]
        with self.phase("downloads"):
            for name in kept:
                with suppress(Exception):  # Loading will report it.
                    list(candidates[name].download())
        late = f"Left out: it cannot be trained properly within the {option('time_budget')}."
        self._left_out = reasons | {name: late for name in names if name not in kept}
        return {name: encoders[name] for name in kept}

    def rank(
        self, pool: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions, language: Callable[[], str | None]
    ) -> Ranking | None:
        """None if the time ran out before any score."""
        with self.phase("ranking"):
            try:
                ranking = rank(pool, tasks, self._rank_options([*pool], tasks, options), language)
            except RankerError as error:
                if option("time_limit") not in str(error):
                    raise
                unmeasured = " No latency was measured." * (options.max_latency_ms is not None)
                self._warnings.append(f"There was no time to rank, so the cheapest model was trained.{unmeasured}")
                return None
        left_out = (Failure(model=name, reason=reason) for name, reason in self._left_out.items())
        return replace(ranking, failures=(*ranking.failures, *left_out))

    def train(self, base: BasePath, picks: Sequence[Pick], tasks: TaskSet, options: TrainOptions) -> FineTuneResult:
        with self.phase("training and evaluation"):
            pick, tasks, reason = self._fit(picks, tasks)
            result = fine_tune_best(base, [pick], tasks, options)
        reason += "" if result.head_only else f" It was trained for {result.steps:,} steps."
        reason += f" There was time for {' and '.join(self._parts)}." if self._parts else ""
        reason += f" Not ranked: {listing(self._left_out)}." if self._left_out and result.ranking is None else ""
        return replace(result, seconds=self.seconds, reason=reason, warnings=(*result.warnings, *self._warnings))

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

    def _fit(self, picks: Sequence[Pick], tasks: TaskSet) -> tuple[Pick, TaskSet, str]:
        """The best pick that there is time for, with its limit; the data that there is time for; and the reason."""
        picks = [pick for pick in picks if pick.encoder.name in self._costs]
        cheapest = min(picks, key=lambda pick: self._costs[pick.encoder.name].step_seconds or 0)
        pick = next((pick for pick in picks if self._trains_properly(pick.encoder.name, tasks, self.left)), cheapest)
        name, ranking = pick.encoder.name, pick.ranking
        cost = self._costs[name]
        if ranking is None:
            reason = f"{name} was the only model that was given, or that there was time for."
        else:
            place = [entry.model for entry in ranking].index(name) + 1
            evidence = "frozen features and trials" if ranking.trial_metric else "frozen features"
            reason = f"{name} came {'first' if place == 1 else f'in place {place}'} of {len(ranking)} on {evidence}"
            reason += "." if place == 1 else ", and was the best that could still be trained in time."
        most = max(int(_EVALUATION * self.total / (cost.text_seconds or 1e-9) / 2 / len(tasks)), _FEWEST_EXAMPLES)
        sizes = {"dev": most, "test": most}
        if self._steps(name, tasks, self.left) >= min(_FEWEST_STEPS, cost.steps or 0):
            return replace(pick, limit=Limit(deadline=self.deadline)), self._cut(tasks, sizes), reason
        texts = (self.left - self._setup(name)) / (1.3 * (cost.text_seconds or 0)) - self._held_out(tasks, most)
        if texts < min(_FEWEST_EXAMPLES, tasks.report.used) or pick.options.model.keys() & {
            "use_crf",
            "use_rnn",
            "decoder",
            "reproject_embeddings",
        }:
            needed = self.total - self.left + self._setup(name) + 4 * _FEWEST_EXAMPLES * (cost.text_seconds or 0)
            raise RankerValueError(
                f"A {option('time_budget')} of {self.total:g} s is too small to train even a head on {name}. "
                f"Give at least {math.ceil(max(needed, self.total) * 1.5)} s, or a smaller model."
            )
        pick = replace(pick, layers=LayerChoice(frozen=-1), limit=Limit(1, self.deadline, is_probe_alone=True))
        reason += " There was no time to fine-tune, so only a head was trained, on frozen features."
        return pick, self._cut(tasks, sizes | {"train": min(int(texts / len(tasks)), PROBED_EXAMPLES)}), reason

    def _cut(self, tasks: TaskSet, most: Mapping[str, int]) -> TaskSet:
        """A seeded part of each split that is too large."""
        parts = []
        for data in tasks:
            splits = dict(data.splits)
            for name in [name for name in splits if len(splits[name]) > most.get(name, math.inf)]:
                self._parts.append(f"{most[name]:,} of the {len(splits[name]):,} {name} examples")
                splits[name] = random.Random(data.seed).sample(splits[name], most[name])
            parts.append(data.without_source(splits=splits))
        return TaskSet(parts)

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
