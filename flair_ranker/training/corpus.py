"""The corpus that training sees: the user's examples, as new Flair objects.

Flair's trainer writes predictions, vectors and joined pairs onto the sentences that it is given, and crashes on the
rows that ranking skips. So it gets none of the user's own.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from flair.data import Corpus, FlairDataset
from flair.samplers import FlairSampler

from flair_ranker.tasks.base import Example
from flair_ranker.tasks.problem import Problem

_BATCHES_SORTED_TOGETHER = 8


class ExampleDataset(FlairDataset):
    """Builds a data point on each access, which takes far less memory than keeping them."""

    def __init__(self, problem: Problem, examples: Sequence[Example]) -> None:
        self._problem, self._examples = problem, examples

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Any:
        return self._problem.task.data_point(self._examples[index], self._problem.label_type)

    def is_in_memory(self) -> bool:
        return False


def build_corpus(problem: Problem, *, dev_limit: int | None = None) -> Corpus:
    splits = dict(problem.splits)
    if dev_limit is not None and len(splits.get("dev", ())) > dev_limit:
        splits["dev"] = random.Random(problem.seed).sample(splits["dev"], dev_limit)
    datasets = {name: ExampleDataset(problem, examples) for name, examples in splits.items()}
    return Corpus(**datasets, sample_missing_splits=False)


class SimilarLengthSampler(FlairSampler):
    """A new random order for each epoch, in which the texts of a batch have similar lengths and need little padding."""

    def __init__(self, lengths: Sequence[int], mini_batch_size: int) -> None:
        self._lengths, self._batch_size = lengths, mini_batch_size

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        order, size = torch.randperm(len(self._lengths)).tolist(), self._batch_size
        # Flair cuts the order into batches itself, so the one short batch has to come last.
        whole = len(order) - len(order) % size
        batches = []
        for start in range(0, whole, size * _BATCHES_SORTED_TOGETHER):
            pool = sorted(
                order[start : min(start + size * _BATCHES_SORTED_TOGETHER, whole)], key=self._lengths.__getitem__
            )
            batches += [pool[first : first + size] for first in range(0, len(pool), size)]
        for batch in torch.randperm(len(batches)).tolist():
            yield from batches[batch]
        yield from order[whole:]
