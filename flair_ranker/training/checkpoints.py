"""Saves a run's state as it goes, so that the same call after a kill goes on from there."""

import math
import random
import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import flair
import numpy as np
import torch
from flair.samplers import FlairSampler
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.disk import save_whole
from flair_ranker.log import log

CHECKPOINT = "checkpoint.pt"
FORMAT = "flair-ranker/checkpoint"
VERSION = 1
_SECONDS_AT_RISK = 60
_SHARE_OF_TIME = 0.05
_SHARE_AT_EPOCHS = 0.01
_NEGLIGIBLE_SECONDS, _BYTES_A_SECOND = 0.05, 1e9  # The rate is a guess until a save has been timed.


class ResumableSampler(FlairSampler):
    """Orders each epoch as Flair would, and remembers the order, so that a run can go on in the middle of one."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        sampler = arguments.get("sampler")
        self._inner = sampler() if isinstance(sampler, type) else sampler
        self._shuffles = arguments.get("shuffle", True)
        self._shuffles_first = arguments.get("shuffle_first_epoch", True)
        self.epoch = 1
        self.order: list[int] = []
        self.left_over: list[int] | None = None  # Of the epoch in which a run stopped.
        self.is_stopped = False  # Ends the epoch after the current batch.

    def set_dataset(self, data_source: Any) -> None:
        self._size = len(data_source)
        if self._inner is not None:
            self._inner.set_dataset(data_source)

    def __len__(self) -> int:
        return len(self.left_over or self._inner or range(self._size))

    def __iter__(self) -> Iterator[int]:
        if self.left_over is not None:
            self.order = self.left_over
        elif self._inner is not None:
            self.order = list(map(int, self._inner))
        elif self._shuffles and (self._shuffles_first or self.epoch > 1):
            self.order = torch.randperm(self._size).tolist()
        else:
            self.order = list(range(self._size))
        return takewhile(lambda _: not self.is_stopped, self.order)


def load_checkpoint(folder: Path, key: str) -> dict[str, Any] | None:
    """None unless it is whole, and of a run with the same model, data and options."""
    try:
        saved = torch.load(folder / CHECKPOINT, map_location="cpu", weights_only=True)
        return dict(saved) if (saved["format"], saved["version"], saved["key"]) == (FORMAT, VERSION, key) else None
    except Exception:
        log.debug("No checkpoint can be read:", exc_info=True)
        return None


def notes_in(folder: Path) -> dict[str, Any]:
    """Of whichever run left a checkpoint there."""
    try:
        return dict(torch.load(folder / CHECKPOINT, map_location="cpu", weights_only=True, mmap=True)["notes"])
    except Exception:
        return {}


class CheckpointPlugin(TrainerPlugin):
    """Saves before a batch: once a minute, and at each epoch where that is cheap, in at most 5% of the time."""

    def __init__(
        self, folder: Path, key: str, sampler: ResumableSampler, saved: dict[str, Any] | None, notes: dict[str, Any]
    ) -> None:
        """`notes` are plain data that the caller keeps up to date, and finds again in `saved`."""
        super().__init__()
        self._folder = folder
        self._key = key
        self._sampler = sampler
        self._saved = saved
        self._notes = notes

    @TrainerPlugin.hook
    def after_setup(self, mini_batch_size: int, **parameters: Any) -> None:
        self._batch_size = mini_batch_size
        self._saved_at = time.monotonic()
        self._cost = 3 * sum(weight.nbytes for weight in self._weights().values()) / _BYTES_A_SECOND

    @TrainerPlugin.hook
    def before_training_epoch(self, epoch: int) -> None:
        self._sampler.epoch = epoch
        self._sampler.left_over = None
        saved = self._saved
        if saved is None:
            return
        for name, weight in self._weights().items():
            weight.data.copy_(saved["weights"][name])
        self.trainer.optimizer.load_state_dict(saved["optimizer"])
        for scheduler, state in zip(self._schedulers(), saved["schedulers"], strict=True):
            scheduler.load_state_dict(state)
        self._sampler.left_over = saved["order"].tolist()
        self.trainer.best_so_far = saved["best"]
        (self._folder / "loss.tsv").write_text(saved["losses"], encoding="utf-8")

    @TrainerPlugin.hook
    def before_training_batch(self, epoch: int, batch_no: int, batch_count: int, **batch: Any) -> None:
        elapsed = time.monotonic() - self._saved_at
        is_cheap = batch_no == 0 and self._cost < max(_SHARE_AT_EPOCHS * elapsed, _NEGLIGIBLE_SECONDS)
        if self._saved is not None:
            random.setstate(self._saved["random"][0])
            for generator, state in zip(_generators(), self._saved["random"][1:], strict=True):
                generator.set_rng_state(state)
            self._saved = None
        elif batch_count > 1 and (is_cheap or elapsed > max(_SECONDS_AT_RISK, self._cost / _SHARE_OF_TIME)):
            self._save(epoch, self._sampler.order[batch_no * self._batch_size :])

    def _save(self, epoch: int, order: list[int]) -> None:
        start = time.monotonic()
        losses = self._folder / "loss.tsv"
        state = {
            "format": FORMAT,
            "version": VERSION,
            "key": self._key,
            "epoch": epoch,
            "order": torch.tensor(order),
            "weights": {name: weight.data for name, weight in self._weights().items()},
            "optimizer": self.trainer.optimizer.state_dict(),
            "schedulers": [_plain(scheduler.state_dict()) for scheduler in self._schedulers()],
            "random": [random.getstate(), *(generator.get_rng_state() for generator in _generators())],
            "losses": losses.read_text(encoding="utf-8") if losses.exists() else "",
            "best": self.trainer.best_so_far,
            "notes": self._notes,
        }
        try:
            save_whole(self._folder / CHECKPOINT, partial(torch.save, state), sync=False)
            self._cost = time.monotonic() - start
        except OSError as error:
            log.warning(f"Training goes on without checkpoints: {error.strerror}.")
            self._cost = math.inf
        self._saved_at = time.monotonic()

    def _weights(self) -> dict[str, torch.Tensor]:
        trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        return trained | {name: buffer for name, buffer in self.model.named_buffers() if "running_" in name}

    def _schedulers(self) -> list[Any]:
        schedulers = (getattr(plugin, "scheduler", None) for plugin in self.trainer.plugins)
        return [scheduler for scheduler in schedulers if hasattr(scheduler, "load_state_dict")]


def _generators() -> list[Any]:
    return [torch] if flair.device.type == "cpu" else [torch, torch.get_device_module(flair.device)]


def _plain(state: dict[str, Any]) -> dict[str, Any]:
    """What a checkpoint can hold without code: it is loaded with `weights_only`."""
    return {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in state.items()
        if not callable(value)
    }
