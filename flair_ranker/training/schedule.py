"""A learning-rate schedule that ends when the steps or the time do, so that a run is finished and not cut off."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from flair.trainers.plugins import TrainerPlugin, TrainingInterrupt

from flair_ranker.errors import OutOfTimeError
from flair_ranker.training.checkpoints import ResumableSampler

FINISHED = "The schedule has ended"
_EVALUATION_COST = 0.45  # Of an example in evaluation, against one in training.
_SAVED_BYTES_A_SECOND = 3e8


@dataclass(frozen=True)
class Limit:
    steps: float = math.inf
    deadline: float = math.inf  # For the evaluated and saved model, on the wall clock.
    cut_to: float = math.inf  # The steps that are expected, where they are fewer than the recipe's.
    gives_up: bool = False  # At the deadline. Otherwise the schedule is fitted to it.
    is_probe_alone: bool = False  # The head is fitted in closed form, and nothing is trained further.


class SchedulePlugin(TrainerPlugin):
    """Flair's warm-up and linear decay. Each step takes its share of the schedule that is left."""

    def __init__(self, limit: Limit, held_out: int, warm_up: float | None, sampler: ResumableSampler | None) -> None:
        """Time is kept back to evaluate `held_out` examples. Without `warm_up`, the rate is left to another plugin.

        With the `sampler`, the last epoch is cut short and still evaluated, so that it can be the best one.
        """
        super().__init__()
        self._sampler = sampler
        self._limit, self._held_out, self._warm_up = limit, held_out, warm_up
        self.scheduler = self  # Where a checkpoint looks for a schedule's state.
        self.progress, self.steps = 0.0, 0

    def state_dict(self) -> dict[str, Any]:
        return {"progress": self.progress, "steps": self.steps}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.progress, self.steps = state["progress"], state["steps"]

    @TrainerPlugin.hook
    def after_setup(self, dataset_size: int, mini_batch_size: int, max_epochs: int, **others: Any) -> None:
        self.planned = min(math.ceil(dataset_size / mini_batch_size) * max_epochs, self._limit.steps)
        self._rates = [group["lr"] for group in self.trainer.optimizer.param_groups]
        self._steps_to_evaluate = _EVALUATION_COST * self._held_out / mini_batch_size
        self._seconds_to_save = 0.3 + sum(weight.nbytes for weight in self.model.parameters()) / _SAVED_BYTES_A_SECOND
        self._start, self._timed = time.time(), 0

    @TrainerPlugin.hook
    def before_training_batch(self, **batch: Any) -> None:
        if (warm_up := self._warm_up) is not None:
            factor = self.progress / warm_up if self.progress < warm_up else (1 - self.progress) / (1 - warm_up)
            for group, rate in zip(self.trainer.optimizer.param_groups, self._rates, strict=True):
                group["lr"] = rate * factor

    @TrainerPlugin.hook
    def after_training_batch(self, **batch: Any) -> None:
        self._timed, now, left = self._timed + 1, time.time(), self.planned - self.steps
        if self._limit.gives_up and now > self._limit.deadline:
            raise OutOfTimeError
        if not self._limit.gives_up:
            seconds = self._limit.deadline - now - self._seconds_to_save
            fitting = seconds / max((now - self._start) / self._timed, 1e-9) - self._steps_to_evaluate
            # The first steps are slow, and say little about the rest.
            left = min(left, max(fitting + 1, 1 if self._timed > 3 or seconds <= 0 else 20))
        self.steps += 1
        self.progress += (1 - self.progress) / max(left, 1)
        is_last_of_all = self.steps >= self.planned < self._limit.steps  # Flair's loop then ends by itself.
        if left <= 1 and not is_last_of_all:
            if self._sampler is None:
                raise TrainingInterrupt(f"{FINISHED} after {self.steps:,} steps")
            self._sampler.is_stopped = True

    @TrainerPlugin.hook
    def before_training_epoch(self, **epoch: Any) -> None:
        if self._sampler is not None and self._sampler.is_stopped:
            raise TrainingInterrupt(f"{FINISHED} after {self.steps:,} steps")
