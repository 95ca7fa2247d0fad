import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch
from flair import models
from flair.data import Corpus, DataPair, Sentence
from flair.nn import Model
from flair.trainers import ModelTrainer
from flair.trainers.plugins import MetricHistoryPlugin

from flair_ranker import ModelSelector, RankerError
from flair_ranker.disk import writable_folder
from tests import tiny

MODEL_CLASSES = {
    "span_tagging": models.SequenceTagger,
    "token_tagging": models.SequenceTagger,
    "text_classification": models.TextClassifier,
    "text_regression": models.TextRegressor,
    "pair_classification": models.TextPairClassifier,
    "pair_regression": models.TextPairRegressor,
    "multi_label_classification": models.TextClassifier,
    "span_classification": models.SpanClassifier,
    "relation_extraction": models.RelationExtractor,
}
QUICK = {"max_epochs": 5, "learning_rate": 5e-3}
FIXTURES = Path(__file__).parents[1] / "fixtures"
# Importing Flair takes seconds, so it is done once, and each program runs in a copy of that process.
FORK_SERVER = """
import gc, json, os, sys
gc.disable()
import flair.nn
assert "flair_ranker" not in sys.modules
for line in sys.stdin:
    if os.fork() == 0:
        sys.argv = json.loads(line)
        exec(sys.argv[0], {})
        sys.stdout.flush()
        os._exit(0)
    print("exit status", os.wait()[1], flush=True)
"""


def predictions(model, points):
    model.predict(points, label_name="guess")
    return [(label.value, label.score) for point in points for label in point.get_labels("guess")]


def assert_same(first, second):
    assert len(first) == len(second) > 0
    for (value, score), (other_value, other_score) in zip(first, second, strict=True):
        assert value == other_value or float(value) == pytest.approx(float(other_value), rel=1e-5)
        assert score == pytest.approx(other_score, abs=1e-4)


@pytest.fixture(scope="session")
def trained(bert, tmp_path_factory):
    """Trains each task once, when a test first asks for it."""
    return cache(lambda task: tiny.selector(task, train=240).fine_tune(tmp_path_factory.mktemp(task), [bert], **QUICK))


@pytest.mark.parametrize("task", tiny.TASKS)
def test_each_task_gets_its_flair_model_and_learns(task, trained, bert):
    result = trained(task)
    assert type(result.model) is MODEL_CLASSES[task]
    assert (result.base_model, result.ranking.best.model, result.model.label_type) == (bert, bert, "y")
    assert min(result.dev_score, result.test_score) > 0.9
    assert_same(*(predictions(model, tiny.corpus(task).test) for model in (result.model, Model.load(result.path))))


def test_regression_predicts_in_the_targets_own_units(trained):
    points = tiny.corpus("text_regression").test
    guesses = [float(value) for value, _ in predictions(trained("text_regression").model, points)]
    errors = [abs(guess - float(point.get_label("y").value)) for guess, point in zip(guesses, points, strict=True)]
    assert sum(errors) / len(errors) < 40  # Always guessing the mean is off by 100.


@pytest.fixture(scope="module")
def plain_flair():
    """Gives what a program prints in a process that has imported Flair and nothing of this package."""
    if not hasattr(os, "fork"):
        yield lambda code, *paths: subprocess.check_output([sys.executable, "-c", code, *paths], text=True)
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORK_SERVER], text=True, **pipes) as server:

        def run(code, *paths):
            print(json.dumps([code, *map(str, paths)]), file=server.stdin, flush=True)
            lines = []
            while not (line := server.stdout.readline()).startswith("exit status"):
                assert line, "the server has ended"
                lines.append(line)
            assert line == "exit status 0\n"
            return "".join(lines)

        yield run


def test_saved_models_load_and_predict_without_this_package(trained, plain_flair):
    code = """
import json, sys
sys.modules["flair_ranker"] = None
from flair.data import DataPair, Sentence
from flair.nn import Model
results = []
for path in sys.argv[1:]:
    model, point = Model.load(path), Sentence("anna bob saw great rome")
    if "Pair" in type(model).__name__:
        point = DataPair(Sentence("a"), point)
    for span in (point[:2], point[-1:]) if type(model).__name__ in ("SpanClassifier", "RelationExtractor") else ():
        span.add_label(getattr(model, "entity_label_type", "y"), "unknown")
    model.predict(point, label_name="guess")
    results.append([type(model).__name__, len(point.get_labels("guess")) > 0, model.model_card["flair_ranker"]])
print(json.dumps(results))
"""
    results = {task: trained(task) for task in tiny.TASKS}
    output = plain_flair(code, *(result.path for result in results.values()))
    for (task, result), (name, labelled, card) in zip(
        results.items(), json.loads(output.splitlines()[-1]), strict=True
    ):
        assert (name, labelled) == (MODEL_CLASSES[task].__name__, True)
        assert (card["version"], card["model"]) == (2, result.base_model)
        assert card["ranking"]["entries"][0]["score"] == result.ranking.best.score


