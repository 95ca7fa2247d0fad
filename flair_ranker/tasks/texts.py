"""Tasks with one label on a text or on a pair of texts."""

import math
from collections.abc import Sequence
from typing import Any

from flair.data import DataPair, Sentence
from flair.models import TextClassifier, TextPairClassifier, TextPairRegressor, TextRegressor

from flair_ranker.data.source import RawLabel, Shape, Skip
from flair_ranker.errors import RankerValueError
from flair_ranker.tasks.base import Example, Task, label_dictionary


def as_number(label: RawLabel) -> float | None:
    try:
        return float(str(label))
    except ValueError:
        return None


class _WholeText(Task):
    def row_targets(self, example: Example) -> Sequence[str | float]:
        return [example.target]

    def data_point(self, example: Example, label_type: str) -> Any:
        point = Sentence(list(example.text.words))
        if example.text.second is not None:
            point = DataPair(point, Sentence(list(example.text.second)))
        return point.add_label(label_type, str(example.target))


class _Classification(_WholeText):
    metric = "accuracy"

    def parse(self, labels: Sequence[RawLabel | Skip], split: str) -> list[Any]:
        # "nan" is how a gap in a numeric column arrives as text. Among names it is a name (the code of Min Nan).
        if "nan" in labels and all(isinstance(row, Skip) or as_number(row) is not None for row in labels):
            return [Skip.MISSING_LABEL if row == "nan" else row for row in labels]
        return list(labels)

    def doubts(self, classes: Sequence[str]) -> list[str]:
        if "O" in classes:
            return ["Flair reads the class 'O' as no label and never predicts it. Rename it before training."]
        return []

    def classes(self, target: str) -> Sequence[str]:
        return [target]


class _Regression(_WholeText):
    regression = True
    metric = "Pearson's r"
    flair_metric = ("correlation", "pearson")

    def parse(self, labels: Sequence[RawLabel | Skip], split: str) -> list[Any]:
        targets: list[float | Skip] = []
        for row, label in enumerate(labels):
            if isinstance(label, Skip):
                targets.append(label)
            elif (number := as_number(label)) is None or math.isinf(number):
                raise RankerValueError(
                    f"Regression needs a finite number in each row, and row {row} of {split} has {label!r}. "
                    "Mend or remove that row, or pass task='classification' if the labels are classes."
                )
            else:
                targets.append(Skip.MISSING_LABEL if math.isnan(number) else number)
        return targets

    def classes(self, target: float) -> Sequence[str]:
        return []


class TextClassification(_Classification):
    name, shape = "text_classification", Shape.TEXT

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str]) -> TextClassifier:
        return TextClassifier(embeddings, label_type, label_dictionary=label_dictionary(classes), multi_label=False)


class PairClassification(_Classification):
    name, shape = "pair_classification", Shape.PAIR

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str]) -> TextPairClassifier:
        return TextPairClassifier(embeddings, label_type, label_dictionary=label_dictionary(classes), multi_label=False)


class TextRegression(_Regression):
    name, shape = "text_regression", Shape.TEXT

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str]) -> TextRegressor:
        return TextRegressor(embeddings, label_type)


class PairRegression(_Regression):
    name, shape = "pair_regression", Shape.PAIR

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str]) -> TextPairRegressor:
        return TextPairRegressor(embeddings, label_type)
