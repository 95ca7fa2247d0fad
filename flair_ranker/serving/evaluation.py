"""Scores a trained model on labelled examples: with an interval, beside the trivial baseline, and with its doubts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from statistics import fmean
from typing import Any, TextIO

import numpy as np
from scipy import sparse

from flair_ranker.errors import listing
from flair_ranker.results.records import METRIC_NAMES, NO_LABEL, Evaluation
from flair_ranker.serving import metrics
from flair_ranker.serving.metrics import Scores
from flair_ranker.serving.predictor import PREDICTED, predict, words_read
from flair_ranker.tasks.base import Example, Task, numbered

_EXAMPLES_AT_ONCE = 2000
_NO_BASELINE = "span_tagging"  # No one answer fits every span. The trivial tagger marks nothing.


@dataclass(frozen=True)
class Split:
    """The examples of one task, and the model that predicts them."""

    head: Any
    task: Task
    metric: str
    examples: Sequence[Example]


@dataclass(frozen=True)
class _Outcome:
    scores: Scores
    baseline: Scores
    trials: float | None  # The independent decisions behind a share.
    confusion: Counter[tuple[str, str]]


def evaluate(splits: Sequence[Split], *, seed: int = 0, predictions: Path | None = None) -> Evaluation:
    """Several tasks count by the mean of their scores. `predictions` gets each example, laid out as Flair does it."""
    with ExitStack() as stack:
        file = (
            None
            if predictions is None
            else stack.enter_context(predictions.open("w", encoding="utf-8", errors="replace"))
        )
        outcomes = [_outcome(split, seed, file) for split in splits]
    scores, baseline = _means(splits, outcomes)
    names = [name for name in splits[0].task.metrics if all(name in split.task.metrics for split in splits)]
    metric = splits[0].metric if len({split.metric for split in splits}) == 1 else "micro_f1"
    trials = sum(outcome.trials or 0 for outcome in outcomes)
    confusion = {s.head.label_type: o.confusion for s, o in zip(splits, outcomes, strict=True) if not s.task.regression}
    doubts = [doubt for split, o in zip(splits, outcomes, strict=True) for doubt in _doubts(split, o, len(splits) > 1)]
    return Evaluation(
        metric=metric,
        score=float(scores[0]),
        interval=metrics.interval(scores, trials),
        baseline=float(baseline[0]),
        scores={name: fmean(float(outcome.scores[name][0]) for outcome in outcomes) for name in names},
        examples=sum(len(split.examples) for split in splits),
        confusion=confusion,
        warnings=tuple(doubts),
    )


def resampled(splits: Sequence[Split], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The score and the baseline's, each followed by its value in bootstrap samples that are the same for any model."""
    return _means(splits, [_outcome(split, seed, None) for split in splits])


def _means(splits: Sequence[Split], outcomes: Sequence[_Outcome]) -> tuple[np.ndarray, np.ndarray]:
    both = [
        (outcome.scores[split.metric], outcome.baseline[split.metric])
        for split, outcome in zip(splits, outcomes, strict=True)
    ]
    scores, baseline = np.mean(both, axis=0)
    return scores, baseline


def _outcome(split: Split, seed: int, file: TextIO | None) -> _Outcome:
    head, task, examples = split.head, split.task, split.examples
    groups = [example.group for example in examples]
    total, most, answers = metrics.resampler(groups, seed), words_read(head), []
    for start in range(0, len(examples), _EXAMPLES_AT_ONCE):
        points = [
            task.flair_point(example, head.label_type, most) for example in examples[start : start + _EXAMPLES_AT_ONCE]
        ]
        predict(head, points)
        answers += [
            point.get_label(PREDICTED).value if task.regression else _pairs(point, head.label_type) for point in points
        ]
        if file is not None:
            file.writelines(_lines(head, task, points))
    if task.regression:
        true = np.array([example.target for example in examples])
        scores = metrics.of_numbers(true, np.array(answers, dtype=float), total)
        return _Outcome(scores, metrics.of_numbers(true, np.full(len(true), true.mean()), total), None, Counter())
    return _of_classes(task, examples, answers, total)


