import math

import pytest
import transformers as hf
from flair.data import Sentence
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker import ModelSelector
from flair_ranker.encoders.runtime import hardware
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.training.corpus import SimilarLengthSampler, chunks
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.model import build_model
from flair_ranker.training.recipe import recipe
from tests import tiny


def defaults(corpus, model, **options):
    tasks = ModelSelector(corpus)._tasks
    return recipe(build_model(Transformer(model).look_up(), tasks, LayerChoice(), FlairOptions()), tasks, options)


@pytest.mark.parametrize("size", [60, 200, 1000, 3000])
def test_a_small_corpus_gets_enough_steps_and_a_large_one_three_epochs(size, bert):
    options = defaults(tiny.corpus("text_classification", train=size), bert)
    steps = math.ceil(size / options["mini_batch_size"]) * options["max_epochs"]
    assert 250 <= steps < 600
    assert options["max_epochs"] >= 3


@pytest.mark.parametrize(("size", "times"), [(0.036, 1), (0.08, 1), (0.12, 2), (0.57, 9.5)])
def test_the_learning_rate_grows_with_weights_that_are_larger_than_berts(size, times, bert, tmp_path):
    model = hf.AutoModel.from_pretrained(tiny.save_model("bert", tmp_path))
    for weight in model.parameters():
        if weight.ndim == 2:
            weight.data *= size / weight.data.square().mean().sqrt()
    model.save_pretrained(tmp_path)
    corpus = tiny.corpus("text_classification")
    usual = defaults(corpus, bert)["learning_rate"]
    assert defaults(corpus, str(tmp_path))["learning_rate"] == pytest.approx(times * usual, rel=1e-3)
    assert usual == 3e-4


def test_only_a_batch_with_a_long_text_is_trained_in_chunks(bert):
    corpus = tiny.corpus("span_tagging", train=5)
    embeddings = ModelSelector(corpus).build_model(bert).embeddings
    assert chunks(embeddings, corpus.train, None) == [corpus.train]
    assert list(map(len, chunks(embeddings, [*corpus.train, Sentence("the " * 2000)], None))) == [2, 2, 2]
    assert list(map(len, chunks(embeddings, corpus.train, 4))) == [4, 1]


@pytest.mark.parametrize("native", [True, False])
def test_mixed_precision_is_on_where_the_hardware_has_bfloat16(native, bert, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: native)
    monkeypatch.setattr("flair.device", hardware.torch.device("cpu"))
    assert defaults(tiny.corpus("span_tagging"), bert)["use_amp"] is native


def test_turning_shuffle_off_is_respected(bert):
    assert "sampler" not in defaults(tiny.corpus("span_tagging"), bert, shuffle=False)


@given(st.lists(st.integers(1, 99), min_size=1, max_size=300), st.integers(1, 20))
def test_the_sampler_visits_every_example_once(lengths, batch_size):
    assert sorted(SimilarLengthSampler(lengths, batch_size)) == list(range(len(lengths)))


def test_the_sampler_groups_similar_lengths_anew_in_each_epoch():
    sampler = SimilarLengthSampler(range(1000), 16)
    order = list(sampler)
    assert sum(16 * max(order[start : start + 16]) for start in range(0, 992, 16)) < 1.25 * sum(order)
    assert order != list(sampler)
