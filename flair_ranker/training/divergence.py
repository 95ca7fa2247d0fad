"""Notices a run whose learning rate was too high."""

import math
from contextlib import ExitStack
from statistics import median
from typing import Any

import torch
from flair.trainers.plugins import MetricRecord, TrainerPlugin

from flair_ranker.errors import RankerError, option
from flair_ranker.log import log
from flair_ranker.training.model import BuiltModel

_BLOWN_UP = 3.0  # Times the loss of guessing.
_FLAT = 0.02  # The spread of the head's outputs over different texts, in logits or standard deviations of the target.
_FAR_FROM_FLAT = 10 * _FLAT  # A hundred times as many outputs could not bring such a spread down to flat.
_EXAMPLES = 48
_FEWEST_STEPS = 50


class DivergedError(RankerError):
    """Training failed in a way that a lower learning rate may mend."""

    def __init__(self, symptom: str) -> None:
        """`symptom` is one or more sentences."""
        super().__init__(symptom)
        self.symptom = symptom

    def __str__(self) -> str:
        return f"Training diverged: {self.symptom} Try a lower {option('learning_rate')}, or use_amp=False."


class LateDivergenceError(DivergedError):
    """The time budget does not pay for a second start."""


class DivergencePlugin(TrainerPlugin):
    """A loss that is not finite always raises. A run that ends blown up or collapsed raises if `will_retry`."""

    def __init__(self, built: BuiltModel, *, will_retry: bool, losses: list[float] | None = None) -> None:
        """`losses` are those of the steps before a resumption. The list is added to."""
        super().__init__()
        self._built = built
        self._will_retry = will_retry
        self._resumes = bool(losses)
        self._losses = [] if losses is None else losses
        self.warnings: list[str] = []

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        if not self._resumes:
            self._losses.clear()
        self._is_bold = parameters["learning_rate"] > 1e-3

    @TrainerPlugin.hook
    def metric_recorded(self, record: MetricRecord) -> None:
        if tuple(record.name) == ("train", "batch_loss"):
            self._losses.append(record.value)
            if not math.isfinite(record.value):
                raise DivergedError(f"the loss is {record.value} at step {record.global_step}.")

    @TrainerPlugin.hook
    def after_training_loop(self) -> None:
        self.check(can_retry=self._will_retry)

    def check(self, *, can_retry: bool) -> None:
        symptom = self._symptom()
        if symptom is None:
            return
        error = DivergedError(f"{symptom}.")
        if can_retry:
            raise error
        self.warnings.append(str(error))
        log.warning(str(error))

    def _symptom(self) -> str | None:
        if not self._losses or not self._built.encoder.is_trainable:  # Flair's `train` anneals, and keeps the best.
            return None
        # The first loss may be lower by luck, or because the head starts from the probe.
        classes = max([2, *(head.out_features for head in self._built.heads)])
        guessing = max(self._losses[0], self._built.target_spread**2 if self._built.regresses else math.log(classes))
        last = median(self._losses[-max(len(self._losses) // 10, 5) :])
        if last > _BLOWN_UP * guessing:
            return f"the loss rose to {last:.3g}, where guessing gives {guessing:.3g}"
        # A short and gentle run has not had the time to tell texts apart.
        if (self._is_bold or len(self._losses) >= _FEWEST_STEPS) and not self._output_spread() > _FLAT:
            return "the model gives every text the same output"
        return None

    @torch.no_grad()
    def _output_spread(self) -> float:
        train = self.corpus.train
        outputs = dict.fromkeys(self._built.heads, torch.empty(0))

        def keep(head: Any, inputs: Any, output: torch.Tensor) -> None:
            outputs[head] = torch.cat([outputs[head], output.reshape(-1, head.out_features).cpu()])

        self.model.eval()
        with ExitStack() as hooks:
            for head in outputs:
                hooks.enter_context(head.register_forward_hook(keep))
            for index in range(0, len(train), max(len(train) // _EXAMPLES, 1)):
                self.model.forward_loss([train[index]])
                spreads = [float(rows.std(dim=0).max()) for rows in outputs.values() if len(rows) > 1]
                if max(spreads, default=0) > _FAR_FROM_FLAT * self._built.target_spread:
                    break
        return max(spreads, default=math.inf) / self._built.target_spread
