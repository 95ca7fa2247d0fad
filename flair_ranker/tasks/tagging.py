"""Tasks with a label on each word."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from flair_ranker.data import tags
from flair_ranker.data.source import LabelLevel, RawLabel, Skip
from flair_ranker.errors import RankerValueError, listing, option
from flair_ranker.tasks import measures
from flair_ranker.tasks.base import Example, Task, label_dictionary

NAME_THE_TAGS = "Give their names, as in dataset.cast_column(column, Sequence(ClassLabel(names=['O', 'B-PER', ...])))."


def _tag_set(labels: Sequence[RawLabel | Skip]) -> set[str]:
    return {tag for row in labels if isinstance(row, tuple) for tag in row}


def holds_spans(labels: Sequence[RawLabel | Skip]) -> bool:
    return tags.marks_spans(_tag_set(labels))


def are_numbers(labels: Sequence[RawLabel | Skip]) -> bool:
    """Whether the tags are class numbers without their names, and so without an "O"."""
    found = _tag_set(labels)
    return bool(found) and all(tag.removeprefix("-").isdecimal() for tag in found)


class _Tagging(Task):
    level = LabelLevel.WORDS
    model_name = "SequenceTagger"

    def ranges(self, example: Example) -> Sequence[tuple[int, int]]:
        return [(word, word + 1) for word in range(len(example.text.words))]

    def head(self, model: Any) -> Any:
        return model.linear

    @abstractmethod
    def _dictionary(self, classes: Sequence[str]) -> Any: ...

    def build_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        # BIO has half the tags of BIOES, so each has more examples.
        from flair.models import SequenceTagger

        defaults = {"tag_format": "BIO", "use_crf": False, "use_rnn": "rnn" in options, "reproject_embeddings": False}
        defaults |= {"dropout": 0.1, "locked_dropout": 0.0, "word_dropout": 0.0}
        return SequenceTagger(embeddings, self._dictionary(classes), label_type, **defaults | options)

    def build_rnn_model(self, embeddings: Any, label_type: str, classes: Sequence[str], **options: Any) -> Any:
        from flair.models import SequenceTagger

        return SequenceTagger(embeddings, self._dictionary(classes), label_type, **options)


class SpanTagging(_Tagging):
    name = "span_tagging"
    metric = "span F1"

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        if are_numbers(labels):
            raise RankerValueError(f"The tags are numbers, which mark no spans. {NAME_THE_TAGS}")
        return [tags.decode(row) if isinstance(row, tuple) else row for row in labels]

    def classes(self, target: Sequence[tags.Span]) -> Sequence[str]:
        return [span.label for span in target]

    def row_targets(self, example: Example) -> Sequence[str]:
        return tags.word_classes(example.target, len(example.text.words))

    def measure(
        self, examples: Sequence[Example], gold: np.ndarray, outputs: np.ndarray, numbers: Mapping[Any, int]
    ) -> float:
        starts = np.cumsum([0, *(len(example.text.words) for example in examples[:-1])])
        spans = {
            (first + start, first + stop, numbers[label])
            for first, example in zip(starts.tolist(), examples, strict=True)
            for start, stop, label in example.target
        }
        return measures.span_f1(spans, outputs, numbers.get(tags.OUTSIDE), starts)

    def data_point(self, example: Example, label_type: str) -> Any:
        from flair.data import Sentence

        sentence = Sentence(list(example.text.words))
        for start, stop, label in example.target:
            sentence[start:stop].add_label(label_type, label)
        return sentence

    def _dictionary(self, classes: Sequence[str]) -> Any:
        dictionary = label_dictionary(classes)
        dictionary.span_labels = True
        return dictionary


class TokenTagging(_Tagging):
    name = "token_tagging"
    metric = "token F1"
    metrics = ("micro_f1", "macro_f1", "accuracy")

    def parse(self, labels: Sequence[RawLabel | Skip], where: Callable[[int], str]) -> list[Any]:
        has_prefixes = holds_spans(labels)

        def classes(row: tuple[str, ...]) -> tuple[str, ...]:
            if has_prefixes:
                return tags.word_classes(tags.decode(row), len(row))
            return tuple(tags.OUTSIDE if tag in tags.UNTAGGED else tag for tag in row)

        return [classes(row) if isinstance(row, tuple) else row for row in labels]

    def warnings(self, classes: Sequence[str]) -> list[str]:
        if are_numbers([tuple(classes)]):
            return [f"The tags are numbers, so each is a class and no spans are read. {NAME_THE_TAGS}"]
        return []

    def classes(self, target: Sequence[str]) -> Sequence[str]:
        return target

    def row_targets(self, example: Example) -> Sequence[str]:
        return example.target

    def data_point(self, example: Example, label_type: str) -> Any:
        from flair.data import Sentence

        sentence = Sentence(list(example.text.words))
        for token, tag in zip(sentence, example.target, strict=True):
            if tag != tags.OUTSIDE:  # Flair never predicts "O", and would count each as a miss.
                token.add_label(label_type, tag)
        return sentence

    def _dictionary(self, classes: Sequence[str]) -> Any:
        prefixed = [name for name in classes if name.startswith(("B-", "I-", "S-"))]
        if prefixed:
            raise RankerValueError(
                f"Flair's tagger would read the tags {listing(prefixed)} as the parts of spans. "
                f"Rename them, or pass {option('task', 'span_tagging')} if that is what they are."
            )
        return label_dictionary(classes)
