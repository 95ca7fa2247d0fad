"""The search up to a ranking: frozen features in one round or in a race, and then perhaps trials."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from flair_ranker.budget import Budget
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
from flair_ranker.search import race
from flair_ranker.search.conclusion import conclude, with_robustness, with_trials
from flair_ranker.search.frozen import FrozenRound, FrozenScorer, FrozenStage
from flair_ranker.search.halving import Search, Stage
from flair_ranker.search.pool import NoModelError, language_mismatch, look_up
from flair_ranker.search.trials import TrialRound, TrialStage
from flair_ranker.tasks.task_data import TaskSet


def rank(
    encoders: Mapping[str, Encoder], tasks: TaskSet, options: RankOptions, language: Callable[[], str | None]
) -> Ranking:
    """Rank the encoders. `language` gives the corpus's, and is called only if a model's is known.

    Raises:
        NoModelError: No model got a score.
    """
    budget = Budget.from_option("time_limit", options.time_limit)
    check_scorable(tasks, options)
    with open_backend(options.backend, options.device) as backend:
        search = Search(encoders, backend)
        look_up(search, tasks, options)
        return rank_all(search, tasks, options, language, budget)


def rank_all(
    search: Search, tasks: TaskSet, options: RankOptions, language: Callable[[], str | None], budget: Budget
) -> Ranking:
    """Rank every usable candidate of a search, with the stages that the strategy names."""
    options = options.for_backend(search.backend, budget)
    names = search.standings()
    trials = TrialStage(search, tasks, options, budget) if options.strategy.has_trials else None
    return rank_pool(search, names, tasks, options, budget, trials, language_mismatch(names, language), {})


def check_scorable(tasks: TaskSet, options: RankOptions) -> None:
    """Raises if these options cannot score these tasks."""
    for data in tasks:
        options.task_scorer(data)
    if len(tasks) > 1 and options.aggregator is LayerAggregator.MIX:
        raise RankerValueError(
            f"{option('layer_aggregator', 'scalarmix')} weighs the layers for one task. Rank each task alone."
        )


def rank_pool(
    search: Search,
    names: Sequence[str],
    tasks: TaskSet,
    options: RankOptions,
    budget: Budget,
    trials: TrialStage | None,
    mismatch: str | None,
    left_out: Mapping[str, str],
) -> Ranking:
    """Run the stages of a ranking, and conclude.

    Args:
        search: One that has run no stage yet.
        names: Those of its candidates that are to be ranked.
        tasks: The data.
        options: For the search's backend.
        budget: For all the stages.
        trials: The last stage, if any.
        mismatch: A warning that the models are for another language.
        left_out: For each other candidate, why a time budget left it out.
    """
    pool = {name: search.encoders[name] for name in names}
    log.info(f"Scoring with {options.method}, in {options.precision} on {options.device}")
    if mismatch:
        log.warning(mismatch)
    sample = race.fair_sample(tasks, options.estimator, [encoder.width for encoder in pool.values()]).without_source()
    with closing(FrozenScorer(pool, sample, replace(options, robustness=False), search.backend, budget)) as scorer:
        fractions, not_raced = race.rounds_for(scorer, options)
        planned = fractions or [1.0]
        stages: list[Stage] = [FrozenStage(scorer, fraction, len(planned)) for fraction in planned]
        search.run(stages if trials is None else [*stages, trials])
        if fractions and not search.latest_scores():  # The time is up, but the cache may have final scores.
            fractions = []
            search.rounds.clear()
            search.run([FrozenStage(scorer, 1.0)])
    rounds = [played for played in search.rounds if isinstance(played, FrozenRound)]
    tried = next((played for played in search.rounds if isinstance(played, TrialRound)), None)

    unscored = rounds[0].unfinished if rounds else ()
    late = f"Not scored within the {budget.name} of {budget.total:.4g} s."
    causes = dict.fromkeys(unscored, late) | search.failures
    reasons = {name: causes[name] for name in search.encoders if name in causes}
    reasons |= {name: cause for name, cause in left_out.items() if name not in reasons}
    if not rounds or not rounds[0].scores:
        raise NoModelError("No model could be ranked.", reasons, unscored)

    remedy = None  # The first thing to try if no model beats chance.
    if mismatch:
        remedy = "Try models for the corpus's language."
    elif left_out:
        remedy = f"Raise {option('time_budget')}, which left models out."
    strategy = Strategy(races=bool(fractions), has_trials=tried is not None or options.strategy.has_trials)
    failures = tuple(Failure(model=name, reason=reason) for name, reason in reasons.items())
    ranking = conclude(scorer, rounds, strategy, failures, remedy)
    ranking = replace(ranking, warnings=tuple(filter(None, [mismatch, *ranking.warnings, not_raced])))
    if tried is not None:
        ranking = with_trials(ranking, tried, tasks[0].metric)
    if options.robustness:
        ranking = _test_robustness(ranking, search, scorer, rounds)
    if options.cache is not None:
        options.cache.prune()
    return ranking


def _test_robustness(ranking: Ranking, search: Search, scorer: FrozenScorer, rounds: list[FrozenRound]) -> Ranking:
    """Those that left a race early are out whatever the spelling."""
    log.info("Testing the probe on lower-cased text, and with typos")
    last = [played for played in rounds if played.scores][-1]
    options = replace(scorer.options, estimator=Probe(), aggregator=LayerAggregator.MEAN, robustness=True)
    texts = min(data.groups.count(1.0) for data in scorer.tasks)
    with closing(FrozenScorer(scorer.candidates, scorer.tasks, options, search.backend, scorer.budget)) as tester:
        tested = FrozenStage(tester, min(ROBUSTNESS_TEXTS / texts, 1.0)).run(last.scored)
    return with_robustness(ranking, tested, tester)
