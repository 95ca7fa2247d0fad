"""A learning-rate schedule that ends when the steps or the time do, so that a run is finished and not cut off."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flair.trainers.plugins import TrainerPlugin, TrainingInterrupt

from flair_ranker.errors import OutOfTimeError
from flair_ranker.inference.card import TaskRecord
from flair_ranker.inference.evaluation import Split
from flair_ranker.inference.flair_forward import head_for
from flair_ranker.inference.heads import Head
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.checkpoints import ResumableSampler

FINISHED = "The schedule has ended"
MARGIN = 1.2  # On an estimate of time that must not run short.
_WITH_WORDS = 1.25  # Times the prediction: its labels are also counted, and written out.
_SAVED_BYTES_A_SECOND = 2e8
_TIMED_EXAMPLES, _CHECKED_EXAMPLES = 48, 100  # The check for divergence costs as much as evaluating so many.


@dataclass(frozen=True)
class Limit:
    steps: float = math.inf
    deadline: float = math.inf  # For the evaluated and saved model, on the wall clock.
    cut_to: float = math.inf  # The steps that are expected, where they are fewer than the recipe's.
    least_seconds: float = 0.0  # For the steps. A new run that finds less left for them raises OutOfTimeError.
    gives_up: bool = False  # At the deadline. Otherwise the schedule is fitted to it.
    is_probe_alone: bool = False  # The head is fitted in closed form, and nothing is trained further.
    fitted_on: list[int] = field(default_factory=list)  # Such a run adds how many examples it read, for each task.
    notes: Mapping[str, Any] = field(default_factory=dict)  # Plain data that the run's checkpoints keep.


def seconds_to_finish(model: Any, tasks: TaskSet, splits: Sequence[str], *, is_checked: bool = True) -> float:
    """To check and save the model, and to evaluate these splits. That is in float32, so a step says little about it."""
    seconds = 0.3 + sum(weight.nbytes for weight in model.parameters()) / _SAVED_BYTES_A_SECOND
    for data in tasks:
        held_out = [example for name in splits for example in data.splits.get(name, ())]
        examples = held_out or data.splits["train"]
        timed = examples[:: max(len(examples) // _TIMED_EXAMPLES, min(8, len(examples) // 4), 1)]
        head = Head(head_for(model, data), TaskRecord.of(data))
        start = time.time()
        head.predict([])  # It sets the tokenizer up, which the final evaluation does only once too.
        seconds += time.time() - start
        start = time.time()
        answered = len(Split(head, data.metric, timed).answers)
        each = (time.time() - start) / answered * (_WITH_WORDS if tasks.needs_words else 1)
        seconds += each * (len(held_out) + is_checked * _CHECKED_EXAMPLES / len(tasks))
    return MARGIN * seconds


class SchedulePlugin(TrainerPlugin):
    """Flair's warm-up and linear decay. Each step takes its share of the schedule that is left."""

    def __init__(self, limit: Limit, kept_back: float, warm_up: float | None, sampler: ResumableSampler | None) -> None:
        """Training ends `kept_back` seconds before the deadline. Without `warm_up`, another plugin sets the rate.

        With the `sampler`, the last epoch is cut short and still evaluated, so that it can be the best one.
        """
        super().__init__()
        self._sampler = sampler
        self._limit, self._kept_back, self._warm_up = limit, kept_back, warm_up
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
            seconds = self._limit.deadline - now - self._kept_back
            fitting = seconds / max((now - self._start) / self._timed, 1e-9)
            # The first steps are slow, and say little about the rest.
            left = min(left, max(math.floor(min(fitting, left)) + 1, 1 if self._timed > 3 or seconds <= 0 else 20))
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
