"""The trainer plugins that every run gets."""

import sys
from typing import Any

import flair
import torch
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.log import printable
from flair_ranker.results.public import Ranking
from flair_ranker.results.storage import to_document
from flair_ranker.results.training_text import with_layers
from flair_ranker.training.corpus import SimilarLengthSampler
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.model import BuiltModel

CARD_KEY = "flair_ranker"
CARD_VERSION = 1


class RankingPlugin(TrainerPlugin):
    """Records in the log and the model card why this model was chosen: as plain data, which plain Flair loads."""

    def __init__(self, model: str, ranking: Ranking | None, layers: LayerChoice) -> None:
        super().__init__()
        self._model, self._ranking = model, ranking
        self._layers: dict[str, Any] = {"top_layer": layers.top_layer, "frozen": layers.frozen}

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        card = self.model.model_card  # Training has just replaced it.
        ranking = None if self._ranking is None else to_document(self._ranking)
        card[CARD_KEY] = {"version": CARD_VERSION, "model": self._model, "ranking": ranking, **self._layers}
        if isinstance(card["training_parameters"].get("sampler"), SimilarLengthSampler):
            card["training_parameters"]["sampler"] = SimilarLengthSampler.__name__

        flair.logger.info(f"flair_ranker: fine-tuning {printable(with_layers(self._model, **self._layers))}")
        for line in () if self._ranking is None else str(self._ranking).splitlines():
            flair.logger.info(line)


class NumericsPlugin(TrainerPlugin):
    """Keeps a run sound, whatever the precision and the units of the targets."""

    def __init__(self, built: BuiltModel) -> None:
        super().__init__()
        self._built = built
        self.interrupted = False

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        if parameters["use_amp"] and self._built.encoder.is_trainable:
            encoder = self._built.embeddings.model
            self.trainer.context_stack.enter_context(encoder.register_forward_pre_hook(_enter_autocast))
            self.trainer.context_stack.enter_context(encoder.register_forward_hook(_leave_autocast))
        if parameters["decoder_learning_rate"]:
            # Decay is multiplied by the learning rate, and the head's rate is in the units of the targets.
            self.trainer.optimizer.param_groups[0]["weight_decay"] = 0.0

    @TrainerPlugin.hook
    def before_training_optimizer_step(self, **batch: Any) -> None:
        """Give the optimizer the gradients of standardised targets. Its epsilon and the clipping have no units."""
        if (spread := self._built.target_spread) == 1:
            return
        head = {parameter for head in self._built.heads for parameter in head.parameters()}
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad /= spread if parameter in head else spread**2

    @TrainerPlugin.hook
    def training_interrupt(self) -> None:
        # Flair swallows Ctrl-C, and sends the same event when a plugin stops the run on purpose.
        self.interrupted = isinstance(sys.exception(), KeyboardInterrupt)


def _enter_autocast(encoder: torch.nn.Module, inputs: Any) -> None:
    """With several tasks the encoder runs more than once in a training batch."""
    if encoder.training:
        torch.set_autocast_enabled(flair.device.type, True)


def _leave_autocast(encoder: torch.nn.Module, inputs: Any, output: Any) -> Any:
    """Run pooling and the head in float32, until Flair's autocast block for this batch ends.

    Flair's pooling fails on half-precision states, and bfloat16 cannot tell a prediction of 2018 from one of 2022.
    """
    if torch.is_autocast_enabled(flair.device.type):
        torch.set_autocast_enabled(flair.device.type, False)
        last = list(output)[-1]  # Flair reads the hidden states as the output's last field.
        output[last] = tuple(state.float() for state in output[last])
    return output
