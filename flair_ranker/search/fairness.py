"""Keeps H-score and LogME off the samples on which they would reward a model for its width."""

from collections.abc import Collection

from flair_ranker.estimators import Estimator, HScore, LogME
from flair_ranker.log import log
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload


def fair_sample(workload: Workload, estimator: Estimator, widths: Collection[int]) -> Workload:
    """For LogME, leave out repeated examples if they would distort any model's score."""
    if not isinstance(estimator, LogME) or not widths:
        return workload
    problems = []
    for problem in workload.problems:
        if repeats := _harmful_repeats(problem, 1.0, max(widths)):
            log.info(f"Leaving out {repeats:,} repeated examples, which would distort LogME on so small a sample")
        problems.append(problem.without_repeats() if repeats else problem)
    return Workload(problems)


def unfairness(workload: Workload, fraction: float, estimator: Estimator, widths: Collection[int]) -> str | None:
    """Why this first part of the sample would not order the models as the whole does."""
    if isinstance(estimator, HScore) and len(set(widths)) > 1:
        return "the smaller the sample, the more H-score favours the wider ones"
    if isinstance(estimator, LogME) and widths:
        distorted = any(_harmful_repeats(problem, fraction, max(widths)) for problem in workload.problems)
        return "repeated examples would distort LogME on a smaller sample" if distorted else None
    return None


def _harmful_repeats(problem: Problem, fraction: float, width: int) -> int:
    """A model that is wide enough to fit nearly every row takes each copy as proof that the labels have no noise, and
    a few copies can reverse the ranking.
    """
    units = problem.without_repeats().units
    distinct = units.examples(0, fraction)
    if len(units.rows_of(distinct)) > 2 * width * problem.task.ranges_in_a_row:
        return 0
    return len(problem.units.examples(0, fraction)) - len(distinct)
