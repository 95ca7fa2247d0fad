import numpy as np
import pytest
import torch
from flair.trainers.plugins import TrainerPlugin, TrainingInterrupt

from flair_ranker import ModelSelector
from tests import tiny


def fitted(task, model, folder, *, offset, unit, **options):
    """Predictions for targets of offset + unit * z, in units of z."""
    corpus = tiny.corpus(task, held_out=0)
    for point in corpus.train:
        point.set_label("y", repr(offset + unit * (float(point.get_label("y").value) - 1100) / 100))
    options = {"max_epochs": 3, "mini_batch_size": 8, "learning_rate": 3e-3, "use_amp": False} | options
    ModelSelector(corpus, task="regression").fine_tune(folder, model, **options).model.predict(corpus.train)
    return (np.array([float(point.get_label("y").value) for point in corpus.train]) - offset) / unit


@pytest.mark.parametrize(("offset", "unit"), [(4e5, 1.5e5), (0, 1e9), (0, 1e-6)])
def test_regression_learns_the_same_in_any_unit(offset, unit, bert, tmp_path):
    plain = fitted("text_regression", bert, tmp_path, offset=0, unit=1)
    assert plain.std() > 0.1
    np.testing.assert_allclose(fitted("text_regression", bert, tmp_path, offset=offset, unit=unit), plain, atol=0.01)


@pytest.mark.parametrize("task", ["text_regression", "pair_regression"])
def test_mixed_precision_does_not_round_away_targets_with_an_offset(task, bert, tmp_path):
    plain, mixed = (fitted(task, bert, tmp_path, offset=2020, unit=1, use_amp=amp) for amp in (False, True))
    assert 0 < np.abs(mixed - plain).max() < 0.2 * plain.std()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_trains_a_tagger_in_mixed_precision(family, tiny_model, tmp_path):
    selector = ModelSelector(tiny.corpus("span_tagging", train=8, held_out=0), language="en")
    model = selector.fine_tune(tmp_path, tiny_model(family), max_epochs=2, use_amp=True).model
    assert model.linear.bias.abs().min() > 0
    assert not model.embeddings.model._forward_hooks
    assert not torch.is_autocast_enabled("cpu")


@pytest.mark.parametrize(("stop", "interrupted"), [(KeyboardInterrupt, True), (TrainingInterrupt, False)])
def test_ctrl_c_is_reported_and_early_stopping_is_not(stop, interrupted, bert, tmp_path):
    class Stop(TrainerPlugin):
        @TrainerPlugin.hook
        def after_training_batch(self, **batch):
            raise stop

    result = ModelSelector(tiny.corpus("span_tagging")).fine_tune(tmp_path, bert, plugins=[Stop()])
    assert (result.interrupted, result.path.exists()) == (interrupted, True)
