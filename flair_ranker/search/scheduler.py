"""Divides one time budget between planning, ranking, trials and training, by the costs measured on this machine."""

import math
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from flair_ranker.encoders.base import Encoder, forward_cost
from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import ModelError, RankerValueError, counted, option
from flair_ranker.execution.local import Backend
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.results.records import Failure
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.search.budget import (
    EVALUATION,
    FEWEST_EXAMPLES,
    FEWEST_STEPS,
    MARGIN,
    PLANNING,
    RANKING,
    Budget,
    Price,
)
from flair_ranker.search.costs import estimate, tokenizer_of
from flair_ranker.search.pool import NoModelError, language_mismatch, look_up_all, reported
from flair_ranker.search.ranking import rank
from flair_ranker.search.shortlist import fine_tune_best
from flair_ranker.search.trials import Allowance
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import recipe
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Pick
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.head_start import EXTRA_LAYERS, PROBED_EXAMPLES
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.options import TrainOptions
from flair_ranker.training.schedule import Limit

_SPARE_EXAMPLES = 1.5  # Times those that the estimated steps can use. Preparing more would only cost time.
_FEWEST_FOR_TRIALS = 200  # Examples. With fewer, a trial's score is mostly noise.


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
        is_plain = training.layers == LayerChoice() and training.flair == FlairOptions()
        self._can_go_on = is_plain and training.trainer.keys() <= {"max_epochs"}

    def run(
        self,
        base: BasePath,
        picks: Sequence[Pick],
        picks_of: Callable[[Ranking], list[Pick]] | None,
        *,
        needs_ranking: bool = False,
    ) -> FineTuneResult:
        """Without `picks_of`, the picks are best first already. A lone model is ranked only on request."""
        needs_ranking |= self._ranking.max_latency_ms is not None
        with tempfile.TemporaryDirectory() as folder:
            while True:  # Until a model loads. `_pool` raises when none is left.
                pool = self._pool({pick.encoder.name: pick.encoder for pick in picks})
                if picks_of is None:
                    best_first = list(picks)
                elif (len(pool) > 1 or needs_ranking) and (ranking := self._rank(pool, Path(folder))):
                    best_first = picks_of(ranking)
                else:
                    best_first = [pick for name in pool for pick in picks if pick.encoder.name == name]
                    if mismatch := language_mismatch(pool, self._language):
                        log.warning(mismatch)
                if (result := self._train(base, best_first)) is not None:
                    return result

    def _pool(self, encoders: dict[str, Encoder]) -> dict[str, Encoder]:
        """The models that are worth ranking, cheapest first. A later call passes over those that have failed."""
        budget, tasks = self._budget, self._tasks
        options = self._ranking.for_backend(Backend(choose_device(self._ranking.device)))
        with budget.fetching():
            candidates, reasons = look_up_all(
                {name: own for name, own in encoders.items() if name not in self._failures}, tasks, options
            )
        self._failures |= reasons
        self._prices = prices = {name: price for name, price in self._prices.items() if name in candidates}
        self._left_out, too_costly = {}, f"Left out: it cannot be trained properly within the {option('time_budget')}."
        for name in sorted(candidates.keys() - prices, key=lambda name: (forward_cost(candidates[name]), name)):
            if prices and [*prices.values()][-1].steps_in(budget.left) < FEWEST_STEPS:
                self._left_out[name] = too_costly
            elif prices and budget.seconds.get("planning", 0) > PLANNING * budget.total:
                self._left_out[name] = f"Left out: the {option('time_budget')} had no time to estimate its cost."
            else:
                try:
                    with budget.fetching():
                        tokenizer = tokenizer_of(candidates[name])
                    with budget.phase("planning"), isolated(tasks.seed, options.device):
                        plan = estimate(candidates[name], tasks, options, tokenizer, self._training)
                    prices[name] = Price(plan, tasks, budget.total)
                except Exception as error:  # Whatever went wrong, another model may still do.
                    self._failures[name] = reported(name, error)
        if not prices:
            raise NoModelError("No model can be used.", self._failures)
        seconds = (1 - RANKING) * budget.left
        kept = [name for name, price in prices.items() if price.trains_properly(seconds)] or [*prices][:1]
        self._left_out |= {name: too_costly for name in prices if name not in kept}
        for name in kept:
            with budget.fetching(), suppress(Exception):  # Loading will report it.
                list(candidates[name].download())
        return {name: encoders[name] for name in kept}

    def _rank(self, pool: dict[str, Encoder], folder: Path) -> Ranking | None:
        """In its share of the time, or in all that training will not need. None if no model got a score."""
        budget, options, prices = self._budget, self._ranking, [self._prices[name] for name in pool]
        kept_back = (1 - RANKING) * budget.left
        seconds = budget.left - min(MARGIN * max(price.training() for price in prices), kept_back)
        strategy, wants_trials = options.strategy, options.strategy is Strategy.TRIAL
        if strategy is Strategy.AUTO and seconds > 1.5 * sum(price.ranking for price in prices):
            strategy = Strategy.FULL  # Otherwise its time limit makes it a race.
            wants_trials = self._training.layers.frozen is None and self._tasks.report.used >= _FEWEST_FOR_TRIALS
        limit = options.time_limit or math.inf
        allowance = partial(self._allowance, kept_back, budget.left - limit, folder) if wants_trials else None
        options = replace(options, strategy=strategy, time_limit=max(min(seconds, limit), 1e-3))
        with budget.phase("ranking"):
            try:
                ranking = rank(pool, self._tasks, options, self._language, allowance)
            except NoModelError as error:
                self._failures |= {name: why for name, why in error.reasons.items() if name not in error.late}
                unmeasured = " No latency was measured." * (options.max_latency_ms is not None)
                if error.late:
                    self._warnings = [f"There was no time to rank, so the cheapest model was trained.{unmeasured}"]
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
                self._weights = {name: folder / f"{n}.pt" for n, name in enumerate(new) if self._can_go_on}
                return Allowance(names, self._budget.deadline - kept_back, self._weights)
        return Allowance(())

    def _train(self, base: BasePath, picks: Sequence[Pick]) -> FineTuneResult | None:
        """None if no pick loads. Another pool may then do."""
        budget = self._budget
        with budget.phase("training and evaluation"):
            while picks := [pick for pick in picks if pick.encoder.name in self._prices.keys() - self._failures]:
                pick, reason = self._choose(picks)
                pick, sizes = self._fit(pick)
                part = TaskSet(data.without_source(splits=data.parts(sizes)) for data in self._tasks)
                try:
                    result = fine_tune_best(base, [pick], part, self._training)
                    break
                except ModelError as error:
                    self._failures[pick.encoder.name] = reported(pick.encoder.name, error.__cause__ or error)
            else:
                return None
        steps, planned = result.steps or 0, self._prices[pick.encoder.name].steps
        if pick.limit is not None and pick.limit.is_probe_alone:
            reason += f" There was no time to fine-tune, so only a head was trained, on frozen layer {result.frozen}."
        elif pick.start is not None:
            reason += f" It went on from its trial for {counted(steps, 'more step')}."
        else:
            reason += f" It was trained for {counted(steps, 'step')}."
            if budget.left < EVALUATION * budget.total and steps < min(FEWEST_STEPS, planned) / 2:
                self._warnings.append(
                    f"The time ran out after {counted(steps, 'step')} of about {planned:,}, so the model is barely "
                    f"trained. Raise {option('time_budget')}."
                )
        cut = [
            f"{sizes[name]:,} of the {count:,} {name} examples"
            for data in self._tasks
            for name, count in data.sizes.items()
            if count > sizes[name]
        ]
        reason += f" There was time for {' and '.join(cut)}." if cut else ""
        for name, why in (self._failures | self._left_out).items() if result.ranking is None else ():
            reason += f" {name}: {why}"
        return replace(result, seconds=budget.seconds, reason=reason, warnings=(*result.warnings, *self._warnings))

    def _choose(self, picks: Sequence[Pick]) -> tuple[Pick, str]:
        """The best pick that there is time for, and why. It goes on from its trial if a fresh run would be short."""
        left, tried = self._budget.left, {name: file for name, file in self._weights.items() if file.exists()}
        prices = {pick.encoder.name: self._prices[pick.encoder.name] for pick in picks}
        fitting = [name for name, price in prices.items() if price.trains_properly(left, from_trial=name in tried)]
        name = fitting[0] if fitting else min(prices, key=lambda name: prices[name].step)
        pick = next(pick for pick in picks if pick.encoder.name == name)
        if (ranking := pick.ranking) is not None:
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
        return replace(pick, start=tried.get(name) if left < prices[name].training() else None), reason

    def _fit(self, pick: Pick) -> tuple[Pick, dict[str, int]]:
        """The pick with its limit, and the most examples of each split."""
        budget, tasks, price = self._budget, self._tasks, self._prices[pick.encoder.name]
        sizes = dict.fromkeys(["dev", "test"], price.most_held_out)
        if (steps := price.steps_in(budget.left, from_trial=pick.start is not None)) >= min(FEWEST_STEPS, price.steps):
            examples = sum(data.sizes["train"] for data in tasks)
            batch = recipe.schedule(examples, self._training.trainer.get("mini_batch_size"), from_probe=True)[0]
            sizes["train"] = max(int(min(_SPARE_EXAMPLES * steps * batch, examples)), PROBED_EXAMPLES)
            cut_to = steps if steps < price.steps else math.inf
            return replace(pick, limit=Limit(deadline=budget.deadline, cut_to=cut_to)), sizes
        texts = (budget.left - price.setup - price.evaluation) / (1.3 * price.text)
        if texts < min(FEWEST_EXAMPLES, tasks.report.used) or pick.options.model.keys() & {*EXTRA_LAYERS, "decoder"}:
            needed = budget.total - budget.left + price.setup + 4 * FEWEST_EXAMPLES * price.text
            raise RankerValueError(
                f"A {option('time_budget')} of {budget.total:g} s is too small to train even a head on "
                f"{pick.encoder.name}. Give at least {math.ceil(max(needed, budget.total) * 1.5)} s, or a smaller "
                "model."
            )
        layer = next((own for own in (pick.layers.frozen, pick.layers.top_layer) if isinstance(own, int)), -1)
        limit = Limit(1, budget.deadline, is_probe_alone=True)
        head = replace(pick, layers=LayerChoice(frozen=layer), limit=limit, start=None)
        return head, sizes | {"train": int(texts / len(tasks))}
