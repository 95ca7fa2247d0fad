"""The samples of a race's rounds. A small sample is used only where it is fair to all candidates."""

from collections.abc import Collection

from flair_ranker.estimators import Estimator, HScore, LogME
from flair_ranker.log import log
from flair_ranker.scoring.options import RankOptions
from flair_ranker.search.frozen import FrozenScorer
from flair_ranker.tasks.task_data import TaskData, TaskSet

_FEWEST_TEXTS = 200
_TEXTS_PER_CLASS = 2
_UNUSUAL_SHARE = 0.2  # Of the fewest texts. Where most have one label, the errors rest on the others.


def rounds_for(scorer: FrozenScorer, options: RankOptions) -> tuple[list[float], str | None]:
    """The fraction of the sample for each round, or none for a full ranking. With a warning if a race was refused."""
    races = options.strategy.races
    if not (_races_by_default(scorer, options) if races is None else races):
        return [], None
    widths = [candidate.width for candidate in scorer.candidates.values()]
    smaller = _smaller_fractions(scorer.tasks)
    faults = {fraction: _unfairness(scorer.tasks, fraction, options.estimator, widths) for fraction in smaller}
    fair = [fraction for fraction in smaller if faults[fraction] is None]
    if fair or (races and not smaller):
        return [*fair, 1.0], None
    if races:
        return [], f"The models were not raced: {faults[0.5]}. The default estimator can race them."
    return [], None


def _races_by_default(scorer: FrozenScorer, options: RankOptions) -> bool:
    has_rivals = len(scorer.candidates) > options.places
    # A GPU embeds a sample faster than it loads a model, which it would do again in each round.
    if has_rivals and options.is_only_for_the_pick and options.device.type == "cpu":
        return True
    # A race leaves every model a score when the time is up.
    return scorer.budget.is_limited and not all(scorer.knows(name, 1.0) for name in scorer.candidates)


def _smaller_fractions(tasks: TaskSet) -> list[float]:
    """Each is half the next. The first has enough texts, for every task, to tell models apart."""
    fractions: list[float] = []
    fraction = 0.5
    while all(_is_enough(data, fraction) for data in tasks):
        fractions.insert(0, fraction)
        fraction /= 2
    return fractions


def _is_enough(data: TaskData, fraction: float) -> bool:
    fewest = max(_FEWEST_TEXTS, _TEXTS_PER_CLASS * len(data.report.labels))
    return data.groups.count(fraction) >= fewest and data.unusual_texts(fraction) >= _UNUSUAL_SHARE * _FEWEST_TEXTS


def fair_sample(tasks: TaskSet, estimator: Estimator, widths: Collection[int]) -> TaskSet:
    """For LogME, leave out repeated examples if they would distort any model's score."""
    if not isinstance(estimator, LogME) or not widths:
        return tasks
    fair = []
    for data in tasks:
        repeats = _harmful_repeats(data, 1.0, max(widths))
        if repeats:
            log.info(f"Leaving out {repeats:,} repeated examples, which would distort LogME on so small a sample")
        fair.append(data.without_repeats() if repeats else data)
    return TaskSet(fair)


def _unfairness(tasks: TaskSet, fraction: float, estimator: Estimator, widths: Collection[int]) -> str | None:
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
