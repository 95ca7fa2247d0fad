"""The recipe for a text classifier with few labels: contrastive tuning under a linear head, judged out of fold.

The same held-out predictions give the score, the temperature, and the choice against a head on frozen features.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from flair_ranker.budget import Budget
from flair_ranker.data.carving import folds
from flair_ranker.inference.evaluation import Split, resampled
from flair_ranker.inference.heads import Head
from flair_ranker.inference.held_out import read_whole, with_logits
from flair_ranker.log import log
from flair_ranker.results.records import OUT_OF_FOLD
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.training import contrastive
from flair_ranker.training.building import Candidate
from flair_ranker.training.calibration import confidence_scale, scale_head
from flair_ranker.training.contrastive import TextEncoder
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.head_start import ridge_head
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.progress import training_bar

MOST_EXAMPLES = 400  # At 300, ordinary fine-tuning is already as good.
MOST_CLASSES = 8  # A batch then has eight texts of each. With 14 classes, ordinary fine-tuning was better.
FOLDS = 4
_FEWEST_HELD_OUT = 8
_ENOUGH_DEV = 50  # A smaller dev split says less than cross-validation does.
_INVERSE_PENALTY = 10.0  # For centred features of length 1.
_NEVER = -1e3  # The logit of a class without a train example.
_CLEARLY = 5  # The frozen head wins if it is ahead in all but this percentage of the bootstrap samples.


def has_few_labels(task: str, examples: int, classes: int) -> bool:
    return task == "text_classification" and examples <= MOST_EXAMPLES and classes <= MOST_CLASSES


def applies(candidate: Candidate, tasks: TaskSet, options: Mapping[str, Any]) -> bool:
    """A training option of any kind asks for Flair's own loop, as does a time budget."""
    is_default = not options and candidate.layers == LayerChoice() and candidate.options == FlairOptions()
    data = tasks[0]
    is_few = len(tasks) == 1 and has_few_labels(data.task.name, len(data.splits["train"]), len(data.report.labels))
    return is_few and is_default and candidate.limit is None and candidate.encoder.has_layers


@dataclass(frozen=True)
class Fitted:
    """What `fit` found.

    Attributes:
        steps: Those that the delivered model took. With 0, it is a head on frozen features.
        out_of_fold: The train examples, each answered by a model like it that did not see it. None without folds.
        frozen_head: By the name of a split or "cross_validation", the answers of a head on frozen features.
        reason: Why a head was delivered, if one was.
        warnings: For the steps that there was too little data for.
        seconds: By phase.
    """

    steps: int
    out_of_fold: Split | None
    frozen_head: dict[str, Split]
    reason: str | None
    warnings: list[str]
    seconds: dict[str, float]


def fit(head: Head, data: TaskData, learning_rate: float, half: torch.dtype | None) -> Fitted:
    """Train the model of `head` in place, on every train example. It must be a `plain` one."""
    clock = Budget()
    with clock.phase("training"):
        run = _Run(head, data, learning_rate, half)
        train = run.rows["train"]
        has_dev = len(run.rows.get("dev", ())) >= _ENOUGH_DEV
        parts = [] if has_dev else run.folds()
        frozen = run.encoder.features(range(len(run.examples)))
        frozen_layer = run.frozen_head(frozen, train)
        frozen_head = {
            name: run.split(rows, _logits(frozen_layer, frozen[rows])) for name, rows in run.held_out.items()
        }

        with training_bar((len(parts) + 1) * contrastive.STEPS) as bar:
            with clock.phase("cross-validation"):
                judged, tuned_logits, frozen_logits = run.cross_validate(parts, frozen, bar.update)
            layer = None
            if has_dev:
                layer = run.tuned_head(train, bar.update)
                judged = run.rows["dev"]
                tuned_logits = _logits(layer, run.encoder.features(judged))
                frozen_logits = _logits(frozen_layer, frozen[judged])
            reason = run.why_frozen(judged, tuned_logits, frozen_logits) if judged else None
            if reason is not None:
                run.encoder.reset()
                layer = frozen_layer
            elif layer is None:
                layer = run.tuned_head(train, bar.update)

    logits = tuned_logits if reason is None else frozen_logits
    warnings = []
    if judged:
        scale = confidence_scale(logits, run.labels[judged])
        scale_head(layer, scale)
        logits = scale * logits
    else:
        warnings.append("There are too few examples to cross-validate, so the confidences are not calibrated.")
    head.task.head(head.model).load_state_dict(layer.state_dict())
    if parts:
        frozen_head[OUT_OF_FOLD] = run.split(judged, frozen_logits)
    return Fitted(
        steps=contrastive.STEPS if reason is None else 0,
        out_of_fold=run.split(judged, logits) if parts else None,
        frozen_head=frozen_head,
        reason=reason,
        warnings=warnings,
        seconds=clock.phases,
    )


