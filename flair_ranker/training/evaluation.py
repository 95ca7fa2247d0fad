"""Evaluates a model with Flair, and counts which label it gave where which was true."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from pathlib import Path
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


def evaluate(model: Any, split: Any, predictions: Path, arguments: Mapping[str, Any]) -> float:
    result = model.evaluate(
        split,
        gold_label_type=model.label_type,
        out_path=predictions,
        mini_batch_size=arguments["eval_batch_size"],
        main_evaluation_metric=arguments["main_evaluation_metric"],
        exclude_labels=arguments.get("exclude_labels"),
        gold_label_dictionary=arguments.get("gold_label_dictionary_for_eval"),
    )
    return float(result.main_score)
