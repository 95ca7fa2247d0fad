"""Makes a classifier's confidences mean what they say, and chooses its thresholds, from held-out logits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from flair_ranker.inference.evaluation import Split
from flair_ranker.inference.heads import Head
from flair_ranker.inference.held_out import read_whole, with_logits
from flair_ranker.standalone.answers import softmax
from flair_ranker.tasks.base import Example

FEWEST_EXAMPLES = 20  # Of a dev split.
_SCALES = np.geomspace(0.02, 20, 121)
_THRESHOLDS = np.arange(0.05, 0.951, 0.025)
_POSITIVES_FOR_HALF = 40  # A label with so many examples gets the mean of its own threshold and the common one.


def confidence_scale(logits: np.ndarray, labels: np.ndarray) -> float:
    """One over the temperature at which the best class's probability best predicts whether it is right.

    Args:
        logits: [examples, classes], of examples that the model was not trained on.
        labels: [examples], the number of each true class.
    """
    is_right = logits.argmax(axis=1) == labels
    # As in Platt scaling: a few right answers do not prove that there is never a wrong one.
    targets = (is_right * len(labels) + 1) / (len(labels) + 2)

    def loss(scale: float) -> float:
        confidences = softmax(scale * logits).max(axis=1).clip(1e-9, 1 - 1e-9)
        return -float(np.mean(targets * np.log(confidences) + (1 - targets) * np.log1p(-confidences)))

    return float(min(_SCALES, key=loss))


def thresholds_for(logits: np.ndarray, labels: np.ndarray, metric: str) -> np.ndarray:
    """For each label, the probability above which it is given. A rare label's stays near the common one.

    Args:
        logits: [examples, labels], of examples that the model was not trained on.
        labels: [examples, labels], true where one applies.
        metric: "micro_f1" or "macro_f1".
    """
    probabilities = expit(logits)
    given = np.array([(probabilities > threshold).sum(axis=0) for threshold in _THRESHOLDS])  # [thresholds, labels]
    right = np.array([((probabilities > threshold) & labels).sum(axis=0) for threshold in _THRESHOLDS])
    true = labels.sum(axis=0)
    if metric == "macro_f1":
        gains = 2 * right / np.maximum(given + true, 1)
        scores = gains.mean(axis=1)
    else:
        scores = 2 * right.sum(axis=1) / np.maximum(given.sum(axis=1) + true.sum(), 1)
        gains = right - scores.max() / 2 * given  # An answer adds to micro F1 if its chance is above half of it.
    common = _best_threshold(scores, 0.5)
    each = np.array([_best_threshold(column, common) for column in gains.T])
    weights = true / (true + _POSITIVES_FOR_HALF)
    return np.round(weights * each + (1 - weights) * common, 3)


def _best_threshold(scores: np.ndarray, default: float) -> float:
    """Of equally good ones, the nearest to the default."""
    best = _THRESHOLDS[scores >= scores.max() - 1e-12]
    return float(best[np.abs(best - default).argmin()])


@torch.no_grad()
def scale_head(layer: torch.nn.Linear, scale: float) -> None:
    """In the weights, so that plain Flair and the exports have it too."""
    layer.weight.mul_(scale)
    layer.bias.mul_(scale)


def can_calibrate(head: Head, dev: Sequence[Example], model_options: Any) -> bool:
    """For a classifier of texts or pairs with our output layer. Thresholds that the user gave stay."""
    is_classifier = not head.labeller.labels_words and not head.task.regression
    is_users = "decoder" in model_options or "multi_label_threshold" in model_options
    return is_classifier and not is_users and len(dev) >= FEWEST_EXAMPLES


def calibrate_on(head: Head, metric: str, dev: Sequence[Example]) -> Split:
    """Set the model's temperature, or its thresholds. Gives the examples with the answers that it then gives."""
    inputs = read_whole(head, dev)
    logits = np.array(head.logits(inputs))
    names = head.labeller.labels
    if head.labeller.thresholds:
        labels = np.array([[name in example.target for name in names] for example in dev])
        thresholds = dict(zip(names, thresholds_for(logits, labels, metric).tolist(), strict=True))
        head.model.multi_label_threshold = {"default": 0.5, **thresholds}
        head = Head(head.model, head.record)
    else:
        scale = confidence_scale(logits, np.array([names.index(example.target) for example in dev]))
        scale_head(head.task.head(head.model), scale)
        logits *= scale
    return Split(head, metric, dev, with_logits(head, dev, inputs, logits))
