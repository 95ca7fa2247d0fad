"""Several finalists, and runs that diverge."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import datasets
import pytest
import torch
from flair.nn import Model
from flair.trainers.plugins import TrainerPlugin

from flair_ranker import ModelSelector, RankerError
from flair_ranker.search import shortlist
from flair_ranker.search.finalists import FinalistRecord
from flair_ranker.training import run
from tests import tiny

QUICK = {"max_epochs": 3, "use_amp": False}


@pytest.fixture(scope="module")
def selector():
    return ModelSelector(tiny.graded_corpus(160).train_test_split(40, seed=0))


@pytest.fixture(scope="module")
def ranking(selector, graded):
    return selector.rank([graded[0], graded[3], graded[4]], cache=False)


@pytest.fixture
def trained(monkeypatch):
    """The name of the model, and the splits that it was shown, for each run."""
    runs, fine_tune = [], run.fine_tune

    def noting(folder, candidate, tasks, *options):
        runs.append((candidate.encoder.name, {name: len(rows) for name, rows in tasks[0].splits.items()}))
        return fine_tune(folder, candidate, tasks, *options)

    monkeypatch.setattr(run, "fine_tune", noting)
    return runs


class Interrupt(TrainerPlugin):
    def __init__(self, in_run):
        super().__init__()
        self.left = in_run

    @TrainerPlugin.hook
    def before_training_epoch(self, epoch):
        self.left -= epoch == 2
        if self.left == 0 and epoch == 2:
            raise KeyboardInterrupt


def test_dev_chooses_against_the_ranking_and_only_the_winner_sees_test(selector, ranking, trained, tmp_path):
    backwards = [replace(entry, score=-entry.score) for entry in ranking[::2]]
    result = selector.fine_tune(tmp_path, backwards, top_k=3, learning_rate=3e-3, **QUICK)
    assert result.base_model == ranking.best.model == result.finalists[-1].model
    assert result.dev_score == max(finalist.dev_score for finalist in result.finalists)
    assert [(set(splits), sum(splits.values())) for _, splits in trained] == [({"train", "dev"}, 120)] * 2
    assert list(tmp_path.rglob("test.tsv")) == [tmp_path / "test.tsv"]
    assert list(tmp_path.rglob("*.pt")) == [result.path] == [tmp_path / "final-model.pt"]
    test = selector.trainer(ranking).corpus.test
    assert Model.load(result.path).evaluate(test, "label").main_score == result.test_score > 0.9
    assert all(f"{finalist.estimate:.4f}" in str(result) for finalist in result.finalists)


def test_an_interrupted_shortlist_goes_on_from_the_finished_models(selector, ranking, trained, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        selector.fine_tune(tmp_path, ranking, top_k=3, plugins=[Interrupt(2)], **QUICK)
    result = selector.fine_tune(tmp_path, ranking, top_k=3, plugins=[Interrupt(-1)], **QUICK)
    assert [name for name, _ in trained] == [ranking[n].model for n in (0, 1, 1, 2)]
    assert [finalist.resumed for finalist in result.finalists] == [True, False, False]

    again = selector.fine_tune(tmp_path, ranking, top_k=3, plugins=[Interrupt(-1)], **QUICK)
    assert (len(trained), again.test_score) == (4, result.test_score)


def test_other_options_or_a_lost_model_are_trained_again(selector, ranking, trained, tmp_path):
    selector.fine_tune(tmp_path, ranking, top_k=2, max_epochs=1)
    result = selector.fine_tune(tmp_path, ranking, top_k=2, max_epochs=2)
    assert len(trained) == 4
    result.path.write_bytes(b"something else")
    assert selector.fine_tune(tmp_path, ranking, top_k=2, max_epochs=2).test_score == result.test_score
    assert [name for name, _ in trained[4:]] == [result.base_model]


def test_a_finalist_that_fails_costs_the_others_nothing(selector, graded, tmp_path):
    broken = shutil.copytree(graded[0], tmp_path / "broken")
    ranking = selector.rank([broken, graded[2]])
    (broken / "model.safetensors").write_bytes(b"gone")
    result = selector.fine_tune(tmp_path / "out", ranking, top_k=5, **QUICK)
    assert (result.base_model, result.finalists[0].dev_score) == (graded[2], None)
    assert "corrupt" in str(result)


@pytest.mark.parametrize("task", ["span_tagging", "pair_regression"])
def test_other_tasks_have_shortlists_too(task, tiny_model, tmp_path):
    result = tiny.selector(task).fine_tune(tmp_path, [tiny_model("bert"), tiny_model("gpt2")], top_k=2, **QUICK)
    assert result.dev_score == max(finalist.dev_score for finalist in result.finalists)
    assert -1 <= result.test_score <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [({"top_k": 0}, "top_k must be"), ({"top_k": 2, "train_with_dev": True}, "Leave out"), ({"top_k": 2}, "one model")],
)
def test_a_shortlist_that_cannot_work_is_refused(options, message, selector, bert, tmp_path):
    with pytest.raises(ValueError, match=message):
        selector.fine_tune(tmp_path, bert, **options)


def test_a_layer_that_no_finalist_has_is_bad_input(selector, ranking, tmp_path):
    with pytest.raises(ValueError, match="top_layer must be a layer from"):
        selector.fine_tune(tmp_path, ranking, top_k=2, top_layer=-40)


@pytest.mark.parametrize("seed", range(3))
def test_the_dev_split_of_a_shortlist_takes_no_last_example_and_no_text_of_another_task(seed):
    texts = tiny.graded_corpus(100)["text"]
    labels = [[f"rare {row}" if row < 30 else "common" for row in range(100)], ["a", "b"] * 50]
    corpora = [datasets.Dataset.from_dict({"text": texts, "label": own}) for own in labels]
    with pytest.warns(UserWarning, match="rare"):
        tasks = ModelSelector(corpora, seed=seed)._tasks
    first, second = (data.splits for data in shortlist._for_training(tasks, {}, must_choose=True))
    assert [example.target for example in first["dev"]] == ["common"] * 10
    assert [example.text for example in first["dev"]] == [example.text for example in second["dev"]]


def test_a_retry_keeps_the_layer_analysis(bert, tmp_path, loads):
    result = tiny.selector("text_classification").fine_tune(tmp_path, bert, top_layer="best", learning_rate=1e30)
    assert (result.learning_rate, loads) == (3e-4, [bert])


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_record_opens_whole(version):
    folder = Path(__file__).parents[1] / "fixtures" / f"finalist-v{version}"
    stored = json.loads((folder / "finished.json").read_text())
    assert (stored.pop("format"), stored.pop("version")) == ("flair-ranker/finalist", version)
    assert vars(FinalistRecord.load(folder)).items() >= stored.items()


@pytest.mark.parametrize("task", ["text_classification", "text_regression", "span_tagging"])
@pytest.mark.parametrize("rate", [1e30, 30.0])
def test_a_diverged_run_starts_again_at_a_lower_rate(task, rate, bert, tmp_path, flair_log):
    result = tiny.selector(task).fine_tune(tmp_path, bert, learning_rate=rate, max_epochs=4)
    assert result.learning_rate == 3e-4
    assert flair_log.text.count("Training diverged") == 1


def test_a_sound_run_is_not_repeated(selector, graded, tmp_path, flair_log):
    assert selector.fine_tune(tmp_path, graded[0], learning_rate=2e-3, max_epochs=8).learning_rate == 2e-3
    assert "diverged" not in flair_log.text


def test_a_run_that_always_diverges_is_an_error_and_saves_no_model(selector, bert, tmp_path):
    class Poison(TrainerPlugin):
        @TrainerPlugin.hook
        def before_training_epoch(self, epoch):
            self.model.decoder.bias.data.fill_(torch.nan)

    with pytest.raises(RankerError, match=r"diverged.*lower learning_rate"):
        selector.fine_tune(tmp_path, bert, plugins=[Poison()])
    assert not (tmp_path / "final-model.pt").exists()
