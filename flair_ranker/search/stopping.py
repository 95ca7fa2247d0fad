"""The statistics of a race: which models go on, and what is known of those that stop."""

from collections.abc import Mapping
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


def in_doubt(scores: Mapping[str, PairedScore], places: int) -> list[str]:
    """Those outside the first places that may yet be better than the last one in them, by enough to matter.

    Each is compared with that one alone. Its luck among many equal rivals can put out only a model that is as good.
    """
    names = list(scores)
    if len(names) <= places:
        return []
    holder = scores[names[places - 1]]
    spared = replace(holder, score=holder.score + holder.negligible)
    return [name for name in names[places:] if not is_behind(scores[name], spared)]


def carried(model: ModelScore, leader_then: ModelScore, leader_now: ModelScore) -> ModelScore:
    """A score on a larger sample, for a model that did not get it. It stays where it was beside the one that led.

    So any two models are ordered by examples that both have seen, and none overtakes a model that put it out.
    """
    tasks = {
        label_type: _carried(task, leader_then.tasks[label_type], leader_now.tasks[label_type])
        for label_type, task in model.tasks.items()
    }
    return replace(model, tasks=tasks)


def _carried(task: TaskScore, then: TaskScore, now: TaskScore) -> TaskScore:
    # The probe keeps its share of the leader's score, so that chance stays 0. Others have no zero, and keep the gap.
    scale = now.score / then.score if task.is_of_the_probe and min(then.score, now.score) > 0 else 1.0
    errors = None
    if task.errors and then.errors and now.errors:
        errors = (now.errors + scale * np.subtract(task.errors, then.errors)).tolist()
    score = now.score - scale * (then.score - task.score)
    return replace(task, score=score, errors=errors, lowered_by=scale * task.lowered_by)
