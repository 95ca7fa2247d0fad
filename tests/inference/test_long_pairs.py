"""A pair that is too long is cut fairly, in the same way everywhere, and the user is told."""

import random

import numpy as np
import pandas as pd
import pytest
import transformers as hf
from flair.data import DataPair, Sentence
from flair.embeddings import TransformerDocumentEmbeddings
from flair.nn import Model

from flair_ranker import ModelSelector, Predictor
from flair_ranker.data.source import Query, Text
from flair_ranker.encoders.fixes import separator
from flair_ranker.encoders.windows import make_windows
from flair_ranker.inference.export.scripts import run_script
from tests import tiny
from tests.inference.plain_flair import pair_for_plain_flair

PAIRS = [
    ("the a", "great rome"),
    ("anna saw rome " * 30, "awful"),
    ("anna", "unusually quiet " * 30),
    ("unusually quiet " * 400, "lovely oslo " * 400),
    ("xyz" * 30, "poor bob"),
]
CUT = "Cut to the model's 32 subwords, the longer text first: 4 of 5 pairs."


def table(rows):
    """The label is in the second text, and the first is longer than the model's limit."""
    rng = random.Random(rows)
    moods = rng.choices(list(tiny.MOODS), k=rows)
    firsts = [" ".join(rng.choices(tiny.FILLER, k=40)) for _ in moods]
    seconds = [" ".join(rng.choices(tiny.MOODS[mood], k=6)) for mood in moods]
    return pd.DataFrame({"text": firsts, "text_pair": seconds, "label": moods})


@pytest.fixture(scope="module")
def trained(bert, tmp_path_factory):
    rows = table(80).assign(split=["train"] * 60 + ["test"] * 20)
    return ModelSelector(rows).fine_tune(tmp_path_factory.mktemp("pairs"), [bert], max_epochs=3, learning_rate=5e-3)


@pytest.mark.parametrize(
    ("given", "kept"),
    [((5, 5), (5, 5)), ((25, 4), (25, 4)), ((26, 4), (25, 4)), ((4, 99), (4, 25)), ((99, 99), (14, 15))],
)
@pytest.mark.parametrize("family", ["bert", "xlm"])
def test_the_longer_text_loses_first(given, kept, family, tiny_model):
    tokenizer = hf.AutoTokenizer.from_pretrained(tiny_model(family))
    query = Query(Text(("anna",) * given[0], ("rome",) * given[1]))
    (window,), cut = make_windows(tokenizer, [query], tokenizer.sep_token)
    text = tokenizer.decode(window.ids)
    assert (text.count("anna"), text.count("rome")) == kept
    assert cut == (given != kept)


@pytest.mark.parametrize("family", ["bert", "roberta", "gpt2", "t5", "xlm"])
def test_training_and_plain_flair_read_what_the_ranking_reads(family, tiny_model):
    model = tiny.selector("pair_classification").build_model(tiny_model(family)).eval()
    read = []
    model.embeddings.model.register_forward_pre_hook(lambda _, inputs: read.append(inputs[0][0].tolist()))
    for first, second in PAIRS:
        query = Query(Text.of(first, second))
        (window,), _ = make_windows(model.embeddings.tokenizer, [query], separator(model.embeddings))
        model.predict(DataPair(Sentence(first), Sentence(second)))
        model._get_embedding_for_data_point(pair_for_plain_flair(model, first, second))  # Flair's own.
        assert read[-2:] == [window.ids.tolist()] * 2


def test_a_label_in_the_second_text_is_learned_and_the_cut_is_reported(trained):
    assert (trained.test_score, trained.ranking.best.truncated) == (1, 1)
    assert "the longer text first: 20 of 20 pairs" in str(trained)


@pytest.mark.parametrize("family", ["bert", "roberta"])  # The second states no limit.
def test_the_users_own_embeddings_are_ranked_on_both_texts(family, tiny_model, recorder):
    rows = table(12).assign(text="anna saw rome " * 30)
    entry = ModelSelector(rows).rank(TransformerDocumentEmbeddings(tiny_model(family)), estimator=recorder).best
    assert len(np.unique(recorder.features[0], axis=0)) == rows["text_pair"].nunique()
    assert entry.truncated == 1


def test_the_predictor_counts_the_cut_pairs_and_answers_as_plain_flair_does(trained):
    predictor = Predictor.load(trained.path)
    with pytest.warns(UserWarning, match=CUT):
        answers = predictor.predict(PAIRS)
    model = Model.load(trained.path)
    pairs = [pair_for_plain_flair(model, *pair) for pair in PAIRS]
    model.predict(pairs)
    assert [answer.confidence for answer in answers] == pytest.approx([pair.score for pair in pairs], abs=1e-4)


def test_a_labelled_table_counts_the_cut_pairs(trained, tmp_path):
    rows = pd.DataFrame(PAIRS, columns=["text", "text_pair"])
    assert trained.predictor.predict_file(rows, tmp_path / "out.csv").warnings == (CUT,)
    with pytest.warns(UserWarning, match=CUT):
        trained.predictor.predict(rows)


@pytest.mark.filterwarnings("ignore:Cut to")
@pytest.mark.parametrize("to", ["onnx", "transformers"])
def test_an_export_cuts_in_the_same_way_and_says_so(to, trained, tmp_path):
    trained.predictor.export(tmp_path, to=to)
    if to == "onnx":
        with pytest.warns(UserWarning, match=CUT):
            confidences = [answer.confidence for answer in run_script(tmp_path / "predict.py").predict(PAIRS)]
    else:
        script = run_script(tmp_path / "flair_ranker_pipeline.py")
        encoder = script.EncoderInSubfolder.from_pretrained(
            str(tmp_path), config=hf.AutoConfig.from_pretrained(tmp_path)
        )
        pipeline = script.FlairRankerPipeline(encoder, task="text-classification", framework="pt", device="cpu")
        with pytest.warns(UserWarning, match=CUT):
            confidences = [answer["score"] for answer in pipeline(PAIRS)]
    assert confidences == pytest.approx([answer.confidence for answer in trained.predictor.predict(PAIRS)], abs=1e-4)
