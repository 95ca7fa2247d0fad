"""Turns the rounds' scores into a ranking that says how sure it is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from flair_ranker.encoders.layers import LayerAggregator
from flair_ranker.errors import listing, option
from flair_ranker.estimators import KNN
from flair_ranker.estimators.base import is_built_in
from flair_ranker.results.public import Ranking
from flair_ranker.results.records import Baseline, Entry, Failure
from flair_ranker.scoring.layer import KNN_ROWS
from flair_ranker.scoring.options import RankOptions, Strategy
from flair_ranker.scoring.prior import WITH_PRIOR
from flair_ranker.scoring.robustness import robustness_warnings
from flair_ranker.scoring.scores import ModelScore, PairedScore, TaskScore, any_beats, is_behind
from flair_ranker.search.frozen import FrozenRound, FrozenScorer
from flair_ranker.search.trials import TrialRound
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.version import versions

_FEWEST_TEXTS = 100
_FEWEST_FOR_A_WINNER = 20  # Below it, the intervals do not hold their level.


def conclude(
    scorer: FrozenScorer,
    rounds: Sequence[FrozenRound],
    strategy: Strategy,
    failures: tuple[Failure, ...],
    remedy: str | None,
) -> Ranking:
    """`remedy` is the first thing to try if no model beats chance."""
    tasks = scorer.tasks
    options = scorer.options
    finished = [played for played in rounds if played.scores]
    last = finished[-1]
    best = next(iter(last.scores))
    entries = {}
    tied = []
    for name in last.scores:
        own = next(played for played in reversed(finished) if name in played.scored)
        entry = _entry(name, last.scores[name], last.details[name], tasks.examples(own.fraction), scorer)
        entries[name] = entry if own is last else replace(entry, own_score=own.scores[name].score)
        if name != best and not (_is_behind_in(own, name) or _is_behind_in(last, name)):
            tied.append(name)
    if not any(_can_have_a_winner(data, last) for data in tasks):
        tied = list(entries)[1:]

    baselines = scorer.baseline(last.fraction)
    return Ranking(
        entries=tuple(entries.values()),
        failures=failures,
        tied=tuple(tied),
        baselines=tuple(_baseline(data, baselines[data.label_type]) for data in tasks if baselines),
        warnings=(*_warnings(tasks, last, baselines, options, remedy), *_undone(tasks, rounds[-1], scorer.budget.name)),
        estimator=WITH_PRIOR if any(map(scorer.has_prior, entries)) else options.estimator_name,
        layer_aggregator=options.aggregator.value,
        strategy=strategy.name,
        precision=str(options.precision),
        device=str(options.device),
        data=tasks.report_on(last.fraction),
        versions=versions(),
        segment_ids=any(one.wants_segment_ids and one.segment_ids for one in scorer.candidates.values()),
    )


def with_trials(ranking: Ranking, tried: TrialRound, metric: str) -> Ranking:
    """The ranking, in the order that the trials give."""
    entries = {entry.model: replace(entry, frozen_score=entry.score) for entry in ranking}
    ordered = []
    for name, score in tried.scores.items():
        trial_score = tried.trials[name].score if name in tried.trials else None
        ordered.append(replace(entries[name], score=score.score, interval=score.interval, trial_score=trial_score))
    missing = [f"{name} had no trial, and is placed by its frozen score. {why}" for name, why in tried.missing.items()]
    ranking = replace(ranking, entries=tuple(ordered), warnings=(*ranking.warnings, *missing))
    if len(tried.trials) < 2:
        return ranking

    best, *others = [entry.model for entry in ranking]
    found_nothing = len(ranking.tied) == len(others) and not any(t.beats_baseline for t in tried.trials.values())
    rivals = [tried.scores[name] for name in tried.trials]

    def is_tied(name: str) -> bool:
        may_win = name in (*tried.trials, *tried.missing, *ranking.tied)
        return may_win and not is_behind(tried.scores[name], tried.scores[best], rivals)

    return replace(ranking, tied=tuple(name for name in others if found_nothing or is_tied(name)), trial_metric=metric)


def with_robustness(ranking: Ranking, tested: FrozenRound, tester: FrozenScorer) -> Ranking:
    """Several tasks count by the mean of their measures."""
    entries = []
    for entry in ranking:
        measures: list[Mapping[str, float]] = [{}]
        if entry.model in tested.details:
            measures = [task.robustness for task in tested.details[entry.model].tasks.values()]
        means = {name: fmean(task[name] for task in measures) for name in measures[0]}
        entries.append(replace(entry, robustness=means))
    untested = dict.fromkeys(tested.unfinished, f"The {tester.budget.name} came first.") | tested.failures
    warnings = [f"The robustness of {name} was not tested. {reason}" for name, reason in untested.items()]
    if tested.scores:
        warnings += [warning for data in tester.tasks for warning in robustness_warnings(data)]
    return replace(ranking, entries=tuple(entries), warnings=(*ranking.warnings, *warnings))


def _is_behind_in(played: FrozenRound, name: str) -> bool:
    rivals = list(played.own_scores.values())
    return is_behind(played.scores[name], rivals[0], rivals)


def _can_have_a_winner(data: TaskData, last: FrozenRound) -> bool:
    return data.groups.count(last.fraction) >= _FEWEST_FOR_A_WINNER and data.label_type not in last.at_chance


def _baseline(data: TaskData, score: TaskScore) -> Baseline:
    return Baseline(
        label_type=data.label_type, score=score.score, metric=data.task.metric, measure=score.measure or 0.0
    )


def _entry(name: str, paired: PairedScore, score: ModelScore, examples: int, scorer: FrozenScorer) -> Entry:
    encoder = scorer.candidates[name]
    notes = score.notes
    if scorer.tasks.has_pairs and encoder.segment_ids and not encoder.wants_segment_ids:
        notes += (
            "It is a cross-encoder and gets segment ids, so the trained model needs flair-ranker to load. "
            f"{option('segment_ids', False)} turns that off.",
        )
    several = score.tasks if len(score.tasks) > 1 else {}
    only = TaskScore(paired.score, {}, None, None) if several else next(iter(score.tasks.values()))
    is_by_layer = scorer.options.aggregator is LayerAggregator.BEST
    return Entry(
        model=name,
        score=paired.score,
        interval=paired.interval,
        measure=only.measure,
        examples=examples,
        layer_scores=only.layer_scores,
        best_layer=max(only.layer_scores, key=only.layer_scores.__getitem__, default=None) if is_by_layer else None,
        layer_weights=only.layer_weights,
        uniform_score=only.uniform_score,
        robustness={},
        task_scores={task: one.score for task, one in several.items()},
        task_measures={task: one.measure for task, one in several.items() if one.measure is not None},
        task_layer_scores={task: one.layer_scores for task, one in several.items()},
        parameters=score.parameters,
        seconds=score.seconds,
        cached=score.cached,
        precision=score.precision,
        revision=encoder.revision,
        truncated=score.truncated,
        notes=notes,
        latency_ms=score.latency_ms,
        licence=encoder.licence(),
    )


def _beats_baseline(baseline: TaskScore, data: TaskData, last: FrozenRound) -> bool:
    """In score or in measure: with many classes, a few telling words give a high score and a low accuracy."""
    scores = last.task_scores(data.label_type)
    is_correlation = data.task.regression
    bar = baseline.measure or 0.0
    best = max(task.measure or 0.0 for task in scores)
    # As of two unrelated correlations, or shares.
    variance = sum((1 - value**2) ** 2 if is_correlation else value * (1 - value) for value in (bar, best))
    noise = math.sqrt(variance / data.groups.count(last.fraction))
    # A race ends when the pick is settled, which may be long before a lead over the baseline can be clear.
    margin = 2 * noise if last.fraction == 1 else 0.0
    return any_beats(PairedScore.of(baseline), scores) or best > bar + margin + 1e-9


def _warnings(
    tasks: TaskSet, last: FrozenRound, baselines: Mapping[str, TaskScore], options: RankOptions, remedy: str | None
) -> Iterator[str]:
    for data in tasks:
        task = data.label_type
        texts = data.groups.count(last.fraction)
        if task in last.at_chance:
            check = f"{remedy} Otherwise check" if remedy else "Check"
            yield f"No model predicts {task!r} better than chance. {check} the labels, or give more examples."
        elif task in baselines and not _beats_baseline(baselines[task], data, last):
            yield f"No model clearly beats the bag-of-words baseline on {task!r}, so the order says little."
        if texts < _FEWEST_TEXTS:
            count = "one text" if texts == 1 else f"{texts} different texts"
            yield f"The sample for {task!r} is too small to rely on: {count}, under {_FEWEST_TEXTS}."
        rows = len(data.groups.rows_of(data.groups.examples(0, last.fraction)))
        if rows > KNN_ROWS and is_built_in(options.estimator, KNN):
            yield f"kNN is quadratic, and scored {task!r} on a seeded {KNN_ROWS:,} of the {rows:,} rows."


def _undone(tasks: TaskSet, last: FrozenRound, limit: str) -> Iterator[str]:
    if last.unfinished:
        examples = tasks.examples(last.fraction)
        yield f"The {limit} came before these were scored on {examples:,} examples: {listing(last.unfinished)}."
