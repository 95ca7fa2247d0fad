"""Presets, the size limit, and Flair embeddings objects."""

import pytest
import torch
from flair.data import Dictionary
from flair.embeddings import (
    DocumentPoolEmbeddings,
    FlairEmbeddings,
    OneHotEmbeddings,
    StackedEmbeddings,
    TransformerWordEmbeddings,
)
from flair.models import LanguageModel
from flair.nn import Model

from flair_ranker import ModelSelector, RankerError, Ranking
from flair_ranker.encoders.presets import PRESETS
from tests import tiny


def static():
    vocabulary = Dictionary()
    for word in tiny.WORDS:
        vocabulary.add_item(word)
    torch.manual_seed(0)
    return OneHotEmbeddings(vocabulary, embedding_length=24, stable=True)


def contextual():
    characters = Dictionary()
    for character in "abcdefghijklmnopqrstuvwxyz \n":
        characters.add_item(character)
    return FlairEmbeddings(LanguageModel(characters, True, hidden_size=8, nlayers=1, embedding_size=4))


def test_a_preset_stands_for_its_models(tiny_model, monkeypatch):
    monkeypatch.setitem(PRESETS, "small", (tiny_model("bert"), tiny_model("gpt2")))
    ranking = tiny.selector("span_tagging").rank(["small", tiny_model("bert"), tiny_model("t5")])
    assert sorted(entry.model for entry in ranking) == sorted(map(tiny_model, ("bert", "gpt2", "t5")))


@pytest.mark.parametrize("family", ["bert", "t5", "bart"])
def test_max_parameters_leaves_out_exactly_the_larger_models(family, tiny_model):
    selector = tiny.selector("span_tagging")
    size = selector.rank(tiny_model(family)).best.parameters
    assert len(selector.rank(tiny_model(family), max_parameters=size)) == 1
    with pytest.raises(RankerError, match=f"it has {size:,} parameters"):
        selector.rank(tiny_model(family), max_parameters=size - 1)


def test_objects_and_names_meet_in_one_ranking(bert, tmp_path):
    corpus, words = tiny.corpus("span_tagging"), static().train()
    stack = StackedEmbeddings([static(), contextual()])
    ranking = ModelSelector(corpus).rank([words, words, static(), stack, bert, DocumentPoolEmbeddings([static()])])
    assert len({entry.model for entry in ranking}) == 4
    assert "one for each word" in ranking.failures[0].reason
    assert words.training
    assert not any(token._embeddings for sentence in corpus.train for token in sentence)
    ranking.save(tmp_path / "ranking.json")
    entry = next(entry for entry in Ranking.load(tmp_path / "ranking.json") if entry.model != bert)
    with pytest.raises(RankerError, match="Pass that object"):
        ModelSelector(corpus).build_model(entry)


@pytest.mark.parametrize("task", ["span_tagging", "relation_extraction"])
def test_a_transformer_object_scores_like_its_name(task, bert):
    embeddings = TransformerWordEmbeddings(bert, subtoken_pooling="mean")
    ranking = tiny.selector(task).rank(
        [embeddings, bert], layer_aggregator="lastlayer", precision="float32", estimator="hscore"
    )
    assert ranking[0].score == pytest.approx(ranking[1].score, abs=1e-3)


@pytest.mark.parametrize("task", tiny.TASKS)
def test_an_object_is_trained_frozen_and_reloads(task, tmp_path):
    embeddings, selector = static(), tiny.selector(task, train=120)
    name, weights = embeddings.name, embeddings.embedding_layer.weight.clone()
    result = selector.fine_tune(tmp_path, [embeddings], max_epochs=4, mini_batch_size=8, patience=4)
    assert result.test_score > 0.8
    model = Model.load(result.path)
    (inside,) = (module for module in model.modules() if isinstance(module, OneHotEmbeddings))
    assert torch.equal(inside.embedding_layer.weight, weights)
    assert (embeddings.name, embeddings.embedding_layer.weight.requires_grad) == (name, True)
    directions = [module.bidirectional for module in model.modules() if isinstance(module, torch.nn.RNNBase)]
    assert directions == ([] if task in ("span_classification", "relation_extraction") else [True])


def test_a_stack_with_a_language_model_and_a_transformer_trains_and_reloads(bert, tmp_path):
    stack = StackedEmbeddings([static(), contextual(), TransformerWordEmbeddings(bert)])
    result = tiny.selector("span_tagging").fine_tune(tmp_path, stack, max_epochs=4, mini_batch_size=4)
    reloaded = Model.load(result.path).evaluate(tiny.corpus("span_tagging").test, "y")
    assert reloaded.main_score == result.test_score > 0.8


def test_options_of_the_other_recipe_are_refused(bert, tmp_path):
    with pytest.raises(RankerError, match="not an option of Flair's train"):
        tiny.selector("span_tagging").fine_tune(tmp_path, static(), warmup_fraction=0.2)
    with pytest.raises(RankerError, match="not an option of Flair's fine_tune"):
        tiny.selector("span_tagging").fine_tune(tmp_path, bert, patience=2)
