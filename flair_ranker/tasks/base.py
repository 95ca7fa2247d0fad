"""What a task defines. Tasks import Flair on use, because the data check must not wait seconds for it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import xxhash

from flair_ranker.data.neighbours import Place, placed
from flair_ranker.data.source import Excerpt, LabelLevel, Query, RawLabel, Skip, Source, Text
from flair_ranker.data.tags import OUTSIDE
from flair_ranker.tasks import measures


@dataclass(frozen=True, slots=True)
class Example:
    text: Text
    target: Any  # As the task's `parse` gave it.
    group: int = 0  # Equal for examples that are held out together, in any split: see `groups_of`.
    place: Place | None = None  # Among its neighbours.
    excerpt: Excerpt | None = None


def examples_of(source: Source, split: str, targets: Mapping[int, Any], groups: Sequence[int]) -> list[Example]:
    """With all that training and evaluation need. `targets` are by row, and `groups` has one for each row."""
    rows = list(targets)
    texts = source.texts(split, rows)
    places = source.places(split, rows)
    excerpts = source.excerpts(split, rows)
    return list(map(Example, texts, targets.values(), [groups[row] for row in rows], places, excerpts))


class Task(ABC):
    name: str
    model_name: ClassVar[str]  # Of its class in flair.models.
    level: LabelLevel
    regression: ClassVar[bool] = False
    ranges_in_a_row: ClassVar[int] = 1  # A feature row is the vectors of this many ranges, side by side.
    metric: ClassVar[str]  # What Flair's evaluation reports for `flair_metric`.
    metrics: ClassVar[tuple[str, ...]] = ("micro_f1", "macro_f1")  # What a user may choose. The first is `metric`.
    flair_metric: ClassVar[tuple[str, str]] = ("micro avg", "f1-score")

    @property
    def model_class(self) -> Any:
        return getattr(import_module("flair.models"), self.model_name)

    @abstractmethod
    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        """A target or a Skip for each row. `where` names a row for an error."""

    @abstractmethod
    def classes(self, target: Any) -> Sequence[str]:
        """The labels in one target, as they are counted: a span once, however long."""

    @abstractmethod
    def row_targets(self, example: Example) -> Sequence[Any]:
        """What an estimator is to predict: one value for each feature row."""

    def ranges(self, example: Example) -> Sequence[tuple[int, int]] | None:
        """The ranges of words that are pooled into the feature rows, or None for the whole text."""
        return None

    def query(self, example: Example) -> Query:
        return Query(example.text, self.ranges(example))

    def fingerprint(self, examples: Iterable[Example]) -> str:
        """Equal for the same texts with the same labels."""
        total = xxhash.xxh3_128(self.name.encode())
        if self.level is LabelLevel.PAIR:  # A score or a run from before pairs were cut fairly must not be reused.
            total.update(b"longest first")
        for example in examples:
            target = [self.ranges(example), self.row_targets(example), self.classes(example.target)]
            text = example.text
            unsplit = text.strings if text.is_cut else ()
            total.update(json.dumps([text.words, text.second, *target, *unsplit]).encode())
        return total.hexdigest()

    def encode(self, values: Sequence[Any]) -> np.ndarray:
        """Row targets as an estimator takes them."""
        numbers = numbered(values)
        return np.array([numbers[value] for value in values], dtype=np.int64)

    def measure(
        self, examples: Sequence[Example], gold: np.ndarray, outputs: np.ndarray, numbers: Mapping[Any, int]
    ) -> float:
        """`metric` for a probe's outputs [rows, columns], given the encoded targets and the number of each class."""
        if self.regression:
            return measures.correlation(gold, outputs)
        if self.metric.endswith("F1") and OUTSIDE in numbers:
            return measures.row_f1(gold, outputs, numbers[OUTSIDE])
        return measures.accuracy(gold, outputs)

    def head_start(self, targets: np.ndarray) -> tuple[float, float]:
        """Where the head's outputs should start, and their unit, given the encoded targets."""
        return 0.0, 1.0

    def flair_point(self, example: Example, label_type: str, most: int | None) -> Any:
        """`data_point` for a model that reads `most` words of a text, or all of them."""
        point = self.data_point(replace(example, text=example.text.up_to(most)), label_type)
        return placed(point, example.place) if example.text.second is None else point

    @abstractmethod
    def data_point(self, example: Example, label_type: str) -> Any:
        """A new, labelled Flair Sentence or DataPair."""

    @abstractmethod
    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        """The Flair model that learns this task. `options` go to `model_class`, and replace our defaults."""

    def build_rnn_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        """The model for embeddings that are not fine-tuned: with a bidirectional RNN, where Flair's class has one."""
        return self.build_model(embeddings, label_type, classes, **options)

    def warnings(self, classes: Sequence[str]) -> list[str]:
        """Warnings about class names that may not mean what the user thinks."""
        return []

    def head(self, model: Any) -> Any:
        """The model's output layer."""
        return model.decoder


def numbered(classes: Iterable[Any]) -> dict[Any, int]:
    """In the order of their names."""
    return {name: number for number, name in enumerate(sorted(set(classes)))}


def label_dictionary(classes: Sequence[str]) -> Any:
    # Corpus.make_label_dictionary draws random numbers, and marks ordinary tag sets as multi-label.
    from flair.data import Dictionary

    dictionary = Dictionary(add_unk=False)
    for name in classes:
        dictionary.add_item(name)
    return dictionary
