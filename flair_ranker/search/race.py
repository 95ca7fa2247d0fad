"""Scores all candidates on a small sample and the leaders on larger ones, where a small sample is fair to all."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile

from flair_ranker.estimators import Estimator, HScore, LogME
from flair_ranker.log import log
from flair_ranker.scoring.scores import is_behind
from flair_ranker.search.rounds import Round, Search
from flair_ranker.tasks.task_data import TaskData, TaskSet

_FEWEST_TEXTS = 200
_TEXTS_PER_CLASS = 2


def fractions(tasks: TaskSet) -> list[float]:
    """Each round doubles the sample. The first has enough texts, for every task, to tell models apart."""
    steps = [1.0]
    while all(
        data.groups.count(steps[0] / 2) >= max(_FEWEST_TEXTS, _TEXTS_PER_CLASS * len(data.report.labels))
        and data.varies(steps[0] / 2)
        for data in tasks
    ):
        steps.insert(0, steps[0] / 2)
    return steps


def race(search: Search, steps: Sequence[float]) -> list[Round]:
    """`steps` are the rounds' fractions of the sample."""
    while True:
        rounds = _one_race(search, steps)
        if not search.failures.keys() & rounds[0].scores:
            return rounds
        log.info("A model that failed late may have put out others, so the race starts again from the scores so far")


def _one_race(search: Search, steps: Sequence[float]) -> list[Round]:
    names = search.cheapest_first()
    rounds: list[Round] = []
    for fraction in steps:
        log.info(f"Round {len(rounds) + 1}: {len(names)} models on {search.tasks.examples(fraction):,} examples")
        current = search.run_round(names, fraction)
        if rounds and current.unfinished:
            # A model must not pass one that led it only because that one's turn never came.
            done = list(takewhile(current.scores.__contains__, names))
            done = done if len(done) > 1 else []
            unfinished = tuple(name for name in names if name not in done)
            current = replace(current, scores={name: current.scores[name] for name in done}, unfinished=unfinished)
        rounds.append(current)
        names = _survivors(current)
        # A model that never had a rival has won nothing, and goes on to the whole sample.
        if current.unfinished or not names or len(names) == 1 < len(rounds[0].scores):
            break
    return rounds


def _survivors(current: Round) -> list[str]:
    """Best first. The upper half stays in any case, because some models gain more than others from a larger sample."""
    if not current.scores:
        return []
    table = current.leaderboard
    models = list(table.values())
    return [
        name
        for place, (name, model) in enumerate(table.items())
        if 2 * place < len(table) or not is_behind(model, models[0], models)
    ]


def fair_sample(tasks: TaskSet, estimator: Estimator, widths: Collection[int]) -> TaskSet:
    """For LogME, leave out repeated examples if they would distort any model's score."""
    if not isinstance(estimator, LogME) or not widths:
        return tasks
    fair = []
    for data in tasks:
        if repeats := _harmful_repeats(data, 1.0, max(widths)):
            log.info(f"Leaving out {repeats:,} repeated examples, which would distort LogME on so small a sample")
        fair.append(data.without_repeats() if repeats else data)
    return TaskSet(fair)


def unfairness(tasks: TaskSet, fraction: float, estimator: Estimator, widths: Collection[int]) -> str | None:
    """Why this first part of the sample would not order the models as the whole does."""
    if isinstance(estimator, HScore) and len(set(widths)) > 1:
        return "the smaller the sample, the more H-score favours the wider ones"
    if isinstance(estimator, LogME) and widths:
        distorted = any(_harmful_repeats(data, fraction, max(widths)) for data in tasks)
        return "repeated examples would distort LogME on a smaller sample" if distorted else None
    return None


def _harmful_repeats(data: TaskData, fraction: float, width: int) -> int:
    """A model that is wide enough to fit nearly every row takes each copy as proof that the labels have no noise, and
    a few copies can reverse the ranking.
    """
    groups = data.without_repeats().groups
    distinct = groups.examples(0, fraction)
    if len(groups.rows_of(distinct)) > 2 * width * data.task.ranges_in_a_row:
        return 0
    return len(data.groups.examples(0, fraction)) - len(distinct)
