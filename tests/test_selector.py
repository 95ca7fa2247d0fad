import gc
import os
import random
import subprocess
import sys

import flair
import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from flair.data import DataPair
from flair.embeddings import TransformerWordEmbeddings

from flair_ranker import ModelSelector, RankerError
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.estimators import KNN, HScore, LogME
from tests import tiny


@pytest.mark.parametrize("task", tiny.TASKS)
def test_models_are_ranked_best_first_whatever_their_order(task, tiny_model):
    selector = tiny.selector(task)
    models = [tiny_model("bert"), tiny_model("gpt2"), tiny_model("roberta")]
    ranking = selector.rank(models)
    assert sorted(entry.model for entry in ranking) == sorted(models)
    assert ranking.best == ranking[0]
    assert ranking[0].score > ranking[1].score > ranking[2].score
    assert [entry.score for entry in selector.rank(models[::-1])] == [entry.score for entry in ranking]
    assert (ranking.estimator, ranking.data.task, ranking.data.examples["train"]) == ("probe+prior", task, 40)


@pytest.mark.parametrize("estimator", [HScore(), LogME()], ids=lambda e: e.name)
def test_streamed_scores_equal_the_estimator_on_all_features(estimator, bert, recorder):
    selector = ModelSelector(tiny.corpus("span_tagging"))
    options = {"layer_aggregator": "bestlayer", "mini_batch_size": 7}
    entry = selector.rank(bert, estimator=estimator.name, **options).best
    selector.rank(bert, estimator=recorder, **options)
    expected = {-1 - i: estimator.score(features, recorder.targets) for i, features in enumerate(recorder.features)}
    assert list(entry.layer_scores) == [-1, -2, -3]
    assert entry.layer_scores == pytest.approx(expected, abs=1e-6)
    assert entry.score == entry.layer_scores[entry.best_layer] == max(entry.layer_scores.values())
    last = selector.rank(bert, estimator=estimator, layer_aggregator="lastlayer", mini_batch_size=7).best
    assert last.layer_scores == {-1: last.score} == {-1: entry.layer_scores[-1]}


def test_a_subclass_of_a_built_in_estimator_is_called(bert):
    class Negated(LogME):
        def score(self, features, targets):
            return -super().score(features, targets)

    selector = ModelSelector(tiny.corpus("span_tagging"))
    ranking = selector.rank(bert, estimator=Negated())
    assert ranking.best.score == pytest.approx(-selector.rank(bert, estimator="logme").best.score)
    assert ranking.estimator == "Negated"


def test_knn_does_not_reward_repeated_texts(bert):
    rng = random.Random(0)
    texts, labels = [" ".join(rng.choices(tiny.WORDS, k=6)) for _ in range(80)], rng.choices("ab", k=80)
    ranking = ModelSelector(Dataset.from_dict({"text": texts * 4, "label": labels * 4})).rank(bert, estimator="knn")
    assert ranking.data.duplicates == 240
    assert ranking.best.score < 0.7


def test_one_name_is_one_candidate_and_a_repeated_name_is_ranked_once(bert):
    selector = ModelSelector(tiny.corpus("text_classification"))
    assert [len(selector.rank(models)) for models in (bert, [bert, bert], iter([bert]))] == [1, 1, 1]
    expected = transformers.AutoModel.from_pretrained(bert).num_parameters()
    assert selector.rank(selector.rank(bert)[:1]).best.parameters == expected


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([], {}, "models is empty"),
        ([None], {}, "got None"),
        ([torch.nn.Linear(1, 1)], {}, "got a Linear"),
        ("m", {"estimator": "logmee"}, "Did you mean 'logme'"),
        ("m", {"estimator": "hscore"}, "LogME"),
        ("m", {"estimator": LogME}, r"Pass LogME\(\)"),
        ("m", {"estimator": len}, "score"),
        ("m", {"estimator": KNN(k=50)}, "smaller k"),
        ("m", {"layer_aggregator": "mean"}, "'layermean', 'lastlayer', 'bestlayer'"),
        ("m", {"precision": "int4"}, "'auto', 'float32'"),
        ("m", {"device": "cuda:99"}, "device 'cuda:99' cannot be used"),
        ("m", {"max_parameters": "1M"}, "whole number"),
        ("m", {"mini_batch_size": 0}, "at least 1"),
    ],
)
def test_bad_options_are_refused_before_any_model_is_looked_up(models, options, message, monkeypatch):
    monkeypatch.setattr(Transformer, "look_up", lambda *_, **__: pytest.fail("a model was looked up"))
    with pytest.raises(RankerError, match=message) as caught:
        ModelSelector(tiny.corpus("text_regression")).rank(models, **options)
    assert isinstance(caught.value, ValueError)


