"""Two tests of a layer beside its score: a control task (Hewitt and Liang 2019), and the shape of its vectors."""

from collections.abc import Hashable, Sequence

import numpy as np
import torch

from flair_ranker.estimators import Probe
from flair_ranker.estimators.base import FeatureRows
from flair_ranker.estimators.inputs import Targets
from flair_ranker.tasks.task_data import TaskData


def word_types(data: TaskData) -> list[Hashable]:
    """For each feature row, its words."""
    types: list[Hashable] = []
    for example in data.sample:
        ranges = data.task.ranges(example)
        step = data.task.ranges_in_a_row
        words = [example.text] if ranges is None else [example.text.words[start:stop] for start, stop in ranges]
        types += [tuple(words[first : first + step]) for first in range(0, len(words), step)]
    return types


def control_targets(targets: Targets, types: Sequence[Hashable], seed: int) -> Targets:
    """Labels that can be learned only by memorising: each word type gets the target of a random row."""
    numbers: dict[Hashable, int] = {}
    kinds = [numbers.setdefault(kind, len(numbers)) for kind in types]
    return targets.of_rows(
        torch.from_numpy(np.random.default_rng(seed).integers(len(targets), size=len(numbers))[kinds])
    )


def selectivity(kept: FeatureRows, targets: Targets, control: Targets) -> float:
    return _probe(kept, targets) - _probe(kept, control)


def _probe(kept: FeatureRows, targets: Targets) -> float:
    of_rows = targets.of_rows(kept.rows)
    return Probe()._on_all_rows(kept.features, of_rows, kept.groups).score if of_rows.varies else 0.0


def anisotropy(features: torch.Tensor, groups: torch.Tensor) -> float:
    """The mean cosine between rows of different groups (Ethayarajh 2019)."""
    directions = torch.nn.functional.normalize(features.double(), dim=1)
    _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
    sums = directions.new_zeros(len(sizes), directions.shape[1]).index_add_(0, numbers, directions)
    return float((sums.sum(dim=0).square().sum() - sums.square().sum()) / (len(groups) ** 2 - sizes.square().sum()))


def linear_cka(layers: Sequence[torch.Tensor]) -> torch.Tensor:
    """[layers, layers] for the same rows in each (Kornblith et al. 2019).

    With the unbiased HSIC: the plain one finds any two wide layers alike on few rows.
    """
    grams = torch.stack([_centred_gram(features) for features in layers])
    return (grams @ grams.T).double().clamp(-1, 1)


def _centred_gram(features: torch.Tensor) -> torch.Tensor:
    """Flat, and of length 1."""
    x = features.double() - features.double().mean(dim=0)
    n = len(features)
    gram = (x @ x.T).fill_diagonal_(0)
    means = gram.sum(dim=0) / (n - 2)
    gram = (gram - means - means[:, None] + means.sum() / (n - 1)).fill_diagonal_(0)
    return torch.nn.functional.normalize(gram.flatten(), dim=0).float()
