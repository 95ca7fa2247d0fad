"""Divides one time budget between planning, ranking, trials and training, by the costs measured on this machine."""

import math
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from flair_ranker.disk import digest
from flair_ranker.encoders.base import Encoder, forward_cost
from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import ModelError, OutOfTimeError, RankerValueError, counted, option
from flair_ranker.execution.local import Backend
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.results.records import Failure
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.search import reasons
from flair_ranker.search.allotment import allot, for_head_alone
from flair_ranker.search.budget import FEWEST_STEPS, PLANNING, RANKING, Budget, Price, short_pauses
from flair_ranker.search.costs import estimate, tokenizer_of
from flair_ranker.search.pool import NoModelError, language_mismatch, look_up_all, reported
from flair_ranker.search.ranking import rank
from flair_ranker.search.shortlist import fine_tune_best
from flair_ranker.search.trials import Allowance
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Pick
from flair_ranker.training.divergence import LateDivergenceError
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.options import TrainOptions
from flair_ranker.training.schedule import MARGIN

_FEWEST_FOR_TRIALS = 200  # Examples. With fewer, a trial's score is mostly noise.
_RANKINGS_IN_AN_ANALYSIS = 2  # At the least.


class Scheduler:
    """One call under a budget."""

    def __init__(
        self,
        budget: Budget,
        tasks: TaskSet,
        ranking: RankOptions,
        training: TrainOptions,
        language: Callable[[], str | None],
    ) -> None:
        self._budget, self._tasks, self._language = budget, tasks, language
        self._ranking, self._training = ranking, training
        self._prices: dict[str, Price] = {}
        self._failures: dict[str, str] = {}
        self._left_out: dict[str, str] = {}  # For lack of time.
        self._warnings: list[str] = []
        self._weights: dict[str, Path] = {}  # Where each trial may have left its model.
        # A trial follows the default recipe, so only a run of that recipe can go on from it.
        self._can_go_on = training.layers == LayerChoice() and training.flair == FlairOptions() and not training.trainer

    def run(
        self,
        base: BasePath,
        picks: Sequence[Pick],
        picks_of: Callable[[Ranking], list[Pick]] | None,
        *,
        needs_ranking: bool = False,
    ) -> FineTuneResult:
        """Without `picks_of`, the picks are best first already. A lone model is ranked only on request."""
        needs_ranking |= self._ranking.max_latency_ms is not None or self._ranking.robustness
        with short_pauses(), tempfile.TemporaryDirectory() as folder:
            while True:  # Until a model loads. `_pool` raises when none is left.
                pool = self._pool({pick.encoder.name: pick.encoder for pick in picks}, is_ranked=picks_of is None)
                if picks_of and (len(pool) > 1 or needs_ranking) and (ranking := self._rank(pool, Path(folder))):
                    best_first = picks_of(ranking)
                else:
                    best_first = list(picks)
                    if picks_of and (mismatch := language_mismatch(pool, self._language)):
                        log.warning(mismatch)
                        self._warnings.append(mismatch)
                if (result := self._train(base, best_first, pool)) is not None:
                    return result

    def _pool(self, encoders: dict[str, Encoder], *, is_ranked: bool) -> dict[str, Encoder]:
        """The models that are worth ranking, or the one to train. A later call passes over those that have failed."""
        budget, options = self._budget, self._ranking.for_backend(Backend(choose_device(self._ranking.device)))
        with budget.fetching():
            candidates, failures = look_up_all(
                {name: own for name, own in encoders.items() if name not in self._failures}, self._tasks, options
            )
        self._failures |= failures
        self._prices = prices = {name: price for name, price in self._prices.items() if name in candidates}
        cheapest_first = sorted(candidates, key=lambda name: (forward_cost(candidates[name]), name))
        kept = self._best_in_time(candidates, options) if is_ranked else []
        if not kept:
            # An embeddings object has no estimate. It is never left out, and must not push out a model that has one.
            for are_named in (True, False):
                kind = {name: candidates[name] for name in cheapest_first if candidates[name].has_layers == are_named}
                kept += self._cheap_enough(kind, options, only_one=is_ranked)
        if not kept:
            raise NoModelError("No model can be used.", self._failures)
        too_costly = f"Left out: it cannot be trained properly within the {option('time_budget')}."
        unpriced = f"Left out: the {option('time_budget')} had no time to estimate its cost."
        self._left_out = {
            name: too_costly if name in prices or self._may_plan() else unpriced
            for name in (takewhile(lambda name: name not in kept, candidates) if is_ranked else cheapest_first)
            if name not in (*kept, *self._failures)
        }
        for name in kept:
            with budget.fetching(), suppress(Exception):  # Loading will report it.
                list(candidates[name].download())
        return {name: encoders[name] for name in kept}

    def _best_in_time(self, best_first: Mapping[str, Encoder], options: RankOptions) -> list[str]:
        """The first model that can be trained properly, if the planning gets that far."""
        for name, encoder in best_first.items():
            if not self._prices or self._may_plan():
                self._price(name, encoder, options)
            if name in self._prices and self._prices[name].trains_properly(self._budget.left):
                return [name]
        return []

    def _cheap_enough(
        self, cheapest_first: Mapping[str, Encoder], options: RankOptions, *, only_one: bool
    ) -> list[str]:
        """Those that can be trained properly after a ranking, or else the cheapest."""
        budget, prices, last = self._budget, self._prices, None
        for name, encoder in cheapest_first.items():
            if last and (only_one or last.steps_in(budget.left) < FEWEST_STEPS):
                break
            if not last or not encoder.has_layers or self._may_plan():
                self._price(name, encoder, options)
            last = prices.get(name, last)
        priced = [name for name in cheapest_first if name in prices]
        return [name for name in priced if prices[name].trains_properly((1 - RANKING) * budget.left)] or priced[:1]

    def _may_plan(self) -> bool:
        return self._budget.seconds.get("planning", 0) <= PLANNING * self._budget.total

    def _price(self, name: str, encoder: Encoder, options: RankOptions) -> None:
        if name in self._prices.keys() | self._failures:
            return
        try:
            with self._budget.fetching():
                tokenizer = tokenizer_of(encoder)
            with self._budget.phase("planning"), isolated(self._tasks.seed, options.device):
                default = estimate(encoder, self._tasks, options, tokenizer)
                plan = (
                    default if self._can_go_on else estimate(encoder, self._tasks, options, tokenizer, self._training)
                )
            self._prices[name] = Price(plan, default, self._tasks, self._budget.total, self._training.trained_on)
        except Exception as error:  # Whatever went wrong, another model may still do.
            self._failures[name] = reported(name, error)

    def _seconds_for_choosing(self, prices: Sequence[Price]) -> float:
        """A share of the time that is left, or all that training will not need."""
        return max(RANKING * self._budget.left, self._budget.left - MARGIN * max(own.training() for own in prices))

    def _rank(self, pool: dict[str, Encoder], folder: Path) -> Ranking | None:
        """None if no model got a score."""
        budget, options, prices = self._budget, self._ranking, [self._prices[name] for name in pool]
        kept_back, seconds = (1 - RANKING) * budget.left, self._seconds_for_choosing(prices)
        strategy, wants_trials = options.strategy, options.strategy is Strategy.TRIAL
        if strategy is Strategy.AUTO and seconds > 1.5 * sum(price.ranking for price in prices):
            strategy = Strategy.FULL  # Otherwise its time limit makes it a race.
            wants_trials = self._training.layers.frozen is None and self._tasks.report.used >= _FEWEST_FOR_TRIALS
        limit = options.time_limit or math.inf
        allowance = partial(self._allowance, kept_back, budget.left - limit, folder) if wants_trials else None
        options = replace(
            options, strategy=strategy, time_limit=max(round(min(seconds, limit), 2), 0.01), is_budgeted=seconds < limit
        )
        more_time = f"Raise {option('time_budget' if options.is_budgeted else 'time_limit')}."
        remedy = f"Raise {option('time_budget')}, which left models out." if self._left_out else None
        with budget.phase("ranking"):
            try:
                ranking = rank(pool, self._tasks, options, self._language, allowance, remedy)
            except NoModelError as error:
                self._failures |= {name: why for name, why in error.reasons.items() if name not in error.late}
                if options.max_latency_ms is not None:
                    unmeasured = f"Left out: there was no time to measure its latency. {more_time}"
                    self._failures |= dict.fromkeys(error.late, unmeasured)
                elif error.late:
                    self._warnings.append(f"There was no time to rank the models. {more_time}")
                return None
        left_out = (Failure(model=name, reason=why) for name, why in (self._failures | self._left_out).items())
        return replace(ranking, failures=(*ranking.failures, *left_out))

    def _allowance(
        self, most: float, least: float, folder: Path, contenders: Sequence[str], cached: Collection[str]
    ) -> Allowance:
        """As many of the best contenders as leave the time to train any of them, within `least` and `most` seconds."""
        for count in range(len(contenders), 1, -1):
            names, new = contenders[:count], [name for name in contenders[:count] if name not in cached]
            needed = max(self._prices[name].training(from_trial=self._can_go_on and name in new) for name in names)
            kept_back = max(min(MARGIN * needed, most), least)
            if not new or MARGIN * sum(self._prices[name].trial for name in new) < self._budget.left - kept_back:
                self._weights = {name: folder / f"{digest(name)}.pt" for name in new if self._can_go_on}
                timed = partial(self._budget.phase, "trials") if new else nullcontext
                return Allowance(names, self._budget.deadline - kept_back, self._weights, timed)
        return Allowance(())

    def _train(self, base: BasePath, picks: Sequence[Pick], pool: Collection[str]) -> FineTuneResult | None:
        """None if no pick of the pool loads. Another pool may then do."""
        while usable := {p.encoder.name: p for p in picks if p.encoder.name in {*pool} - {*self._failures}}:
            chosen = self._choose(usable)
            price = self._prices[chosen.encoder.name]
            try:
                layers, unused = self._analysed(chosen, price)
                with self._budget.phase("training and evaluation"):
                    pick, sizes, result = self._trained(base, replace(chosen, layers=layers), price)
                break
            except ModelError as error:
                self._failures[chosen.encoder.name] = reported(chosen.encoder.name, error.__cause__ or error)
        else:
            return None
        unused += reasons.unused_by_a_head(layers, self._training) if pick.is_probe_alone else ()
        sentences = [
            reasons.why_chosen(pick, picks, self._failures),
            *reasons.how_trained(pick, result, self._tasks, sizes),
            *reasons.passed_over(self._failures | self._left_out, result),
        ]
        warnings = (*result.warnings, *dict.fromkeys(self._warnings), *unused, *self._doubts(pick, price, result))
        return replace(result, seconds=self._budget.seconds, reason=" ".join(sentences), warnings=warnings)

    def _analysed(self, pick: Pick, price: Price) -> tuple[LayerChoice, list[str]]:
        """Its layers by number, and a warning if there was no time to find them."""
        if not pick.layers.needs_analysis or not pick.encoder.has_layers:
            return pick.layers, []
        encoder, tasks = pick.encoder.look_up(needs_words=self._tasks.needs_words), self._tasks
        if pick.layers.analysis is not None:
            return pick.layers.settled(encoder, tasks), []
        if (seconds := self._seconds_for_choosing([price])) > _RANKINGS_IN_AN_ANALYSIS * price.ranking:
            device = choose_device(self._training.device)
            with suppress(OutOfTimeError), self._budget.phase("layer analysis"), isolated(tasks.seed, device):
                return pick.layers.settled(encoder, tasks, self._budget.after(seconds)), []
        frozen = None if pick.layers.frozen is None else pick.layers.for_head_alone(encoder.depth, tasks)
        return LayerChoice(frozen=frozen), [reasons.not_analysed(pick.layers)]

    def _trained(self, base: BasePath, pick: Pick, price: Price) -> tuple[Pick, dict[str, int], FineTuneResult]:
        """With the pick as it was run, and the most examples of each split."""

        def run(pick: Pick, sizes: dict[str, int]) -> tuple[Pick, dict[str, int], FineTuneResult]:
            part = TaskSet(data.without_source(splits=data.parts(sizes)) for data in self._tasks)
            options = self._training.for_head_alone() if pick.is_probe_alone else self._training
            return pick, sizes, fine_tune_best(base, [pick], part, options)

        try:
            return run(*allot(pick, price, self._budget, self._tasks, self._training, base))
        except OutOfTimeError:  # The loaded model is slower than its estimate, and would get too few steps.
            head = for_head_alone(pick, price, self._budget, self._tasks)
        except LateDivergenceError as divergence:
            try:
                head = for_head_alone(pick, price, self._budget, self._tasks)
            except RankerValueError:  # It would blame the budget.
                raise divergence from None
            self._warnings.append(str(divergence))
        return run(*head)

    def _choose(self, picks: Mapping[str, Pick]) -> Pick:
        """The best pick that there is time for. It goes on from its trial if a fresh run would be short."""
        left, tried = self._budget.left, {name: file for name, file in self._weights.items() if file.exists()}
        prices = {name: self._prices[name] for name in picks}
        fitting = [name for name, price in prices.items() if price.trains_properly(left, from_trial=name in tried)]
        cheapest = min(prices, key=lambda name: (not picks[name].encoder.has_layers, prices[name].step))
        name = fitting[0] if fitting and picks[fitting[0]].was_scored else cheapest
        return replace(picks[name], start=tried.get(name) if left < prices[name].training() < math.inf else None)

    def _doubts(self, pick: Pick, price: Price, result: FineTuneResult) -> Iterator[str]:
        steps, is_late = result.steps or 0, self._budget.left < self._budget.total / 2 and not result.interrupted
        is_afresh = pick.start is None and not pick.is_probe_alone
        if is_afresh and is_late and steps < min(FEWEST_STEPS, price.steps or math.inf) / 2:
            planned = f" of about {price.steps:,}" if price.steps else ""
            yield (
                f"The time ran out after {counted(steps, 'step')}{planned}, so the model is barely trained. "
                f"Raise {option('time_budget')}."
            )
