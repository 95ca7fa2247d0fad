"""The tuned path against stock Flair and the bare model."""

from itertools import permutations

import numpy as np
import pytest
import torch
from flair.data import DataPair, Relation, Sentence
from flair.embeddings import TransformerDocumentEmbeddings, TransformerWordEmbeddings
from flair.nn import Model
from transformers import AutoModel, AutoTokenizer

from flair_ranker import ModelSelector, RankerError
from flair_ranker.data.source import Query, Text
from flair_ranker.encoders.forward import tuned_forward
from flair_ranker.encoders.transformer import Transformer
from tests import tiny


def extract(corpus, model, recorder, task=None, **options):
    """[rows, layers, width], bottom layer first."""
    recorder.features.clear()
    options = {"layer_aggregator": "bestlayer", "precision": "float32"} | options
    ranking = ModelSelector(corpus, "y", task=task, language="en").rank(model, estimator=recorder, **options)
    assert not any("again" in note for note in ranking.best.notes)
    return np.stack(recorder.features[::-1], axis=1)


def stock(embeddings, sentences):
    embeddings.embed(sentences)
    points = [token for sentence in sentences for token in sentence] if embeddings.token_embedding else sentences
    return torch.stack([point.embedding for point in points]).reshape(len(points), -1, tiny.WIDTH)[:, 1:].numpy()


def stock_words(model):
    return TransformerWordEmbeddings(model, layers="all", layer_mean=False, subtoken_pooling="mean", fine_tune=False)


def tagged(words):
    sentence = Sentence(words)
    sentence[-1:].add_label("y", "LOC")
    return sentence


