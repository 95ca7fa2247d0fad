"""The corpus that training sees: the user's examples, as new Flair objects.

Flair's trainer writes predictions, vectors and joined pairs onto the sentences that it is given, and crashes on the
rows that ranking skips. So it gets none of the user's own.
"""

import random
from collections.abc import Sequence
from typing import Any

from flair.data import ConcatFlairDataset, Corpus, FlairDataset
from flair.datasets import FlairDatapointDataset

from flair_ranker.tasks.base import Example
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload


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


def build_corpus(workload: Workload, *, in_memory: bool, dev_limit: int | None = None) -> Corpus:
    """`in_memory` lets Flair keep frozen vectors between epochs. `dev_limit` is for each task."""
    datasets: dict[str, Any] = {}
    for name in ("train", "dev", "test"):
        parts = {}
        for problem in workload.problems:
            if examples := problem.splits.get(name):
                if name == "dev" and dev_limit is not None and len(examples) > dev_limit:
                    examples = random.Random(problem.seed).sample(examples, dev_limit)
                lazy = ExampleDataset(problem, examples)
                parts[problem.task_id] = FlairDatapointDataset(list(lazy)) if in_memory else lazy
        if parts:
            # Not a MultiCorpus, which gives a split's examples to the wrong task if another task lacks that split.
            several = len(workload.problems) > 1
            datasets[name] = ConcatFlairDataset(parts.values(), parts) if several else next(iter(parts.values()))
    return Corpus(**datasets, sample_missing_splits=False)
