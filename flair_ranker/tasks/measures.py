"""The tasks' own measures, from a probe's held-out outputs [rows, columns]."""

from collections.abc import Callable, Set

import numpy as np

# Least squares pulls rare labels towards zero, so an F1 is taken at the best of these thresholds.
_THRESHOLDS = np.linspace(0.1, 0.5, 9)


def accuracy(gold: np.ndarray, outputs: np.ndarray) -> float:
    return float((outputs.argmax(axis=1) == gold).mean())


def correlation(gold: np.ndarray, outputs: np.ndarray) -> float:
    actual = gold[:, 0] - gold.mean()
    predicted = outputs[:, 0] - outputs.mean()
    scale = np.linalg.norm(actual) * np.linalg.norm(predicted)
    return float(actual @ predicted / scale) if scale else 0.0


def multi_label_f1(gold: np.ndarray, outputs: np.ndarray) -> float:
    return _best_f1(set(np.flatnonzero(gold)), lambda threshold: set(np.flatnonzero(outputs > threshold)))


def row_f1(gold: np.ndarray, outputs: np.ndarray, outside: int) -> float:
    """Micro F1 of all classes but `outside`."""

    def labelled(classes: np.ndarray) -> set[tuple[int, int]]:
        return {(row, number) for row, number in enumerate(classes.tolist()) if number != outside}

    return _best_f1(labelled(gold), lambda threshold: labelled(_decide(outputs, outside, threshold)))


def span_f1(gold: Set[tuple[int, int, int]], outputs: np.ndarray, outside: int | None, starts: np.ndarray) -> float:
    """A predicted span (start, stop, class) is a run of one class within a sentence. Sentences begin at `starts`."""

    def runs(threshold: float) -> set[tuple[int, int, int]]:
        classes = outputs.argmax(axis=1) if outside is None else _decide(outputs, outside, threshold)
        firsts = np.union1d(np.flatnonzero(np.diff(classes)) + 1, starts)
        spans = zip(firsts.tolist(), [*firsts[1:].tolist(), len(classes)], classes[firsts].tolist(), strict=True)
        return {span for span in spans if span[2] != outside}

    return _best_f1(gold, runs)


def _decide(outputs: np.ndarray, outside: int, threshold: float) -> np.ndarray:
    """The outputs of a row add up to 1. It gets a label if those of all labels together pass the threshold."""
    labels = np.where(np.arange(outputs.shape[1]) == outside, -np.inf, outputs).argmax(axis=1)
    return np.where(1 - outputs[:, outside] > threshold, labels, outside)


def _best_f1(gold: Set[object], predict: Callable[[float], Set[object]]) -> float:
    return max(2 * len(gold & found) / max(len(gold) + len(found), 1) for found in map(predict, _THRESHOLDS))