class _Run:
    """The examples of all splits are numbered through, and called rows."""

    def __init__(self, head: Head, data: TaskData, learning_rate: float, half: torch.dtype | None) -> None:
        assert head.plain is not None
        self._head = head
        self._data = data
        self._learning_rate = learning_rate
        self._classes = len(head.labeller.labels)
        self.examples = [example for split in data.splits.values() for example in split]
        numbers = iter(range(len(self.examples)))
        self.rows = {name: [next(numbers) for _ in split] for name, split in data.splits.items()}
        self.held_out = {name: rows for name, rows in self.rows.items() if name != "train"}
        self.labels = np.array([head.labeller.labels.index(example.target) for example in self.examples])
        self._inputs = read_whole(head, self.examples)
        self.encoder = TextEncoder(head.plain, [item.words for item in self._inputs], half)

    def folds(self) -> list[list[int]]:
        """The rows of each, or none if some fold would leave a single class to train on."""
        train = self.rows["train"]
        groups = [self.examples[row].group for row in train]
        places = folds(groups, [[self.examples[row].target] for row in train], FOLDS, self._data.seed)
        parts = [[train[place] for place in part] for part in places if part]
        is_enough = all(len(set(self.labels[self._others(part)])) > 1 for part in parts)
        return parts if is_enough and len(train) >= _FEWEST_HELD_OUT else []

    def cross_validate(
        self, parts: Sequence[list[int]], frozen: torch.Tensor, on_step: Callable[[], object]
    ) -> tuple[list[int], np.ndarray, np.ndarray]:
        """The held-out rows in order, and their logits from a tuned model and from a head on the frozen features."""
        tuned = np.zeros((len(self.examples), self._classes))
        untuned = tuned.copy()
        for number, part in enumerate(parts, start=1):
            log.info(f"Cross-validation: fold {number} of {len(parts)}")
            others = self._others(part)
            layer = self.tuned_head(others, on_step)
            tuned[part] = _logits(layer, self.encoder.features(part))
            untuned[part] = _logits(self.frozen_head(frozen, others), frozen[part])
        rows = sorted(row for part in parts for row in part)
        return rows, tuned[rows], untuned[rows]

    def tuned_head(self, rows: list[int], on_step: Callable[[], object]) -> torch.nn.Linear:
        """Tune the encoder from its first weights, and fit a head on it."""
        self.encoder.reset()
        self.encoder.tune(rows, self.labels, self._learning_rate, self._data.seed, on_step)
        return self._only_seen(_logistic_head(self.encoder.features(rows), self.labels[rows], self._classes), rows)

    def frozen_head(self, features: torch.Tensor, rows: list[int]) -> torch.nn.Linear:
        return self._only_seen(ridge_head(features[rows], torch.from_numpy(self.labels[rows]), self._classes), rows)

    def split(self, rows: list[int], logits: np.ndarray) -> Split:
        examples = [self.examples[row] for row in rows]
        answers = with_logits(self._head, examples, [self._inputs[row] for row in rows], logits)
        return Split(self._head, self._data.metric, examples, answers)

    def why_frozen(self, rows: list[int], tuned_logits: np.ndarray, frozen_logits: np.ndarray) -> str | None:
        """A sentence, if the head on frozen features is clearly better on these rows."""
        tuned, _ = resampled([self.split(rows, tuned_logits)], self._data.seed)
        frozen, _ = resampled([self.split(rows, frozen_logits)], self._data.seed)
        if np.percentile(frozen[1:] - tuned[1:], _CLEARLY) <= 0:
            return None
        return (
            f"A head on frozen features scored {frozen[0]:.3f} on held-out examples, and fine-tuning {tuned[0]:.3f}. "
            "So the head was delivered."
        )

    def _others(self, part: Sequence[int]) -> list[int]:
        return sorted(set(self.rows["train"]) - set(part))

    def _only_seen(self, layer: torch.nn.Linear, rows: list[int]) -> torch.nn.Linear:
        unseen = sorted(set(range(self._classes)) - set(self.labels[rows]))
        layer.weight.data[unseen] = 0.0
        layer.bias.data[unseen] = _NEVER
        return layer


def _logistic_head(features: torch.Tensor, labels: np.ndarray, classes: int) -> torch.nn.Linear:
    """From features [rows, width]. The centring and scaling that the penalty needs are folded into the layer."""
    centre = features.mean(dim=0)
    length = float((features - centre).norm(dim=1).mean()) or 1.0
    fitted = LogisticRegression(C=_INVERSE_PENALTY, max_iter=1000).fit(((features - centre) / length).numpy(), labels)
    weights = torch.from_numpy(fitted.coef_).float() / length
    bias = torch.from_numpy(fitted.intercept_).float() - weights @ centre
    layer = torch.nn.Linear(features.shape[1], classes)
    layer.weight.data.zero_()
    layer.bias.data.zero_()
    seen = fitted.classes_[-len(weights) :]  # Of two classes, only the second has weights.
    layer.weight.data[seen] = weights
    layer.bias.data[seen] = bias
    return layer


@torch.no_grad()
def _logits(layer: torch.nn.Linear, features: torch.Tensor) -> np.ndarray:
    return layer(features).double().numpy()
