"""The trainer plugins that every run gets."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import flair
import numpy as np
import torch
from flair.data import Corpus
from flair.trainers.plugins import AnnealingPlugin, TrainerPlugin

from flair_ranker.encoders.forward import tuned_forward
from flair_ranker.encoders.runtime.hardware import Precision, fastest_precision
from flair_ranker.inference.card import CARD_KEY, CARD_VERSION
from flair_ranker.log import printable, printable_log
from flair_ranker.results.public import Ranking
from flair_ranker.results.run_files import LOG_MARK
from flair_ranker.results.storage import to_document
from flair_ranker.results.training_text import with_layers
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.model import BuiltModel
from flair_ranker.training.schedule import ScheduleEnded


class RankingPlugin(TrainerPlugin):
    """Records in the log and the model card why this model was chosen: as plain data, which plain Flair loads."""

    def __init__(self, model: str, ranking: Ranking | None, layers: LayerChoice, about: Mapping[str, Any]) -> None:
        super().__init__()
        self._model, self._ranking, self._about = model, ranking, about
        self._layers: dict[str, Any] = {"top_layer": layers.top_layer, "frozen": layers.frozen}

    def __str__(self) -> str:
        return "flair_ranker's record of the ranking"

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        self.trainer.context_stack.enter_context(printable_log())
        self.write(self.model)

    def write(self, model: Any) -> None:
        """Into the log, and into the model card that training has just replaced."""
        card = model.model_card
        ranking = None if self._ranking is None else _without_quotations(to_document(self._ranking))
        card[CARD_KEY] = {
            "version": CARD_VERSION,
            "model": self._model,
            "ranking": ranking,
            **self._layers,
            **self._about,
        }
        card["training_parameters"] = as_plain_data(card["training_parameters"])

        flair.logger.info(f"{LOG_MARK} {printable(with_layers(self._model, **self._layers))}")
        for line in () if self._ranking is None else str(self._ranking).splitlines():
            flair.logger.info(line)


def _without_quotations(ranking: dict[str, Any]) -> dict[str, Any]:
    """The data check quotes the user's file. ranking.json in the base path has it whole."""
    for check in (ranking["data"], *ranking["data"]["tasks"]):
        check.update(detected=[], warnings=[])
    return ranking


def as_plain_data(value: Any) -> Any:
    """An object is named by its class. A sampler holds the train split, and any object would have to be trusted."""
    if isinstance(value, dict):
        return {key: as_plain_data(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(as_plain_data, value))
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str | int | float | None):
        return value
    return getattr(value, "__name__", type(value).__name__)


class NumericsPlugin(TrainerPlugin):
    """Keeps a run sound, whatever the precision and the units of the targets."""

    def __init__(self, built: BuiltModel, offset: float = 0.0) -> None:
        """`offset` has been taken from the regression targets that the trainer sees."""
        super().__init__()
        self._built, self._offset, self._until_the_end = built, offset, ExitStack()

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        self._until_the_end.enter_context(tuned_forward(self.model, half_precision(parameters["use_amp"])))
        if self._offset:
            self._until_the_end.enter_context(_without_bias(self.model, self._built.heads[0], self._offset))
            self.model.model_card[CARD_KEY]["target_offset"] = self._offset
        if parameters["decoder_learning_rate"]:
            # Decay is multiplied by the learning rate, and the head's rate is in the units of the targets.
            self.trainer.optimizer.param_groups[0]["weight_decay"] = 0.0

    @TrainerPlugin.hook
    def _training_finally(self) -> None:
        self._until_the_end.close()  # Before Flair loads the best epoch, and tests.

    @TrainerPlugin.hook
    def before_training_optimizer_step(self, **batch: Any) -> None:
        """Give the optimizer the gradients of standardised targets. Its epsilon and the clipping have no units."""
        if (spread := self._built.target_spread) == 1:
            return
        head = {parameter for head in self._built.heads for parameter in head.parameters()}
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad /= spread if parameter in head else spread**2


def half_precision(use_amp: bool) -> torch.dtype | None:
    is_bfloat16 = flair.device.type == "cpu" or fastest_precision(flair.device) is Precision.BFLOAT16
    return None if not use_amp else torch.bfloat16 if is_bfloat16 else torch.float16


@contextmanager
def _without_bias(model: Any, head: torch.nn.Linear, offset: float) -> Iterator[None]:
    """Targets far from zero differ by less than float32 can hold. The head learns only how they differ from `offset`,
    which is its bias wherever the model is saved or used.
    """

    def with_bias(model: Any, state: dict[str, torch.Tensor], prefix: str, metadata: Any) -> None:
        state[f"{prefix}decoder.bias"] = torch.full_like(head.bias, offset)

    def without_bias(*details: Any) -> None:
        head.bias.data.zero_()

    head.bias.requires_grad_(False).zero_()
    try:
        with model.register_state_dict_post_hook(with_bias), model.register_load_state_dict_post_hook(without_bias):
            yield
    finally:
        head.bias.fill_(offset).requires_grad_(True)


class OutcomePlugin(TrainerPlugin):
    """Notes how a run ends, and leaves the test split to us."""

    def __init__(self) -> None:
        super().__init__()
        self.interrupted = False
        self.is_shortened = False
        self.warnings: list[str] = []

    @TrainerPlugin.hook
    def after_setup(self, max_epochs: int, **parameters: Any) -> None:
        self._epoch = 1
        self._epochs = max_epochs

    @TrainerPlugin.hook
    def before_training_epoch(self, epoch: int) -> None:
        self._epoch = epoch

    @TrainerPlugin.hook
    def training_interrupt(self) -> None:
        # Flair swallows Ctrl-C, and sends the same event when a plugin stops the run on purpose.
        error = sys.exception()
        self.interrupted = isinstance(error, KeyboardInterrupt)
        self.is_shortened = isinstance(error, ScheduleEnded)
        if self.is_shortened or self._has_annealed():
            return
        if self.interrupted:
            self.model.model_card[CARD_KEY]["interrupted"] = True
            cause = "it was interrupted"
        else:
            cause = str(error).rstrip(".!") or "a plugin stopped it"
        self.warnings.append(f"Training quit early, in epoch {self._epoch} of {self._epochs}: {cause}.")

    def _has_annealed(self) -> bool:
        """Whether the learning rate has been lowered to its floor, which is how Flair's `train` should end."""
        annealers = [plugin for plugin in self.trainer.plugins if isinstance(plugin, AnnealingPlugin)]
        is_at_floor = any(min(plugin.current_learning_rate) < plugin.min_learning_rate for plugin in annealers)
        return is_at_floor and self._epoch > 1

    @TrainerPlugin.hook
    def _training_finally(self) -> None:
        # Flair has no option or method for its final test, which it skips for a corpus without that split.
        self.trainer.corpus = Corpus(self.corpus.train, self.corpus.dev, sample_missing_splits=False)
