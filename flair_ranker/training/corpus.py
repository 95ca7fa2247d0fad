"""The corpus that training sees: the user's examples, as new Flair objects.

Flair's trainer writes predictions, vectors and joined pairs onto the sentences that it is given, and crashes on the
rows that ranking skips. So it gets none of the user's own.
"""

import random
from collections.abc import Sequence
from typing import Any

from flair.data import Corpus, FlairDataset

from flair_ranker.tasks.base import Example
from flair_ranker.tasks.problem import Problem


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
