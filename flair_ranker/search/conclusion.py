"""Turns the rounds' scores into a ranking that says how sure it is."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from flair_ranker.encoders.base import Encoder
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
from flair_ranker.search.rounds import Round, Search
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.version import versions

_FEWEST_TEXTS = 100
_FEWEST_FOR_A_WINNER = 20  # Below it, the intervals do not hold their level.


def conclude(
    search: Search, rounds: Sequence[Round], strategy: Strategy, failures: tuple[Failure, ...], remedy: str | None
) -> Ranking:
    """Models are ordered by the last round that they reached, and within it by score.

    `remedy` is the first thing to try if no model beats chance.
    """
    tasks, finished = search.tasks, [one for one in rounds if one.scores]
    entries: dict[str, Entry] = {}
    options, tied = search.options, []
    for one in reversed(finished):
        table = one.leaderboard
        best = table[next(iter(entries or table))]
        for name, paired in table.items():
            if name in entries:
                continue
            dropped_out = one is not finished[-1] and name not in rounds[-1].unfinished
            if entries and not dropped_out and not is_behind(paired, best, list(table.values())):
                tied.append(name)
            examples, encoder = tasks.examples(one.fraction), search.candidates[name]
            entries[name] = _entry(name, paired, one.scores[name], examples, encoder, options)
            if tasks.has_pairs and encoder.segment_ids is False:
                note = "It is a cross-encoder, and was scored with segment ids. It fine-tunes better with them, too."
                entries[name] = replace(
                    entries[name], notes=(*entries[name].notes, f"{note} Try {option('segment_ids', True)}.")
                )

    last = finished[-1]
    baselines = search.baseline(last.fraction)
    if all(
        data.groups.count(last.fraction) < _FEWEST_FOR_A_WINNER or data.label_type in last.at_chance for data in tasks
    ):
        tied = list(entries)[1:]
    return Ranking(
        entries=tuple(entries.values()),
        failures=failures,
        tied=tuple(tied),
        baselines=tuple(
            Baseline(label_type=data.label_type, score=own.score, metric=data.task.metric, measure=own.measure or 0.0)
            for data in tasks
            if (own := baselines.get(data.label_type)) is not None
        ),
        warnings=(
            *_warnings(tasks, last, baselines, options, remedy),
            *_undone(tasks, rounds, search.options.limit_name),
        ),
        estimator=WITH_PRIOR if any(map(search.has_prior, entries)) else options.estimator_name,
        layer_aggregator=options.aggregator.value,
        strategy=strategy.value,
        precision=str(options.precision),
        device=str(options.device),
        data=tasks.report_on(last.fraction),
        versions=versions(),
        segment_ids=any(candidate.segment_ids for candidate in search.candidates.values()),
    )


def with_robustness(ranking: Ranking, tested: Round, search: Search) -> Ranking:
    """Several tasks count by the mean of their measures."""
    entries = []
    for entry in ranking:
        tasks = (
            [t.robustness for t in tested.scores[entry.model].tasks.values()] if entry.model in tested.scores else [{}]
        )
        entries.append(replace(entry, robustness={name: fmean(task[name] for task in tasks) for name in tasks[0]}))
    untested = {**search.failures, **dict.fromkeys(tested.unfinished, f"The {search.options.limit_name} came first.")}
    warnings = [f"The robustness of {name} was not tested. {reason}" for name, reason in untested.items()]
    warnings += [warning for data in search.tasks if tested.scores for warning in robustness_warnings(data)]
    return replace(ranking, entries=tuple(entries), warnings=(*ranking.warnings, *warnings))


def _entry(
    name: str, paired: PairedScore, score: ModelScore, examples: int, encoder: Encoder, options: RankOptions
) -> Entry:
    several = score.tasks if len(score.tasks) > 1 else {}
    only = TaskScore(paired.score, {}, None, None) if several else next(iter(score.tasks.values()))
    is_by_layer = options.aggregator is LayerAggregator.BEST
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
        task_scores={task: own.score for task, own in several.items()},
        task_measures={task: own.measure for task, own in several.items() if own.measure is not None},
        task_layer_scores={task: own.layer_scores for task, own in several.items()},
        parameters=score.parameters,
        seconds=score.seconds,
        cached=score.cached,
        precision=score.precision,
        revision=encoder.revision,
        truncated=score.truncated,
        notes=score.notes,
        latency_ms=score.latency_ms,
        licence=encoder.licence(),
    )


def _beats_baseline(baseline: TaskScore, data: TaskData, last: Round) -> bool:
    """In score or in measure: with many classes, a few telling words give a high score and a low accuracy."""
    scores, is_correlation = last.task_scores(data.label_type), data.task.regression
    bar, best = baseline.measure or 0.0, max(task.measure or 0.0 for task in scores)
    # As of two unrelated correlations, or shares.
    variance = sum((1 - value**2) ** 2 if is_correlation else value * (1 - value) for value in (bar, best))
    noise = math.sqrt(variance / data.groups.count(last.fraction))
    return any_beats(PairedScore.of(baseline), scores) or best > bar + 2 * noise + 1e-9


def _warnings(
    tasks: TaskSet, last: Round, baselines: Mapping[str, TaskScore], options: RankOptions, remedy: str | None
) -> Iterator[str]:
    for data in tasks:
        task, texts = data.label_type, data.groups.count(last.fraction)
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


def _undone(tasks: TaskSet, rounds: Sequence[Round], limit: str) -> Iterator[str]:
    if unfinished := rounds[-1].unfinished:
        examples = tasks.examples(rounds[-1].fraction)
        yield f"The {limit} came before these were scored on {examples:,} examples: {listing(unfinished)}."
