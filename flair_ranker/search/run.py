"""From names to a ranking: look the models up, play the rounds, and conclude."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from flair_ranker.backends import open_backend
from flair_ranker.errors import ModelError, RankerError, RankerValueError
from flair_ranker.estimators import LogME, Probe
from flair_ranker.extraction.candidates import Candidate, resolve
from flair_ranker.extraction.checkpoints import LoadOptions, explain
from flair_ranker.extraction.frozen import Frozen
from flair_ranker.extraction.layers import LayerAggregator
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.ranking import Failure, Ranking
from flair_ranker.reporting.tables import printable
from flair_ranker.search.race import fractions, race
from flair_ranker.search.robustness import ROBUSTNESS_TEXTS
from flair_ranker.search.rounds import Round, Rounds
from flair_ranker.search.settings import Plan, Settings, Strategy
from flair_ranker.search.verdict import conclude, with_robustness
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload


def rank_all(
    models: Mapping[str, str | Frozen], workload: Workload, settings: Settings, plan: Plan, options: LoadOptions
) -> Ranking:
    deadline = time.time() + (plan.time_limit or math.inf)
    for problem in workload.problems:
        settings.head(problem)  # An estimator that cannot score a task says so now.
    if len(workload.problems) > 1 and settings.aggregator is LayerAggregator.MIX:
        raise RankerValueError("layer_aggregator='scalarmix' weighs the layers for one task. Rank each task alone.")
    with open_backend(plan.backend, plan.device) as backend:
        settings = replace(settings, device=backend.device, precision=backend.precision(plan.precision))
        log.info(f"Scoring with {settings.method}, in {settings.precision} on {settings.device}")
        candidates, reasons = _look_up(models, workload, plan, options)
        if isinstance(settings.estimator, LogME) and candidates:
            widest = max(candidate.width for candidate in candidates.values())
            workload = Workload([_fair_for_logme(problem, widest) for problem in workload.problems])
        strategy = plan.strategy
        if strategy is Strategy.AUTO:
            strategy = Strategy.RACE if plan.time_limit and len(fractions(workload)) > 1 else Strategy.FULL
        rounds = Rounds(candidates, workload.detached(), settings, backend=backend, cache=plan.cache, deadline=deadline)
        played = race(rounds) if strategy is Strategy.RACE else [rounds.play(list(candidates), 1.0)]
        spelling = None
        if plan.robustness:
            probe = replace(settings, estimator=Probe(), aggregator=LayerAggregator.MEAN, robustness=True)
            spelling = _test_spelling(rounds.again(probe), played)
    if plan.cache is not None:
        plan.cache.prune()

    reasons |= rounds.failures
    reasons |= dict.fromkeys(played[0].unfinished, f"Not scored within the time_limit of {plan.time_limit or 0:g} s.")
    failures = tuple(Failure(model=name, reason=reasons[name]) for name in models if name in reasons)
    if not played[0].scored:
        causes = [printable(f"  {failure.model}: {failure.reason}") for failure in failures]
        raise RankerError("\n".join(["No model could be ranked.", *causes]))
    ranking = conclude(rounds, played, settings, strategy, failures)
    return ranking if spelling is None else with_robustness(ranking, *spelling)


def _test_spelling(tests: Rounds, played: Sequence[Round]) -> tuple[Round, Rounds]:
    """Those that left a race early are out whatever the spelling."""
    log.info("Testing the probe on lower-cased text, and with typos")
    finalists = list(next((one.scored for one in reversed(played) if one.scored), {}))
    texts = min(problem.units.count(1.0) for problem in tests.workload.problems)
    return tests.play(finalists, min(ROBUSTNESS_TEXTS / texts, 1.0)), tests


def _look_up(
    models: Mapping[str, str | Frozen], workload: Workload, plan: Plan, options: LoadOptions
) -> tuple[dict[str, Candidate], dict[str, str]]:
    """The candidates, and the reason for each model that is none."""
    candidates, reasons = {}, {}
    with isolated(workload.seed):
        for name, model in models.items():
            try:
                candidates[name] = _within_limit(resolve(model, workload, options), plan.max_parameters)
            except Exception as error:
                reasons[name] = explain(error)
                log.warning(printable(f"{name} failed: {reasons[name]}"))
    return candidates, reasons


def _within_limit(candidate: Candidate, max_parameters: int | None) -> Candidate:
    if max_parameters is not None and (parameters := candidate.count_parameters()) > max_parameters:
        raise ModelError(f"Left out: it has {parameters:,} parameters, and max_parameters is {max_parameters:,}.")
    return candidate


def _fair_for_logme(problem: Problem, widest: int) -> Problem:
    """Leave out repeated examples, for all models, if any model is wide enough to fit nearly every row.

    Such a model takes each copy as proof that the labels have no noise, and a few copies can reverse the ranking.
    """
    distinct = problem.without_repeats()
    repeats = len(problem.sample) - len(distinct.sample)
    if not repeats or len(distinct.targets) > 2 * widest * problem.task.ranges_in_a_row:
        return problem
    log.info(f"Leaving out {repeats:,} repeated examples, which would distort LogME on so small a sample")
    return distinct
