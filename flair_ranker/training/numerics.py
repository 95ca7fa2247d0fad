"""Keeps a training run numerically sound, whatever the precision and the units of the targets."""

import sys
from typing import Any

import flair
import torch
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.training.model import Prepared


class NumericsPlugin(TrainerPlugin):
    def __init__(self, prepared: Prepared) -> None:
        super().__init__()
        self._prepared = prepared
        self.interrupted = False

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        if parameters["use_amp"] and not self._prepared.is_frozen:
            encoder = self._prepared.embeddings.model
            self.trainer.context_stack.enter_context(encoder.register_forward_pre_hook(_enter_autocast))
            self.trainer.context_stack.enter_context(encoder.register_forward_hook(_leave_autocast))
        if parameters["decoder_learning_rate"]:
            # Decay is multiplied by the learning rate, and the head's rate is in the units of the targets.
            self.trainer.optimizer.param_groups[0]["weight_decay"] = 0.0

    @TrainerPlugin.hook
    def before_training_optimizer_step(self, **batch: Any) -> None:
        """Give the optimizer the gradients of standardised targets. Its epsilon and the clipping have no units."""
        if (spread := self._prepared.target_spread) == 1:
            return
        head = {parameter for head in self._prepared.heads for parameter in head.parameters()}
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
