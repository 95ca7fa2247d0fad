"""Counts which label a model gave where which was true, while Flair evaluates it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from typing import Any

from flair_ranker.data.tags import OUTSIDE

Confusion = Counter[tuple[str, str]]


@contextmanager
def counting(model: Any) -> Iterator[dict[str, Confusion]]:
    """By label type, for the latest evaluation that wrote its predictions. Flair reports no confusion matrix."""
    heads = [head for head in getattr(model, "tasks", {"": model}).values() if hasattr(head, "_print_predictions")]
    counts: dict[str, Confusion] = {}
    for head in heads:
        head.evaluate = partial(_evaluate, head, counts)
        head._print_predictions = partial(_count, head, counts)
    try:
        yield counts
    finally:
        for head in heads:
            del head.evaluate, head._print_predictions


def _evaluate(head: Any, counts: dict[str, Confusion], *arguments: Any, **options: Any) -> Any:
    counts[head.label_type] = Counter()
    return type(head).evaluate(head, *arguments, **options)


def _count(head: Any, counts: dict[str, Confusion], batch: list[Any], label_type: str) -> Any:
    for point in batch:
        gold, predicted = _by_place(point, label_type), _by_place(point, "predicted")
        for place in gold.keys() | predicted.keys():
            true, given = gold[place], predicted[place]
            counts[head.label_type].update((name, name) for name in true & given)
            counts[head.label_type].update(zip_longest(sorted(true - given), sorted(given - true), fillvalue=OUTSIDE))
    return type(head)._print_predictions(head, batch, label_type)


def _by_place(point: Any, label_type: str) -> defaultdict[str, set[str]]:
    labels = defaultdict(set)
    for label in point.get_labels(label_type):
        if label.value != OUTSIDE:
            labels[label.unlabeled_identifier].add(label.value)
    return labels