def snapshot(corpus):
    points = [*corpus.train, *corpus.dev, *corpus.test]
    points += [part for point in points if isinstance(point, DataPair) for part in (point.first, point.second)]
    points += [token for point in points for token in getattr(point, "tokens", ())]
    return [repr(vars(point)) for point in points]


def global_state():
    numpy_state = np.random.get_state()
    return (
        random.getstate(),
        (numpy_state[1].tolist(), numpy_state[2]),
        torch.get_rng_state().tolist(),
        (flair.device, torch.is_grad_enabled(), torch.get_default_dtype()),
        (transformers.logging.get_verbosity(), os.environ.get("TOKENIZERS_PARALLELISM")),
    )


@pytest.mark.parametrize("task", ["span_tagging", "pair_classification"])
def test_the_corpus_and_the_global_state_are_left_untouched(task, tiny_model, tmp_path, monkeypatch):
    corpus, model = tiny.corpus(task), tiny_model("gpt2")
    transformers.logging.set_verbosity_warning()
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    before = snapshot(corpus), global_state()
    selector = ModelSelector(corpus, dataset_downsample=0.5)
    ranking = selector.rank([model, tmp_path / "missing"], device="cpu")
    assert (snapshot(corpus), global_state()) == before
    selector.fine_tune(tmp_path, ranking, max_epochs=1)
    assert (snapshot(corpus), global_state()) == before


def test_vectors_from_an_earlier_embedding_are_neither_used_nor_removed(bert):
    corpus = tiny.corpus("span_tagging")
    fresh = ModelSelector(corpus).rank(bert).best.score
    TransformerWordEmbeddings(bert, layers="0").embed(corpus.train)
    stored = corpus.train[0][0].embedding.clone()
    assert ModelSelector(corpus).rank(bert).best.score == fresh
    assert torch.equal(corpus.train[0][0].embedding, stored)


def test_each_model_is_loaded_once_and_freed(tiny_model, monkeypatch):
    def alive():
        return sum(
            issubclass(type(thing), torch.nn.Embedding | transformers.models.bert.modeling_bert.BertLayer)
            for thing in gc.get_objects()
        )

    models, seen, load = [tiny_model("bert"), tiny_model("bert", 1)], [], transformers.AutoModel.from_pretrained
    monkeypatch.setattr(
        transformers.AutoModel, "from_pretrained", lambda *a, **k: seen.append(alive()) or load(*a, **k)
    )
    gc.collect()
    gc.disable()
    try:
        before = alive()
        ModelSelector(tiny.corpus("span_tagging")).rank(models)
        assert [*seen, alive()] == [before] * 3
    finally:
        gc.enable()


def test_progress_shows_the_time_left_and_goes_quiet_with_flairs_logger(bert, capsys):
    selector = ModelSelector(tiny.corpus("span_tagging"))
    selector.rank(bert)
    assert " left" in capsys.readouterr().err
    flair.logger.setLevel("WARNING")
    try:
        selector.rank(bert)
    finally:
        flair.logger.setLevel("INFO")
    assert capsys.readouterr().err == ""


def test_importing_the_package_does_not_import_torch():
    code = "import sys; from flair_ranker import Ranking, RankerError; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_near_copies_do_not_move_logme_on_a_small_sample(tiny_model):
    rng = random.Random(0)
    texts, labels = [" ".join(rng.choices(tiny.WORDS, k=5)) for _ in range(14)], ["a", "b"] * 7
    copies = Dataset.from_dict({"text": [*texts, texts[0].upper(), texts[1] + " !"], "label": [*labels, "a", "b"]})
    model = tiny_model("roberta")
    plain, ranking = (ModelSelector(data).rank(model, estimator="logme") for data in (copies.take(14), copies))
    assert ranking.best.score == plain.best.score
    assert (ranking.data.used, ranking.data.duplicates) == (14, 2)
