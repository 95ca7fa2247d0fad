"""From names to a ranking: look the models up, play the rounds, and conclude."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from flair_ranker.backends import open_backend
from flair_ranker.errors import ModelError, RankerError, RankerValueError
from flair_ranker.estimators import Probe
from flair_ranker.extraction.candidates import Candidate, resolve
from flair_ranker.extraction.checkpoints import LoadOptions, explain
from flair_ranker.extraction.frozen import Frozen
from flair_ranker.extraction.layers import LayerAggregator
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.ranking import Failure, Ranking
from flair_ranker.reporting.tables import printable
from flair_ranker.search.fairness import fair_sample, unfairness
from flair_ranker.search.race import fractions, race
from flair_ranker.search.robustness import ROBUSTNESS_TEXTS
from flair_ranker.search.rounds import Round, Rounds
from flair_ranker.search.settings import Plan, Settings, Strategy
from flair_ranker.search.verdict import conclude, with_robustness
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
        settings = replace(settings, device=backend.device, precision=backend.precision(plan.precision, deadline))
        log.info(f"Scoring with {settings.method}, in {settings.precision} on {settings.device}")
        candidates, reasons = _look_up(models, workload, plan, options)
        workload = fair_sample(workload, settings.estimator, [candidate.width for candidate in candidates.values()])
        rounds = Rounds(candidates, workload.detached(), settings, backend=backend, cache=plan.cache, deadline=deadline)
        strategy, played, warnings = _play(rounds, settings, plan)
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
    ranking = replace(ranking, warnings=(*ranking.warnings, *warnings))
    return ranking if spelling is None else with_robustness(ranking, *spelling)


def _play(rounds: Rounds, settings: Settings, plan: Plan) -> tuple[Strategy, list[Round], list[str]]:
    """The strategy that was used, its rounds, and a warning if it is not the one that was asked for."""
    is_asked_for, warnings = plan.strategy is Strategy.RACE, []
    if is_asked_for or (plan.strategy is Strategy.AUTO and plan.time_limit and not rounds.is_finished()):
        widths = [candidate.width for candidate in rounds.candidates.values()]
        faults = {
            f: unfairness(rounds.workload, f, settings.estimator, widths) for f in fractions(rounds.workload)[:-1]
        }
        fair = [fraction for fraction, fault in faults.items() if fault is None]
        if fair or (is_asked_for and not faults):
            return Strategy.RACE, race(rounds, [*fair, 1.0]), []
        if is_asked_for:
            warnings.append(f"The models were not raced: {faults[0.5]}. The default estimator can race them.")
    names = rounds.cheapest_first() if plan.time_limit else list(rounds.candidates)
    return Strategy.FULL, [rounds.play(names, 1.0)], warnings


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
