from types import SimpleNamespace

import pytest
import torch

from flair_ranker.training.divergence import DivergedError, DivergencePlugin


def end_with(losses, classes):
    built = SimpleNamespace(
        encoder=SimpleNamespace(is_trainable=True), regresses=False, heads=[torch.nn.Linear(1, classes)]
    )
    plugin = DivergencePlugin(built, will_retry=True, losses=losses)
    plugin.after_setup(learning_rate=1e-4)
    plugin.after_training_loop()
    return plugin.warnings


def test_a_good_start_does_not_make_a_low_loss_look_like_divergence():
    assert end_with([0.01] + [0.2] * 10, classes=2) == []


def test_a_loss_far_above_guessing_is_divergence():
    with pytest.raises(DivergedError, match=r"rose to 8, where guessing gives 2\.3"):
        end_with([0.01] + [8.0] * 10, classes=10)
