"""Tasks with one label on a text or on a pair of texts."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from flair_ranker.data.source import LabelLevel, RawLabel, Skip, capitalised
from flair_ranker.errors import RankerValueError, listing, option
from flair_ranker.tasks import measures
from flair_ranker.tasks.base import Example, Task, label_dictionary, numbered


def as_number(label: RawLabel) -> float | None:
    try:
        return float(str(label))
    except ValueError:
        return None


def _only_label(label: RawLabel | Skip, row: int, where: Callable[[int], str]) -> RawLabel | Skip:
    if not isinstance(label, frozenset):
        return label
    if len(label) > 1:
        raise RankerValueError(
            f"{capitalised(where(row))} has several labels: {listing(sorted(label))}. Keep one, or pass "
            f"{option('task', 'multi_label_classification')}, which is for single texts."
        )
    return next(iter(label), Skip.MISSING_LABEL)


def _as_label_set(label: Any) -> tuple[str, ...] | Skip:
    if label is Skip.MISSING_LABEL:
        return ()
    if isinstance(label, Skip):
        return label
    if isinstance(label, str):
        return (label,)
    return tuple(sorted(label))


def _for_texts(embeddings: Any) -> Any:
    from flair.embeddings import DocumentPoolEmbeddings

    is_for_words = embeddings.embedding_type == "word-level" and not getattr(embeddings, "document_embedding", False)
    return DocumentPoolEmbeddings([embeddings]) if is_for_words else embeddings


class _WholeText(Task):
    def row_targets(self, example: Example) -> Sequence[Any]:
        return [example.target]

    def build_rnn_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.embeddings import DocumentRNNEmbeddings

        if embeddings.embedding_type == "word-level":
            embeddings = DocumentRNNEmbeddings([embeddings], bidirectional=True)
        return self.build_model(embeddings, label_type, classes, **options)

    def data_point(self, example: Example, label_type: str) -> Any:
        from flair.data import DataPair, Sentence

        point = Sentence(list(example.text.words))
        if example.text.second is not None:
            point = DataPair(point, Sentence(list(example.text.second)))
        for value in self.classes(example.target) if not self.regression else [str(example.target)]:
            point.add_label(label_type, value)
        return point


class _Classification(_WholeText):
    metric = "accuracy"
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "macro_f1", "micro_f1")

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        labels = [_only_label(label, row, where) for row, label in enumerate(labels)]
        # "nan" is how a gap in a numeric column arrives as text. Among names it is a name (the code of Min Nan).
        if "nan" in labels and all(isinstance(row, Skip) or as_number(row) is not None for row in labels):
            return [Skip.MISSING_LABEL if row == "nan" else row for row in labels]
        return list(labels)

    def warnings(self, classes: Sequence[str]) -> list[str]:
        found = []
        if "O" in classes:
            found.append("Plain Flair gives no label for the class 'O'. Use flair_ranker to predict it, or rename it.")
        gaps = sorted({"NA", "N/A", "n/a", "#N/A", "NaN", "NULL", "null", "?"} & set(classes))
        if gaps:
            found.append(f"{listing(gaps)} is taken as a class. If it marks a missing label, leave those empty.")
        return found

    def classes(self, target: str) -> Sequence[str]:
        return [target]


class _Regression(_WholeText):
    regression = True
    metric = "Pearson's r"
    metrics = ("pearson", "spearman", "rmse", "mae")
    flair_metric = ("correlation", "pearson")

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        targets: list[float | Skip] = []
        for row, given in enumerate(labels):
            label = _only_label(given, row, where)
            if isinstance(label, Skip):
                targets.append(label)
                continue
            number = as_number(label)
            if number is None or math.isinf(number):
                raise RankerValueError(
                    f"Regression needs a finite number in each row, and {where(row)} has {label!r}. "
                    f"Mend or remove that row, or pass {option('task', 'classification')} if the labels are classes."
                )
            targets.append(Skip.MISSING_LABEL if math.isnan(number) else number)
        return targets

    def classes(self, target: float) -> Sequence[str]:
        return []

    def encode(self, values: Sequence[float]) -> np.ndarray:
        return np.array(values, dtype=np.float64)

    def head_start(self, targets: np.ndarray) -> tuple[float, float]:
        return float(targets.mean()), float(targets.std())


class TextClassification(_Classification):
    name = "text_classification"
    level = LabelLevel.TEXT
    model_name = "TextClassifier"

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import TextClassifier

        return TextClassifier(
            _for_texts(embeddings), label_type, label_dictionary=label_dictionary(classes), multi_label=False, **options
        )


class MultiLabelClassification(_Classification):
    """A text without labels is an example of having none."""

    name = "multi_label_classification"
    level = LabelLevel.TEXT
    model_name = "TextClassifier"
    metric = "micro F1"
    metrics = ("micro_f1", "macro_f1")

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        if all(isinstance(label, Skip) for label in labels):  # Not labelled at all, as test sets often are.
            return list(labels)
        return [_as_label_set(label) for label in labels]

    def classes(self, target: Any) -> Sequence[str]:
        return target

    def encode(self, values: Sequence[tuple[str, ...]]) -> np.ndarray:
        numbers = numbered(name for row in values for name in row)
        matrix = np.zeros((len(values), len(numbers)), dtype=np.int64)
        for row, names in enumerate(values):
            matrix[row, [numbers[name] for name in names]] = 1
        return matrix

    def measure(
        self, examples: Sequence[Example], gold: np.ndarray, outputs: np.ndarray, numbers: Mapping[Any, int]
    ) -> float:
        # An estimator reads a single column as two classes.
        return measures.multi_label_f1(gold, outputs if gold.ndim == 2 else outputs[:, 1])

    def head_start(self, targets: np.ndarray) -> tuple[float, float]:
        # At the odds of a label, so that the first steps are not spent on learning that most are absent.
        return math.log(targets.mean() / (1 - targets.mean())), 1.0

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import TextClassifier

        return TextClassifier(
            _for_texts(embeddings), label_type, label_dictionary=label_dictionary(classes), multi_label=True, **options
        )


class PairClassification(_Classification):
    name = "pair_classification"
    level = LabelLevel.PAIR
    model_name = "TextPairClassifier"

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import TextPairClassifier

        return TextPairClassifier(
            _for_texts(embeddings), label_type, label_dictionary=label_dictionary(classes), multi_label=False, **options
        )


class TextRegression(_Regression):
    name = "text_regression"
    level = LabelLevel.TEXT
    model_name = "TextRegressor"

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import TextRegressor

        return TextRegressor(_for_texts(embeddings), label_type, **options)


class PairRegression(_Regression):
    name = "pair_regression"
    level = LabelLevel.PAIR
    model_name = "TextPairRegressor"

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import TextPairRegressor

        return TextPairRegressor(_for_texts(embeddings), label_type, **options)
