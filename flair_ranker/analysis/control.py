"""A control task (Hewitt and Liang 2019): labels that can be learned only by memorising word types."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

from flair_ranker.estimators import Probe
from flair_ranker.estimators.base import Kept
from flair_ranker.estimators.inputs import Targets
from flair_ranker.tasks.problem import Problem


def word_types(problem: Problem) -> list[Hashable]:
    """For each feature row, its words."""
    types: list[Hashable] = []
    for example in problem.sample:
        ranges, step = problem.task.ranges(example), problem.task.ranges_in_a_row
        words = [example.text] if ranges is None else [example.text.words[start:stop] for start, stop in ranges]
        types += [tuple(words[first : first + step]) for first in range(0, len(words), step)]
    return types


def control_targets(targets: Targets, types: Sequence[Hashable], seed: int) -> Targets:
    """Each type gets the target of a random row, so the labels keep their frequencies."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(kind, len(numbers)) for kind in types]
    return targets.of_rows(
        torch.from_numpy(np.random.default_rng(seed).integers(len(targets), size=len(numbers))[kinds])
    )


def selectivity(kept: Kept, targets: Targets, control: Targets) -> float:
    return _probe(kept, targets) - _probe(kept, control)


def _probe(kept: Kept, targets: Targets) -> float:
    own = targets.of_rows(kept.rows)
    return Probe()._on_all_rows(kept.features, own, kept.groups).score if own.varies else 0.0
