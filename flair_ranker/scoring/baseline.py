"""What the probe reaches without a pretrained model: on a bag of words."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from flair_ranker.data.source import Query
from flair_ranker.scoring.scores import TaskScore
from flair_ranker.scoring.task import TaskScorer
from flair_ranker.tasks.task_data import TaskData

_TERMS = 1024  # The most frequent ones. The probe then costs about as much as for one model.
_ROWS_AT_ONCE = 4096


def score_baseline(data: TaskData, fraction: float, scorer: TaskScorer) -> TaskScore:
    """`scorer` is a new one of the models' kind, so that the baseline is fitted and tested on the same rows."""
    examples = data.groups.examples(0, fraction)
    bags = [bag for example in examples for bag in _bags(data.task.query(data.sample[example]))]
    parts = data.task.ranges_in_a_row
    if parts > 1:
        rows_of_bags = (bags[start : start + parts] for start in range(0, len(bags), parts))
        bags = [[f"{part} {term}" for part, bag in enumerate(row) for term in bag] for row in rows_of_bags]
    # The constant term keeps the vocabulary from being empty.
    vectorizer = TfidfVectorizer(analyzer=lambda bag: [*bag, ""], max_features=_TERMS, sublinear_tf=True)
    features = sparse.csr_array(vectorizer.fit_transform(bags), dtype=np.float32)

    rows = torch.from_numpy(data.groups.rows_of(examples))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        batch = slice(start, start + _ROWS_AT_ONCE)
        scorer.add_rows({-1: torch.from_numpy(features[batch].toarray())}, rows[batch])
    return scorer.result()


def _bags(query: Query) -> Iterator[list[str]]:
    words = query.text.words
    if query.ranges is not None:
        for start, stop in query.ranges:
            around = [f"before {word}" for word in words[max(start - 1, 0) : start]]
            around += [f"after {word}" for word in words[stop : stop + 1]]
            yield [term.lower() for term in around] + [term for word in words[start:stop] for term in _spelling(word)]
    elif query.text.second is None:
        yield _stems(words)
    else:
        first = set(_stems(words))
        second = set(_stems(query.text.second))
        overlap = round(10 * len(first & second) / len(first | second))
        bag = [f"both {word}" for word in first & second] + [f"one {word}" for word in first ^ second]
        yield bag + [f"overlap {step} {step <= overlap}" for step in range(1, 11)]


def _stems(words: Sequence[str]) -> list[str]:
    """The first letters of each word, so that a small vocabulary covers more. Chinese and Japanese go by character."""
    return [piece[:5] for word in words for piece in re.findall(r"[\u3040-\u9fff]|[^\u3040-\u9fff]+", word.lower())]


def _spelling(word: str) -> list[str]:
    shape = "".join("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    return [f"word {word.lower()}", f"end {word[-3:].lower()}", "shape " + re.sub(r"(.)\1+", r"\1", shape)]
