"""From encoders to a ranking: look them up, score them in one round or in a race, and conclude."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.layers import LayerAggregator
from flair_ranker.errors import RankerValueError, option
from flair_ranker.estimators import Probe
from flair_ranker.execution.backends import open_backend
from flair_ranker.log import log
from flair_ranker.results.public import Ranking
from flair_ranker.results.records import Failure
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.scoring.robustness import ROBUSTNESS_TEXTS
from flair_ranker.search.conclusion import conclude, with_robustness
from flair_ranker.search.pool import NoModelError, language_mismatch, look_up_all
from flair_ranker.search.race import fair_sample, fractions, race, unfairness
from flair_ranker.search.rounds import Round, Search
from flair_ranker.search.trials import AllowanceFor, run_trials, with_trials
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.trial import trial_tasks


def rank(
    encoders: Mapping[str, Encoder],
    tasks: TaskSet,
    options: RankOptions,
    language: Callable[[], str | None],
    allowance: AllowanceFor | None = None,
    remedy: str | None = None,
) -> Ranking:
    """With a budget's `allowance`, the trials that it pays for are run whatever the strategy.

    `remedy` is the first thing to try if no model beats chance.
    """
    deadline = time.time() + (options.time_limit or math.inf)
    for data in tasks:
        options.task_scorer(data)  # An estimator that cannot score a task says so now.
    if len(tasks) > 1 and options.aggregator is LayerAggregator.MIX:
        raise RankerValueError(
            f"{option('layer_aggregator', 'scalarmix')} weighs the layers for one task. Rank each task alone."
        )
    with open_backend(options.backend, options.device) as backend:
        options = options.for_backend(backend, deadline)
        log.info(f"Scoring with {options.method}, in {options.precision} on {options.device}")
        candidates, reasons = look_up_all(encoders, tasks, options)
        if mismatch := language_mismatch(candidates, language):
            log.warning(mismatch)
        wants_trials = options.strategy is Strategy.TRIAL
        for_trials = trial_tasks(tasks) if wants_trials or allowance else None
        tasks = fair_sample(tasks, options.estimator, [own.width for own in candidates.values()]).without_source()
        search = Search(candidates, tasks, replace(options, robustness=False), backend, deadline)
        with closing(search):
            strategy, rounds, warnings = _run_rounds(search)
        trials = run_trials(search, rounds[0], for_trials, allowance) if for_trials and rounds[0].scores else {}
        if options.robustness:
            probe = replace(options, estimator=Probe(), aggregator=LayerAggregator.MEAN)
            tests = Search(candidates, tasks, probe, backend, deadline)
            with closing(tests):
                tested = _test_robustness(tests, rounds)
    if options.cache is not None:
        options.cache.prune()

    late = f"Not scored within the {options.limit_name} of {options.time_limit or 0:g} s."
    reasons |= search.failures | dict.fromkeys(rounds[0].unfinished, late)
    failures = tuple(Failure(model=name, reason=reasons[name]) for name in encoders if name in reasons)
    if not rounds[0].scores:
        raise NoModelError("No model could be ranked.", {f.model: f.reason for f in failures}, rounds[0].unfinished)
    remedy = "Try models for the corpus's language." if mismatch else remedy
    ranking = conclude(search, rounds, strategy, failures, remedy)
    ranking = replace(ranking, warnings=(*filter(None, [mismatch]), *ranking.warnings, *warnings))
    ranking = with_trials(ranking, rounds[0], trials, tasks[0].metric) if wants_trials or trials else ranking
    return with_robustness(ranking, tested, tests) if options.robustness else ranking


def _run_rounds(search: Search) -> tuple[Strategy, list[Round], list[str]]:
    """The strategy that was used, its rounds, and a warning if it is not the one that was asked for."""
    options, warnings = search.options, []
    is_asked_for = options.strategy is Strategy.RACE
    if is_asked_for or (options.strategy is Strategy.AUTO and options.time_limit and not search.is_finished()):
        widths = [candidate.width for candidate in search.candidates.values()]
        faults = {f: unfairness(search.tasks, f, options.estimator, widths) for f in fractions(search.tasks)[:-1]}
        fair = [fraction for fraction, fault in faults.items() if fault is None]
        if fair or (is_asked_for and not faults):
            return Strategy.RACE, race(search, [*fair, 1.0]), []
        if is_asked_for:
            warnings.append(f"The models were not raced: {faults[0.5]}. The default estimator can race them.")
    names = search.cheapest_first() if options.time_limit else list(search.candidates)
    return Strategy.FULL, [search.run_round(names, 1.0)], warnings


def _test_robustness(tests: Search, rounds: Sequence[Round]) -> Round:
    """Those that left a race early are out whatever the spelling."""
    log.info("Testing the probe on lower-cased text, and with typos")
    survivors = list(next((one.scores for one in reversed(rounds) if one.scores), {}))
    texts = min(data.groups.count(1.0) for data in tests.tasks)
    return tests.run_round(survivors, min(ROBUSTNESS_TEXTS / texts, 1.0))
