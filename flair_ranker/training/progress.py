"""A progress bar and a line for each epoch, for a terminal that does not show Flair's own log."""

import io
import logging
import math
import time
from contextlib import ExitStack, redirect_stderr
from typing import Any

from flair.trainers.plugins import MetricRecord, TrainerPlugin
from tqdm.auto import tqdm

from flair_ranker.log import log


def training_bar(steps: int, done: int = 0) -> tqdm:
    return tqdm(
        total=steps,
        initial=done,
        bar_format="Training {percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left",
        smoothing=0,
        mininterval=0.5,
        leave=False,
        disable=None if log.isEnabledFor(logging.INFO) else True,  # None is: unless this is a terminal.
    )


class ProgressPlugin(TrainerPlugin):
    @TrainerPlugin.hook
    def after_setup(self, dataset_size: int, mini_batch_size: int, max_epochs: int, epoch: int, **others: Any) -> None:
        self._steps = math.ceil(dataset_size / mini_batch_size)
        self._epochs = max_epochs
        self._hidden = ExitStack()
        self._bar = training_bar(self._steps * max_epochs, done=self._steps * epoch)
        self._start = time.monotonic()
        self._first_epoch = epoch

    @TrainerPlugin.hook
    def after_training_batch(self, **batch: Any) -> None:
        self._bar.update()

    @TrainerPlugin.hook
    def metric_recorded(self, record: MetricRecord) -> None:
        if tuple(record.name) == ("train", "loss"):
            self._loss = record.value

    @TrainerPlugin.hook
    def after_training_epoch(self, epoch: int) -> None:
        self._hidden.enter_context(redirect_stderr(io.StringIO()))  # Flair's evaluation draws a bar of its own.

    @TrainerPlugin.hook
    def after_evaluation(self, epoch: int, **details: Any) -> None:
        self._hidden.close()
        left = (time.monotonic() - self._start) / (epoch - self._first_epoch) * (self._epochs - epoch)
        score = self.trainer.dev_score
        dev = "" if score is None else f", dev {score.metric} {score.value:.3f}"
        self._bar.clear()
        log.info(f"Epoch {epoch}/{self._epochs}: loss {self._loss:.4f}{dev}, {tqdm.format_interval(left)} left")

    @TrainerPlugin.hook
    def _training_finally(self) -> None:
        self._hidden.close()
        self._bar.close()