def _of_classes(
    task: Task, examples: Sequence[Example], answers: list[Any], total: Callable[[Any], np.ndarray]
) -> _Outcome:
    """`answers` has the (true, predicted) pairs of each example."""
    confusion = Counter(pair for pairs in answers for pair in pairs)
    columns = numbered(name for pair in confusion for name in pair if name != NO_LABEL)

    def counted(name_of: Callable[[str, str], str]) -> np.ndarray:
        cells = [
            (row, columns[name]) for row, pairs in enumerate(answers) for p in pairs if (name := name_of(*p)) in columns
        ]
        places = np.array(cells, dtype=int).reshape(-1, 2).T
        return total(sparse.csr_array((np.ones(len(cells)), tuple(places)), shape=(len(answers), max(len(columns), 1))))

    true, given, right = (
        counted(lambda a, b: a),
        counted(lambda a, b: b),
        counted(lambda a, b: a if a == b else NO_LABEL),
    )
    counts = [
        (len(task.row_targets(e)), sum(a != b for a, b in pairs)) for e, pairs in zip(examples, answers, strict=True)
    ]
    decisions, wrong = total(np.array(counts)).T
    always = np.eye(1, true.shape[1], true[0].argmax()) * (task.name != _NO_BASELINE)
    baseline = metrics.of_classes(true * always, decisions[:, None] * always, true)
    unlabelled = decisions - true.sum(axis=1)  # Words tagged "O" may be the majority.
    majority = unlabelled if unlabelled[0] > true[0].max() else (true * always).sum(axis=1)
    trials = max(true[0].sum(), 1) * len({example.group for example in examples}) / len(examples)
    scores = metrics.of_classes(right, given, true) | {"accuracy": 1 - wrong / decisions}
    return _Outcome(scores, baseline | {"accuracy": majority / decisions}, float(trials), confusion)


def _pairs(point: Any, label_type: str) -> list[tuple[str, str]]:
    """(true, predicted) for each place with a label. Wrong and missed labels of one place are paired by name."""
    gold, predicted = _by_place(point, label_type), _by_place(point, PREDICTED)
    pairs = []
    for place in gold.keys() | predicted.keys():
        true, given = gold[place], predicted[place]
        pairs += [(name, name) for name in true & given]
        pairs += zip_longest(sorted(true - given), sorted(given - true), fillvalue=NO_LABEL)
    return pairs


def _by_place(point: Any, label_type: str) -> defaultdict[str, set[str]]:
    labels = defaultdict(set)
    for label in point.get_labels(label_type):
        if label.value != NO_LABEL:
            labels["" if label.data_point is point else label.unlabeled_identifier].add(label.value)
    return labels


def _lines(head: Any, task: Task, points: list[Any]) -> list[str]:
    if not task.regression:
        return list(head._print_predictions(points, head.label_type))
    return [f"{p.text}\t{p.get_label(head.label_type).value}\t{p.get_label(PREDICTED).value}\n" for p in points]


def _doubts(split: Split, outcome: _Outcome, is_one_of_several: bool) -> Iterator[str]:
    score, baseline = outcome.scores[split.metric], outcome.baseline[split.metric]
    lead = baseline - score if split.metric in metrics.LOWER_IS_BETTER else score - baseline
    subject = f"On {split.head.label_type!r}, the model" if is_one_of_several else "The model"
    if not min(lead[0], np.percentile(lead[1:], 2.5)) > 0:
        answer = "the mean" if split.task.regression else "the most frequent class"
        rival = "marking nothing" if split.task.name == _NO_BASELINE else f"always predicting {answer}"
        yield (
            f"{subject} is {'not clearly' if lead[0] > 0 else 'no'} better than the baseline of {rival}: "
            f"{METRIC_NAMES[split.metric]} {score[0]:.3f} against {baseline[0]:.3f} on {len(split.examples):,} "
            "examples."
        )
    true, given = ({pair[side] for pair in outcome.confusion} for side in (0, 1))
    if missed := sorted(true - given - {NO_LABEL}):
        yield f"{subject} never predicts the class{'es' * (len(missed) > 1)} {listing(missed)}."
