"""Turns the rounds' scores into a ranking that says how sure it is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from flair_ranker.errors import listing
from flair_ranker.estimators import KNN
from flair_ranker.extraction.layers import LayerAggregator
from flair_ranker.ranking import Baseline, Entry, Failure, Ranking
from flair_ranker.search import robustness
from flair_ranker.search.comparison import Standing, any_beats, is_behind
from flair_ranker.search.prior import WITH_PRIOR
from flair_ranker.search.rounds import Round, Rounds
from flair_ranker.search.scored import Scored, TaskScore
from flair_ranker.search.scorers import KNN_ROWS, is_built_in
from flair_ranker.search.settings import Settings, Strategy
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload
from flair_ranker.version import versions

_FEWEST_TEXTS = 100
_FEWEST_FOR_A_WINNER = 20  # Below it, the intervals do not hold their level.


def conclude(
    rounds: Rounds, played: Sequence[Round], settings: Settings, strategy: Strategy, failures: tuple[Failure, ...]
) -> Ranking:
    """Models are ordered by the last round that they reached, and within it by score."""
    workload, finished = rounds.workload, [one for one in played if one.scored]
    entries: dict[str, Entry] = {}
    tied = []
    for one in reversed(finished):
        table = one.standings
        best = table[next(iter(entries or table))]
        for name, standing in table.items():
            if name in entries:
                continue
            dropped_out = one is not finished[-1] and name not in played[-1].unfinished
            if entries and not dropped_out and not is_behind(standing, best, list(table.values())):
                tied.append(name)
            examples, revision = workload.examples(one.fraction), rounds.candidates[name].revision
            entries[name] = _entry(name, standing, one.scored[name], examples, revision, settings)

    last = finished[-1]
    baselines = rounds.baseline(last.fraction)
    if all(
        problem.units.count(last.fraction) < _FEWEST_FOR_A_WINNER or problem.label_type in last.at_chance
        for problem in workload.problems
    ):
        tied = list(entries)[1:]
    return Ranking(
        entries=tuple(entries.values()),
        failures=failures,
        tied=tuple(tied),
        baselines=tuple(
            Baseline(label_type=p.label_type, score=own.score, metric=p.task.metric, measure=own.measure or 0.0)
            for p in workload.problems
            if (own := baselines.get(p.label_type)) is not None
        ),
        warnings=(*_doubts(workload, last, baselines, settings), *_undone(workload, played)),
        estimator=WITH_PRIOR if any(map(rounds.is_lowered, entries)) else settings.estimator_name,
        layer_aggregator=settings.aggregator.value,
        strategy=strategy.value,
        precision=settings.precision.value,
        device=str(settings.device),
        data=workload.report_on(last.fraction),
        versions=versions(),
    )


def with_robustness(ranking: Ranking, tested: Round, rounds: Rounds) -> Ranking:
    """Several tasks count by the mean of their measures."""
    entries = []
    for entry in ranking:
        tasks = (
            [t.robustness for t in tested.scored[entry.model].tasks.values()] if entry.model in tested.scored else [{}]
        )
        entries.append(replace(entry, robustness={name: fmean(task[name] for task in tasks) for name in tasks[0]}))
    untested = {**rounds.failures, **dict.fromkeys(tested.unfinished, "The time_limit came first.")}
    warnings = [f"The robustness of {name} was not tested. {reason}" for name, reason in untested.items()]
    warnings += [doubt for problem in rounds.workload.problems if tested.scored for doubt in robustness.doubts(problem)]
    return replace(ranking, entries=tuple(entries), warnings=(*ranking.warnings, *warnings))


def _entry(
    name: str, standing: Standing, scored: Scored, examples: int, revision: str | None, settings: Settings
) -> Entry:
    several = scored.tasks if len(scored.tasks) > 1 else {}
    only = TaskScore(standing.score, {}, None, None) if several else next(iter(scored.tasks.values()))
    is_by_layer = settings.aggregator is LayerAggregator.BEST
    return Entry(
        model=name,
        score=standing.score,
        interval=standing.interval,
        measure=only.measure,
        examples=examples,
        layer_scores=only.layer_scores,
        best_layer=max(only.layer_scores, key=only.layer_scores.__getitem__, default=None) if is_by_layer else None,
        layer_weights=only.layer_weights,
        uniform_score=only.uniform_score,
        robustness={},
        task_scores={task: own.score for task, own in several.items()},
        task_measures={task: own.measure for task, own in several.items() if own.measure is not None},
        task_layer_scores={task: own.layer_scores for task, own in several.items()},
        parameters=scored.parameters,
        seconds=scored.seconds,
        cached=scored.cached,
        precision=scored.precision,
        revision=revision,
        truncated=scored.truncated,
        notes=scored.notes,
    )


def _beats_baseline(baseline: TaskScore, problem: Problem, last: Round) -> bool:
    """In score or in measure: with many classes, a few telling words give a high score and a low accuracy."""
    scores, is_correlation = last.on(problem.label_type), problem.task.regression
    bar, best = baseline.measure or 0.0, max(task.measure or 0.0 for task in scores)
    # As of two unrelated correlations, or shares.
    variance = sum((1 - value**2) ** 2 if is_correlation else value * (1 - value) for value in (bar, best))
    noise = math.sqrt(variance / problem.units.count(last.fraction))
    return any_beats(Standing.of(baseline), scores) or best > bar + 2 * noise + 1e-9


def _doubts(workload: Workload, last: Round, baselines: Mapping[str, TaskScore], settings: Settings) -> Iterator[str]:
    for problem in workload.problems:
        task, texts = problem.label_type, problem.units.count(last.fraction)
        if task in last.at_chance:
            yield f"No model predicts {task!r} better than chance. Check the labels, or give more examples."
        elif task in baselines and not _beats_baseline(baselines[task], problem, last):
            yield f"No model clearly beats the bag-of-words baseline on {task!r}, so the order says little."
        if texts < _FEWEST_TEXTS:
            count = "one text" if texts == 1 else f"{texts} different texts"
            yield f"The sample for {task!r} is too small to rely on: {count}, under {_FEWEST_TEXTS}."
        rows = len(problem.units.rows_of(problem.units.examples(0, last.fraction)))
        if rows > KNN_ROWS and is_built_in(settings.estimator, KNN):
            yield f"kNN is quadratic, and scored {task!r} on a seeded {KNN_ROWS:,} of the {rows:,} rows."


def _undone(workload: Workload, played: Sequence[Round]) -> Iterator[str]:
    if unfinished := played[-1].unfinished:
        examples = workload.examples(played[-1].fraction)
        yield f"The time_limit came before these were scored on {examples:,} examples: {listing(unfinished)}."
