"""From logits to answers: classes, thresholds, numbers and spans."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flair_ranker.standalone.words import Words

NO_TAGS = ("O", "_", "")  # As in Flair.


class Fields(dict[str, Any]):
    """A dict whose keys are also attributes, so that it is written as JSON and read as `span.label`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one text.

    Attributes:
        value: A class, a number, a list of classes, or a list of spans or relations. None for a text without words.
            A span has `start`, `end`, `text`, `label` and `confidence`. A relation has `head`, `tail`, `label` and
            `confidence`. Each is a dict whose keys are also attributes.
        confidence: The probability of the class, or the lowest of several labels. None for a number or for no label.
    """

    value: Any = None
    confidence: float | None = None


def softmax(logits: np.ndarray) -> np.ndarray:
    """Over the last axis."""
    powers = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def rounded(probability: float) -> float:
    return round(float(probability), 4)


def best_class(logits: np.ndarray, labels: Sequence[str], min_confidence: float = 0.0) -> Prediction:
    """From logits [labels]. Below `min_confidence` the class is None."""
    probabilities = softmax(logits)
    confidence = rounded(probabilities.max())
    return Prediction(labels[int(probabilities.argmax())] if confidence >= min_confidence else None, confidence)


def classes_above(
    logits: np.ndarray, labels: Sequence[str], thresholds: Sequence[float], min_confidence: float = 0.0
) -> Prediction:
    """Every label whose probability is above its threshold, from logits [labels]."""
    probabilities = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    chosen = np.flatnonzero((probabilities > np.array(thresholds)) & (probabilities.round(4) >= min_confidence))
    confidence = rounded(probabilities[chosen].min()) if len(chosen) else None
    return Prediction([labels[number] for number in chosen.tolist()], confidence)


def listed(found: list[Fields], min_confidence: float = 0.0) -> Prediction:
    """Spans or relations as one answer."""
    found = [item for item in found if item["confidence"] >= min_confidence]
    return Prediction(found, min((item["confidence"] for item in found), default=None))


def span_at(text: str, start: int, end: int, **fields: Any) -> Fields:
    return Fields(start=start, end=end, text=text[start:end], **fields)


def tagged_spans(sentence: Words, logits: np.ndarray, tags: Sequence[str], *, joins_words: bool) -> list[Fields]:
    """The spans that the best tags mark.

    Args:
        sentence: The words, with their extents.
        logits: [words, tags].
        tags: The name of each output.
        joins_words: Whether the tags have prefixes such as B- and I-. Otherwise each tagged word is a span.
    """
    probabilities = softmax(logits)
    best = [tags[number] for number in probabilities.argmax(axis=1)]
    confidences = probabilities.max(axis=1)
    if joins_words:
        ranges = list(_marked_ranges(best))
    else:
        ranges = [(word, word + 1, tag) for word, tag in enumerate(best) if tag not in NO_TAGS]
    spans = []
    for first, stop, label in ranges:
        start = sentence.extents[first][0]
        end = sentence.extents[stop - 1][1]
        confidence = rounded(confidences[first:stop].mean())
        spans.append(span_at(sentence.text, start, end, label=label, confidence=confidence))
    return spans


def _marked_ranges(tags: Sequence[str]) -> Iterator[tuple[int, int, str]]:
    """The first word, the stop and the type of each span. Tags that contradict each other are read as Flair does."""
    first = 0
    votes: Counter[str] = Counter()
    previous_type = ""
    for word, tag in enumerate([*tags, "O"]):
        is_outside = tag in NO_TAGS
        prefix = tag[:2]
        span_type = tag[2:]
        starts_span = prefix in ("B-", "S-") or (prefix == "I-" and span_type != previous_type)
        if votes and (is_outside or starts_span):
            yield first, word, votes.most_common(1)[0][0]
            votes.clear()
        if not votes:
            first = word
        if not is_outside:
            votes[span_type] += 11 if starts_span else 10  # The opening tag wins a tie.
        previous_type = span_type