def test_the_training_log_holds_the_ranking(trained):
    result = trained("span_tagging")
    log = (result.path.parent / "training.log").read_text()
    assert all(line in log for line in str(result.ranking).splitlines())


@pytest.mark.parametrize("task", ["span_tagging", "pair_regression"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_architecture_fixes_survive_a_reload(family, task, tiny_model, tmp_path):
    selector = ModelSelector(tiny.corpus(task, train=8, held_out=4), language="en")
    result = selector.fine_tune(tmp_path, tiny_model(family), max_epochs=1, learning_rate=0.0, decoder_learning_rate=0)

    def points():
        long = Sentence("anna saw rome " * 20)
        return [*tiny.corpus(task).test, long if task == "span_tagging" else DataPair(Sentence("a"), long)]

    assert_same(predictions(result.model, points()), predictions(Model.load(result.path), points()))


@pytest.mark.parametrize("task", tiny.TASKS)
def test_mixed_precision_trains_float32_weights(task, bert, tmp_path):
    selector = tiny.selector(task, train=8, held_out=4)
    before = selector.build_model(bert).state_dict()
    after = selector.fine_tune(tmp_path, bert, max_epochs=3, use_amp=True, mini_batch_chunk_size=2).model.state_dict()
    assert all(weight.dtype == torch.float32 and weight.isfinite().all() for weight in after.values())
    assert not any(torch.equal(before[name], after[name]) for name in before if "layer.0.output.dense" in name)


def test_the_model_has_fresh_trainable_weights_after_a_half_precision_ranking(bert):
    selector = ModelSelector(tiny.corpus("span_tagging"))
    untouched = selector.build_model(bert).state_dict()
    model = selector.build_model(selector.rank(bert, precision="bfloat16").best)
    assert all(parameter.requires_grad for parameter in model.parameters())
    torch.testing.assert_close(model.state_dict(), untouched, rtol=0, atol=0)


def test_the_trainer_is_flairs_own_and_records_an_entrys_ranking(tiny_model, tmp_path):
    selector = ModelSelector(tiny.corpus("text_classification"), max_examples=10)
    ranking = selector.rank([tiny_model("bert"), tiny_model("gpt2")])
    trainer = selector.trainer(ranking[1])
    assert isinstance(trainer, ModelTrainer)
    assert len(trainer.corpus.train) == 40
    trainer.fine_tune(tmp_path, max_epochs=1)
    card = Model.load(tmp_path / "final-model.pt").model_card["flair_ranker"]
    assert (card["model"], len(card["ranking"]["entries"])) == (ranking[1].model, 2)


def test_a_pair_model_ignores_the_separator_that_another_one_left_behind(tiny_model):
    selector = ModelSelector(tiny.corpus("pair_regression"))
    model, used = selector.build_model(tiny_model("roberta")).eval(), tiny.corpus("pair_regression").test
    for pair in used:
        pair.concatenated_data = Sentence("stale [SEP] text")
    assert_same(predictions(model, used), predictions(model, tiny.corpus("pair_regression").test))


def test_the_seed_fixes_the_training_run(bert, tmp_path):
    corpus = tiny.corpus("text_classification", train=8)
    heads = [
        ModelSelector(corpus, seed=s).fine_tune(tmp_path, bert, max_epochs=1).model.decoder.weight for s in (1, 1, 2)
    ]
    assert torch.equal(heads[0], heads[1])
    assert not torch.equal(heads[0], heads[2])


def test_missing_splits_give_no_score(bert, tmp_path):
    result = ModelSelector(tiny.corpus("span_tagging", held_out=0)).fine_tune(tmp_path, bert, max_epochs=1)
    assert (result.dev_score, result.test_score, result.ranking) == (None, None, None)


def test_unusable_rows_and_unseen_classes_in_dev_are_reported_and_do_not_crash(bert, tmp_path):
    corpus, unseen = tiny.corpus("span_tagging", train=8), Sentence("a great saw")
    unseen[2:3].add_label("y", "TOOL")
    corpus = Corpus(corpus.train, dev=[unseen, Sentence("")], sample_missing_splits=False)
    selector = ModelSelector(corpus)
    assert selector.fine_tune(tmp_path, bert, max_epochs=1).dev_score == 0
    assert selector.data.warnings == (
        "Skipped in dev: 1 row (empty text).",
        "The classes 'TOOL' occur in dev but not in train.",
    )


def test_the_dev_score_is_on_all_of_dev_when_the_epochs_saw_a_part(bert, tmp_path, flair_log):
    corpus = tiny.corpus("text_regression", train=8, held_out=130)
    result = ModelSelector(corpus).fine_tune(tmp_path, bert, max_epochs=1)
    assert "monitored on 100 dev examples" in flair_log.text
    assert result.dev_score == pytest.approx(result.model.evaluate(corpus.dev, "y").main_score, abs=1e-4)


def test_flairs_options_replace_the_defaults(bert, tmp_path):
    plugins = [MetricHistoryPlugin()]
    options = {"max_epochs": 2, "learning_rate": 0.01, "momentum": 0.5, "use_final_model_for_eval": False}
    selector = ModelSelector(tiny.corpus("token_tagging"))
    result = selector.fine_tune(tmp_path, bert, optimizer=torch.optim.SGD, plugins=plugins, **options)
    assert options.items() <= result.model.model_card["training_parameters"].items()
    assert result.path == tmp_path / "best-model.pt"
    assert len(plugins) == 1
    assert len(plugins[0].metric_history["train_loss_history"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 3}, "Use max_epochs"),
        ({"max_epoch": 3}, "Did you mean"),
        ({"device": "abacus"}, "cannot be used"),
        ({"mini_batch_chunk_size": 0}, "at least 1"),
        ({"main_evaluation_metric": "accuracy"}, "must be a pair"),
        ({"lr": 1}, "Use learning_rate"),
        ({"max_epochs": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused_before_ranking(options, message, tmp_path, monkeypatch):
    selector = ModelSelector(tiny.corpus("span_tagging"))
    monkeypatch.setattr(selector, "rank", lambda models: pytest.fail("ranking started"))
    with pytest.raises(RankerError, match=message):
        selector.fine_tune(tmp_path, ["some/model"], **options)


def test_a_base_path_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(RankerError, match="Cannot write to base_path"):
        writable_folder(tmp_path / "file", "base_path")


def test_a_model_that_cannot_load_is_named(tmp_path):
    with pytest.raises(RankerError, match=r"Cannot build a model on .*absent.*no such folder"):
        ModelSelector(tiny.corpus("span_tagging")).build_model(tmp_path / "absent")


def test_part_of_a_ranking_is_not_ranked_again(tiny_model, monkeypatch):
    selector = ModelSelector(tiny.corpus("text_classification"))
    ranking = selector.rank([tiny_model(family) for family in ("bert", "gpt2", "roberta")], estimator="hscore")
    monkeypatch.setattr(selector, "rank", lambda models: pytest.fail("ranked again"))
    assert selector.build_model(ranking[:0:-1]).embeddings.base_model_name == ranking[1].model


def test_a_ranking_for_another_task_is_warned_of(bert, flair_log):
    ModelSelector(tiny.corpus("span_tagging")).build_model(ModelSelector(tiny.corpus("text_regression")).rank(bert))
    assert "made for another task" in flair_log.text


def test_a_single_held_out_example_gives_no_correlation(bert, tmp_path):
    result = ModelSelector(tiny.corpus("text_regression", train=8, held_out=1)).fine_tune(tmp_path, bert, max_epochs=1)
    assert (result.dev_score, result.test_score) == (None, None)


def test_a_model_with_card_version_1_opens_and_predicts():
    model, sentence = Model.load(FIXTURES / "model-v1.pt"), Sentence("anna bob saw rome")
    model.predict(sentence)
    assert [(span.text, span.tag) for span in sentence.get_spans("y")] == [("anna bob", "PER"), ("rome", "LOC")]
    card = model.model_card["flair_ranker"]
    assert (card["version"], card["model"], card["ranking"]["entries"][0]["model"]) == (1, "tiny-bert", "tiny-bert")


def test_a_mix_of_version_1_opens_without_importing_this_package_first(plain_flair):
    code = (
        "import sys; from flair.data import Sentence; from flair.nn import Model; s = Sentence('anna bob saw rome');"
        "Model.load(sys.argv[1]).predict(s); print(s.get_spans('y')[0].text, s.get_spans('y')[0].tag)"
    )
    assert plain_flair(code, FIXTURES / "mix-v1.pt").endswith("anna bob PER\n")


def test_segment_ids_of_version_1_open_without_importing_this_package_first(plain_flair):
    code = "import sys, flair.nn; print(type(flair.nn.Model.load(sys.argv[1]).embeddings).__name__)"
    assert plain_flair(code, FIXTURES / "segments-v1.pt").endswith("SegmentedDocumentEmbeddings\n")
