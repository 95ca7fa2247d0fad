from pathlib import Path

import pytest
import torch
from flair.embeddings import OneHotEmbeddings
from flair.trainers.plugins import TrainerPlugin

from flair_ranker.training.checkpoints import load_checkpoint
from tests import tiny


class Killed(BaseException):
    """Nothing catches it."""


class KillAt(TrainerPlugin):
    def __init__(self, *place):
        super().__init__()
        self.place, self.steps = place, 0

    @TrainerPlugin.hook
    def after_training_batch(self, epoch, batch_no, **batch):
        self.steps += 1
        if (epoch, batch_no) == self.place:
            raise Killed


@pytest.fixture(autouse=True)
def saving_is_cheap(monkeypatch):
    monkeypatch.setattr("flair_ranker.training.checkpoints._NEGLIGIBLE_SECONDS", 1e9)


@pytest.fixture(autouse=True)
def a_kill_needs_no_plugin(monkeypatch):
    monkeypatch.setattr("flair_ranker.training.attempt.needs_whole_table", lambda arguments: False)


def killed(selector, folder, model, *place, **options):
    with pytest.raises(Killed):
        selector.fine_tune(folder, model, plugins=[KillAt(*place)], **options)


@pytest.mark.parametrize("within_epochs", [False, True])
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("span_tagging", {}),
        ("text_regression", {"shuffle": False}),
        ("text_classification", {"use_final_model_for_eval": False, "shuffle_first_epoch": False}),
    ],
)
def test_a_killed_run_goes_on_to_the_very_same_model(task, options, within_epochs, bert, tmp_path, monkeypatch):
    if within_epochs:
        monkeypatch.setattr("flair_ranker.training.checkpoints._SECONDS_AT_RISK", 0)
        monkeypatch.setattr("flair_ranker.training.checkpoints._SHARE_OF_TIME", 1e9)
    selector, options = tiny.selector(task, train=16), options | {"max_epochs": 3, "mini_batch_size": 4}
    whole = selector.fine_tune(tmp_path / "whole", bert, **options)
    killed(selector, tmp_path / "run", bert, 3, 2, **options)
    result = selector.fine_tune(tmp_path / "run", bert, plugins=[counter := KillAt()], **options)
    assert (whole.resumed, result.resumed, counter.steps) == (False, True, 2 if within_epochs else 4)
    torch.testing.assert_close(result.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    assert [line[0] for line in (tmp_path / "run" / "loss.tsv").read_text().splitlines()] == ["E", "1", "2", "3"]
    assert "EPOCH 1 done" in (tmp_path / "run" / "training.log").read_text()
    assert not list(tmp_path.rglob("checkpoint*"))


def test_a_head_on_an_embeddings_object_goes_on_too(tmp_path):
    selector, embeddings = (
        tiny.selector("span_tagging"),
        OneHotEmbeddings.from_corpus(tiny.corpus("span_tagging"), min_freq=1),
    )
    killed(selector, tmp_path, embeddings, 2, 0, max_epochs=2)
    assert selector.fine_tune(tmp_path, embeddings, plugins=[KillAt()], max_epochs=2).resumed


@pytest.mark.parametrize("change", ["options", "data", "model", "damage"])
def test_a_checkpoint_is_not_used_for_another_run(change, tiny_model, tmp_path):
    killed(tiny.selector("text_classification", train=8), tmp_path, tiny_model("bert"), 2, 0, max_epochs=2)
    if change == "damage":
        next(tmp_path.rglob("checkpoint.pt")).write_bytes(b"PK")
    selector = tiny.selector("text_classification", train=8 + (change == "data"))
    model, epochs = tiny_model("bert", int(change == "model")), 2 + (change == "options")
    assert not selector.fine_tune(tmp_path, model, plugins=[KillAt()], max_epochs=epochs).resumed


def test_a_finalist_goes_on_from_its_checkpoint(graded, tmp_path):
    selector = tiny.selector("text_classification", train=8)
    ranking = selector.rank(graded[:2])
    killed(selector, tmp_path, ranking, 3, 0, top_k=2, max_epochs=3, mini_batch_size=4)
    selector.fine_tune(tmp_path, ranking, plugins=[counter := KillAt()], top_k=2, max_epochs=3, mini_batch_size=4)
    assert counter.steps == 2 + 6


def test_a_checkpoint_of_version_1_opens():
    saved = load_checkpoint(Path(__file__).parents[1] / "fixtures" / "checkpoint-v1", "fixture")
    assert (saved["epoch"], len(saved["order"]), saved["notes"]["retries"]) == (2, 8, 2)
    assert len(saved["optimizer"]["state"]) > 30 < len(saved["weights"])