@pytest.mark.parametrize("family", ["bert", "modernbert", "bart"])
def test_word_vectors_equal_stock_flairs(family, tiny_model, recorder):
    corpus = tiny.corpus("span_tagging")
    ours = extract(corpus, tiny_model(family), recorder)
    np.testing.assert_allclose(ours, stock(stock_words(tiny_model(family)), corpus.train), atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert", "slow_tokenizer"])
def test_text_vectors_equal_stock_flairs(family, tiny_model, recorder):
    corpus = tiny.train_only([s for s in tiny.corpus("text_classification").train if s.text.count("unusually") < 2])
    embeddings = TransformerDocumentEmbeddings(tiny_model(family), layers="all", cls_pooling="mean", fine_tune=False)
    ours = extract(corpus, tiny_model(family), recorder)
    np.testing.assert_allclose(ours, stock(embeddings, corpus.train), atol=1e-5)


@pytest.mark.parametrize("length", [29, 30, 31, 44, 45, 700])
def test_long_sentences_are_read_in_flairs_windows(length, bert, recorder):
    words = np.random.default_rng(length).choice(tiny.WORDS, length).tolist()
    sentences = [tagged(["a", "rome"]), tagged(words), tagged(["to", "oslo"])]
    ours = extract(tiny.train_only(sentences), bert, recorder)
    np.testing.assert_allclose(ours, stock(stock_words(bert), sentences), atol=1e-5)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_word_of_a_very_long_sentence_gets_a_vector(family, tiny_model, recorder):
    words = [*np.random.default_rng(0).choice(tiny.FILLER, 700).tolist(), "x" * 90, "rome"]
    features = extract(tiny.train_only([tagged(words), tagged(["a", "oslo"])]), tiny_model(family), recorder)
    assert features.shape == (704, tiny.DEPTH, tiny.WIDTH)
    assert (np.abs(features).sum(axis=2) > 0).all()
    assert np.flatnonzero(recorder.targets == 0).tolist() == [701, 703]


@pytest.mark.parametrize("word", ["\u200b", "\ufeff", " ", "\xad"])
def test_a_word_without_subwords_leaves_later_words_in_place(word, bert, recorder):
    sentences = [tagged([word, "anna", word, "rome"]), tagged(["anna", "rome"]), tagged(["anna", "rome", word])]
    features = extract(tiny.train_only(sentences), bert, recorder)
    np.testing.assert_array_equal(features[[1, 3]], features[[4, 5]])
    assert not features[[0, 2, 8]].any()


@pytest.mark.parametrize("task", ["span_tagging", "pair_classification"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_vectors_do_not_depend_on_the_batch_size(family, task, tiny_model, recorder):
    alone, together = (extract(tiny.corpus(task), tiny_model(family), recorder, mini_batch_size=n) for n in (1, 16))
    np.testing.assert_allclose(alone, together, atol=1e-5)


@pytest.mark.parametrize("task", ["span_tagging", "pair_classification"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_training_starts_from_the_vectors_that_were_ranked(family, task, tiny_model, recorder):
    corpus = tiny.corpus(task, train=8)
    ranked = extract(corpus, tiny_model(family), recorder)[:, -1]
    model = ModelSelector(corpus, language="en").build_model(tiny_model(family)).eval()
    if task == "span_tagging":
        model.embeddings.embed(corpus.train)
        trained_on = torch.stack([token.embedding for sentence in corpus.train for token in sentence])
    else:
        trained_on = model._encode_data_points(corpus.train, corpus.train)
    np.testing.assert_allclose(ranked, trained_on.detach(), atol=1e-5)


def test_lastlayer_is_the_models_output_and_layermean_leaves_out_the_embedding_layer(bert, recorder):
    corpus = tiny.corpus("text_classification", train=6)
    tokenizer, model = AutoTokenizer.from_pretrained(bert), AutoModel.from_pretrained(bert).requires_grad_(False)
    outputs = [model(**tokenizer(s.text, return_tensors="pt"), output_hidden_states=True) for s in corpus.train]

    last = extract(corpus, bert, recorder, layer_aggregator="lastlayer")[:, 0]
    np.testing.assert_allclose(last, [output.last_hidden_state[0].mean(0) for output in outputs], atol=1e-5)
    mean = extract(corpus, bert, recorder, layer_aggregator="layermean")[:, 0]
    np.testing.assert_allclose(
        mean, [torch.cat(output.hidden_states[1:]).mean((0, 1)) for output in outputs], atol=1e-5
    )


@pytest.mark.parametrize(("family", "separator"), [("bert", "[SEP]"), ("roberta", "</s>"), ("gpt2", "<|endoftext|>")])
def test_a_pair_is_joined_by_the_models_own_separator(family, separator, tiny_model, recorder):
    pairs = [DataPair(Sentence("anna"), Sentence(word)).add_label("y", word) for word in ("rome", "oslo")]
    tokenizer = AutoTokenizer.from_pretrained(tiny_model(family), add_prefix_space=True)
    first, second = (tokenizer.encode(word, add_special_tokens=False) for word in ("anna", "rome"))
    ids = tokenizer.build_inputs_with_special_tokens([*first, tokenizer.convert_tokens_to_ids(separator), *second])
    expected = AutoModel.from_pretrained(tiny_model(family))(torch.tensor([ids])).last_hidden_state[0].mean(0)
    ours = extract(tiny.train_only(pairs), tiny_model(family), recorder)[0, -1]
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2"])
def test_a_long_text_is_cut_as_training_cuts_it_and_the_share_is_reported(family, tiny_model, recorder):
    sentences = [*tiny.corpus("text_classification", train=3).train, Sentence("to rome " * 99).add_label("y", "good")]
    selector = ModelSelector(tiny.train_only(sentences))
    entry = selector.rank(
        tiny_model(family), estimator=recorder, layer_aggregator="lastlayer", precision="float32"
    ).best
    assert entry.truncated == 0.25
    assert f"cut at {tiny.MAX_LENGTH} subwords" in entry.notes[0]
    selector.build_model(entry).eval().embeddings.embed(sentences[-1])
    np.testing.assert_allclose(recorder.features[0][-1], sentences[-1].embedding, atol=1e-5)


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 2e-2), ("float16", 3e-3)])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_half_precision_is_used_and_stays_close(family, precision, tolerance, tiny_model, recorder):
    corpus = tiny.corpus("span_tagging", train=10)
    exact, half = (extract(corpus, tiny_model(family), recorder, precision=p) for p in ("float32", precision))
    assert 1e-7 < np.linalg.norm(half - exact) / np.linalg.norm(exact) < tolerance


def test_span_and_relation_rows_are_pooled_from_their_words(bert, recorder):
    def far_apart():
        sentence = Sentence(["anna", "bob", *["to"] * 100, "rome", "oslo"])
        spans = [sentence[:2], sentence[102:103], sentence[103:]]
        for span, label in zip(spans, ("PER", "LOC", "LOC"), strict=True):
            span.add_label("entity", label)
        Relation(spans[2], spans[0]).add_label("y", "hosts")
        return sentence

    sentences = [far_apart(), far_apart()]
    words = stock(stock_words(bert), [far_apart()])[:, -1]
    spans = [words[:2].mean(axis=0), words[102], words[103]]
    options = {"layer_aggregator": "lastlayer", "precision": "float32", "mini_batch_size": 1, "estimator": recorder}
    ModelSelector(tiny.train_only(sentences), "entity", task="span_classification").rank(bert, **options)
    np.testing.assert_allclose(recorder.features[0], spans * 2, atol=1e-5)
    ModelSelector(tiny.train_only(sentences), "y").rank(bert, **options)
    np.testing.assert_allclose(recorder.features[1], [np.concatenate(p) for p in permutations(spans, 2)] * 2, atol=1e-5)
    assert recorder.targets.tolist() == [0, 0, 0, 0, 1, 0] * 2


def test_the_language_reaches_the_model_and_survives_a_reload(tiny_model, recorder, tmp_path):
    sentences = [Sentence("the quiet poor went to rome and saw").add_label("y", label) for label in "ab"]
    corpus, model = tiny.train_only(sentences), tiny_model("xlm")
    ids = AutoTokenizer.from_pretrained(model)(sentences[0].text, return_tensors="pt")["input_ids"]
    for language, number in (("de", 0), ("en", 1), (None, 1)):
        expected = AutoModel.from_pretrained(model)(ids, langs=torch.full_like(ids, number))[0][0].mean(0).detach()
        selector = ModelSelector(corpus, language=language)
        selector.rank(model, estimator=recorder, layer_aggregator="lastlayer", precision="float32")
        selector.build_model(model).save(tmp_path / "model.pt")
        (sentence,) = Model.load(tmp_path / "model.pt").embeddings.embed(Sentence(sentences[0].text))
        np.testing.assert_allclose([recorder.features[-1][0], sentence.embedding], [expected] * 2, atol=1e-5)
    with pytest.raises(RankerError, match="knows the languages 'de', 'en', but not 'fr'"):
        ModelSelector(corpus, language="fr").rank(model, estimator=recorder)


@pytest.mark.parametrize("context", [0, 4])
def test_a_slow_tokenizer_gets_the_windows_of_its_fast_twin(context, tiny_model):
    def vectors(family):
        options = {"use_context": context, "use_context_separator": False}
        embeddings = Transformer(tiny_model(family)).look_up().load([Query(Text(("a",)), [(0, 1)])], **options)
        sentences = [Sentence(["anna", "saw"]), Sentence([*tiny.WORDS, "unusually"] * 4), Sentence(["rome"])]
        with tuned_forward(embeddings, None):
            embeddings.embed(sentences)
        return torch.stack([token.embedding for sentence in sentences for token in sentence])

    torch.testing.assert_close(vectors("slow_tokenizer"), vectors("bert"))
