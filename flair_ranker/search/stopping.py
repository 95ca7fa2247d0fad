"""The statistics of a race: which models go on, and what is known of those that stop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import stats

from flair_ranker.scoring.scores import ONE_SIDE, ModelScore, PairedScore, TaskScore, is_behind


def for_several_looks(model: ModelScore, looks: int) -> ModelScore:
    """With errors so much wider that an interval, or a verdict, holds in all of so many rounds at once (Bonferroni)."""
    factor = float(stats.norm.isf((1 - ONE_SIDE) / looks) / stats.norm.isf(1 - ONE_SIDE))

    def widened(task: TaskScore) -> TaskScore:
        return replace(task, errors=task.errors and [factor * error for error in task.errors])

    return replace(model, tasks={label_type: widened(task) for label_type, task in model.tasks.items()})


def survivors(scores: Mapping[str, PairedScore], places: int) -> list[str]:
    """Of one round's models, best first: the first places and those that may yet take one. None if none may."""
    names = list(scores)
    rivals = list(scores.values())
    holder = rivals[min(places, len(rivals)) - 1]
    in_doubt = [name for name in names[places:] if not _is_settled(scores[name], holder, rivals)]
    return [*names[:places], *in_doubt] if in_doubt else []


def _is_settled(model: PairedScore, holder: PairedScore, rivals: Sequence[PairedScore]) -> bool:
    """Whether it is clearly behind, or else so near that it may count as tied, and is known not to be much better."""
    is_near = holder.score - model.score < 2 * holder.negligible
    spared = replace(holder, score=holder.score + holder.negligible)
    return is_behind(model, holder, rivals) or (is_near and is_behind(model, spared))


def carried(model: ModelScore, leader_then: ModelScore, leader_now: ModelScore) -> ModelScore:
    """A score on a larger sample, for a model that did not get it. It stays where it was beside the one that led.

    So it is ordered by the examples that it shares with the others.
    """
    tasks = {
        label_type: _carried(task, leader_then.tasks[label_type], leader_now.tasks[label_type])
        for label_type, task in model.tasks.items()
    }
    return replace(model, tasks=tasks)


def _carried(task: TaskScore, then: TaskScore, now: TaskScore) -> TaskScore:
    # The probe keeps its share of the leader's score, so that chance stays 0. Others have no zero, and keep the gap.
    keeps_share = task.is_of_the_probe and min(then.score, now.score) > 0
    growth = now.score / then.score if keeps_share else 1.0
    share = task.score / then.score if keeps_share else 1.0
    errors = None
    if task.errors and then.errors and now.errors:  # To first order.
        own, early, late = np.array([task.errors, then.errors, now.errors])
        errors = (growth * (own - share * early) + share * late).tolist()
    score = now.score - growth * (then.score - task.score)
    return replace(task, score=score, errors=errors, lowered_by=growth * task.lowered_by)
