"""What a task defines."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from flair.data import Dictionary

from flair_ranker.data.source import RawLabel, Shape, Skip, Text


@dataclass(frozen=True, slots=True)
class Example:
    text: Text
    target: Any  # As the task's `parse` gave it.


class Task(ABC):
    name: str
    shape: Shape
    regression: ClassVar[bool] = False
    metric: ClassVar[str]  # What Flair's evaluation reports for `flair_metric`.
    flair_metric: ClassVar[tuple[str, str]] = ("micro avg", "f1-score")

    @abstractmethod
    def parse(self, labels: Sequence[RawLabel | Skip], split: str) -> list[Any]:
        """A target or a Skip for each row."""

    @abstractmethod
    def classes(self, target: Any) -> Sequence[str]:
        """The labels in one target, as they are counted: a span once, however long."""

    @abstractmethod
    def row_targets(self, example: Example) -> Sequence[str | float]:
        """What an estimator is to predict: one value for each word, or one for the text."""

    @abstractmethod
    def data_point(self, example: Example, label_type: str) -> Any:
        """A new, labelled Flair Sentence or DataPair."""

    @abstractmethod
    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str]) -> Any:
        """The Flair model that learns this task."""

    def doubts(self, classes: Sequence[str]) -> list[str]:
        """Warnings about class names that may not mean what the user thinks."""
        return []

    def head(self, model: Any) -> torch.nn.Linear:
        """The model's output layer."""
        return model.decoder


def label_dictionary(classes: Sequence[str]) -> Dictionary:
    # Corpus.make_label_dictionary draws random numbers, and marks ordinary tag sets as multi-label.
    dictionary = Dictionary(add_unk=False)
    for name in classes:
        dictionary.add_item(name)
    return dictionary
