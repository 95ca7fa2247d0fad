"""Tasks on spans that are given: a class for each span, or for each ordered pair of them."""

from collections.abc import Callable, Sequence
from itertools import permutations
from typing import Any

from flair_ranker.data.source import LabelLevel, RawLabel, Relations, Skip
from flair_ranker.data.tags import OUTSIDE
from flair_ranker.tasks.base import Example, Task, label_dictionary
from flair_ranker.tasks.tagging import SpanTagging


class SpanClassification(Task):
    name = "span_classification"
    level = LabelLevel.WORDS
    model_name = "SpanClassifier"
    metric = "accuracy"
    metrics = ("accuracy", "macro_f1", "micro_f1")
    _tagging = SpanTagging()  # The labels are the same. Only what is predicted differs.

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        return [spans or Skip.NO_SPANS for spans in self._tagging.parse(labels, where)]

    def classes(self, target: Any) -> Sequence[str]:
        return self._tagging.classes(target)

    def ranges(self, example: Example) -> Sequence[tuple[int, int]]:
        return [span[:2] for span in example.target]

    def row_targets(self, example: Example) -> Sequence[str]:
        return self.classes(example.target)

    def data_point(self, example: Example, label_type: str) -> Any:
        return self._tagging.data_point(example, label_type)

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import SpanClassifier

        return SpanClassifier(
            embeddings, label_dictionary(classes), label_type=label_type, **{"pooling_operation": "average"} | options
        )


class RelationExtraction(Task):
    """Every ordered pair of entities in a sentence is a candidate, and those without a label are "O"."""

    name = "relation_extraction"
    level = LabelLevel.RELATIONS
    model_name = "RelationExtractor"
    metric = "relation F1"
    ranges_in_a_row = 2

    def __init__(self, entity_type: str) -> None:
        self._entity_type = entity_type

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        return list(labels)

    def classes(self, target: Relations) -> Sequence[str]:
        return [label for _, label in target.links]

    def ranges(self, example: Example) -> Sequence[tuple[int, int]]:
        return [entity[:2] for pair in permutations(example.target.entities, 2) for entity in pair]

    def row_targets(self, example: Example) -> Sequence[str]:
        links = dict(example.target.links)
        return [links.get(pair, OUTSIDE) for pair in permutations(range(len(example.target.entities)), 2)]

    def data_point(self, example: Example, label_type: str) -> Any:
        from flair.data import Relation, Sentence

        sentence = Sentence(list(example.text.words))
        spans = [sentence[entity.start : entity.stop] for entity in example.target.entities]
        for span, entity in zip(spans, example.target.entities, strict=True):
            span.add_label(self._entity_type, entity.label)
        for (head, tail), label in example.target.links:
            Relation(spans[head], spans[tail]).add_label(label_type, label)
        return sentence

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import RelationExtractor

        dictionary = label_dictionary([OUTSIDE, *classes])
        return RelationExtractor(embeddings, label_type, self._entity_type, label_dictionary=dictionary, **options)
