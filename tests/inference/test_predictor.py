import logging
import sys
import tracemalloc

import numpy as np
import pandas
import pytest

from flair_ranker import ModelSelector, Prediction, Predictor, RankerError
from flair_ranker.data.new_texts import open_new_texts
from flair_ranker.data.tables.table import ReadOptions
from tests import tiny


@pytest.fixture(scope="module")
def classifier(saved):
    return Predictor.load(saved("text_classification"))


@pytest.mark.parametrize("kind", [list, tuple, iter, pandas.Series, lambda texts: pandas.DataFrame({"text": texts})])
def test_texts_come_in_any_sequence_and_a_gap_keeps_its_place(kind, classifier):
    answers = classifier.predict(kind(["great a lovely", None, " ", "awful a poor"]))
    assert [answer.value for answer in answers] == ["good", None, None, "bad"]
    assert (answers[1], 0.5 < answers[0].confidence <= 1) == (Prediction(), True)


@pytest.mark.parametrize(
    ("task", "texts", "options", "message"),
    [
        ("text_classification", [3], {}, "must be a string"),
        ("text_classification", [("one", "two")], {}, "must be a string"),
        ("text_classification", {"text": "a"}, {}, "list of strings"),
        ("text_classification", ["a"], {"spans": [[]]}, "Leave them out"),
        ("text_classification", ["a"], {"label_type": "ner"}, "must be one of 'y'"),
        ("pair_classification", ["one", "two"], {}, "reads pairs"),
        ("span_classification", ["anna"], {}, "Pass spans"),
        ("span_classification", ["anna"], {"spans": [[(0, 9, "PER")]]}, "does not lie within"),
    ],
)
def test_what_the_model_cannot_read_is_refused(task, texts, options, message, saved):
    with pytest.raises(RankerError, match=message):
        Predictor.load(saved(task)).predict(texts, **options)


def test_several_tasks_answer_by_label_type(bert, tmp_path):
    corpora = [tiny.corpus(task, train=8) for task in ("text_classification", "span_tagging")]
    result = ModelSelector(corpora).fine_tune(tmp_path, bert, max_epochs=1)
    predictor = Predictor.load(tmp_path)
    (both,) = predictor.predict("anna bob saw a great rome")
    assert predictor.tasks == {"y": "text_classification", "y_2": "span_tagging"}
    assert both.value["y_2"] == predictor.predict("anna bob saw a great rome", label_type="y_2")[0].value
    scores = [
        predictor.evaluate(corpus, label_type=name).score for corpus, name in zip(corpora, both.value, strict=True)
    ]
    assert np.mean(scores) == pytest.approx(result.test_score)


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name not in ("xlm", "slow_tokenizer")])
@pytest.mark.parametrize("task", ["span_tagging", "pair_classification"])
def test_the_network_gives_the_logits_of_flairs_own_forward_pass(task, family, tiny_model):
    model = tiny.selector(task, train=8).build_model(tiny_model(family)).eval()
    head = Predictor(model)._heads["y"]
    texts = [["anna", "\u200b", "unusually", "rome"], ["to", "unusually", "quiet"] * 25]
    inputs = [item for text in texts for item in head.read(text if "tagging" in task else (["a"], text))]
    for ours, flairs in zip(head.logits(inputs), head.flairs_logits(inputs), strict=True):
        np.testing.assert_allclose(ours, flairs, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"subtoken_pooling": "first"}, {"subtoken_pooling": "last"}, {"allow_long_sentences": False}]
)
def test_every_pooling_of_words_is_flairs(options, bert):
    model = tiny.selector("span_tagging", train=8).build_model(bert, embeddings_options=options).eval()
    head = Predictor(model)._heads["y"]
    inputs = head.read("anna unusually quiet xyz rome " * 9)
    np.testing.assert_allclose(head.logits(inputs)[0], head.flairs_logits(inputs)[0], atol=1e-4)


def test_a_classifier_that_reads_windows_is_exported_with_them(saved, tmp_path):
    predictor = Predictor.load(saved("text_classification", embeddings_options=(("allow_long_sentences", True),)))
    head, text = predictor._heads["y"], "the a " * 20 + "awful poor " * 40
    np.testing.assert_allclose(head.logits(head.read(text))[0], head.flairs_logits(head.read(text))[0], atol=1e-4)
    assert [predictor.export(tmp_path / to, to=to).difference < 1e-4 for to in ("onnx", "transformers")] == [True] * 2


def test_a_crf_gives_flairs_spans_and_confidences(saved):
    predictor = Predictor.load(saved("span_tagging", model_options=(("use_crf", True),)))
    points = list(tiny.corpus("span_tagging").test)
    predictor._heads["y"].model.predict(points, label_name="guess")
    for point, ours in zip(points, predictor.predict([point.text for point in points]), strict=True):
        flairs = [
            (own.data_point.text, own.value, pytest.approx(own.score, abs=2e-4)) for own in point.get_labels("guess")
        ]
        assert [(span.text, span.label, span.confidence) for span in ours.value] == flairs != []


def test_numbers_far_from_zero_are_exact_in_exports(bert, tmp_path):
    rows = tiny.graded_corpus(60).map(lambda row: {"label": str(1.7e9 + (row["label"] == "good") / 2)})
    result = ModelSelector(rows, task="regression").fine_tune(tmp_path / "model", bert, max_epochs=1)
    assert [result.predictor.export(tmp_path / to, to=to).difference < 1e-4 for to in ("onnx", "transformers")] == [
        True
    ] * 2


def test_a_model_that_was_replaced_since_loading_is_not_exported(bert, tmp_path):
    selector = tiny.selector("text_classification", train=8)
    selector.fine_tune(tmp_path / "model", bert, max_epochs=1)
    predictor = Predictor.load(tmp_path / "model")
    selector.fine_tune(tmp_path / "model", bert, max_epochs=2)
    with pytest.raises(RankerError, match="has changed since it was loaded"):
        predictor.export(tmp_path / "export")


@pytest.mark.parametrize("verbose", [False, True])
def test_fine_tune_keeps_flairs_lines_for_the_log_file(verbose, bert, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("flair"), "handlers", [logging.StreamHandler(sys.stdout)])
    tiny.selector("text_classification").fine_tune(tmp_path, bert, max_epochs=2, verbose=verbose)
    out, err = capsys.readouterr()
    assert ("BertModel" in out, "Epoch 2/2" in out, bool(err)) == (verbose, not verbose, verbose)
    assert "BertModel" in (tmp_path / "training.log").read_text()


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("a.csv", '{},"the day, and a text of its own"\n'),
        ("a.jsonl", '{{"id": {}, "text": "the day and a text of its own", "label": [], "Comments": []}}\n'),
        ("a.txt", "the day {} and a text of its own\n"),
        ("a.conll", "day{} O\nrome B-LOC\n\n"),
    ],
)
def test_reading_texts_holds_one_row_at_a_time(name, row, tmp_path, monkeypatch):
    monkeypatch.setattr("flair_ranker.data.files._SAMPLED_CHARACTERS", 20_000)
    monkeypatch.setattr("flair_ranker.data.files._BLOCK", 20_000)
    monkeypatch.setattr("flair_ranker.data.formats.column._MOST_TAGS", 100)

    def peak(rows):
        (tmp_path / name).write_text("".join(map(row.format, range(rows))))
        tracemalloc.start()
        try:
            with open_new_texts(tmp_path / name, ReadOptions()) as texts:
                assert sum(1 for _ in texts.rows) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(20_000) < 1.3 * peak(2000)


def test_a_path_and_a_dataframe_give_the_same_corpus(tmp_path):
    frame = tiny.graded_corpus(40).to_pandas().assign(id=range(40), split=["train"] * 30 + ["test"] * 10)
    frame.loc[3, "label"] = None
    frame.to_csv(tmp_path / "a.csv", index=False)
    reports = [ModelSelector(data).data for data in (frame, tmp_path / "a.csv", str(tmp_path / "a.csv"))]
    assert [(r.task, r.examples, r.labels, r.skipped) for r in reports[1:]] == [
        ("text_classification", {"train": 30, "test": 10}, reports[0].labels, reports[0].skipped)
    ] * 2
    assert (reports[0].examples, reports[0].skipped) == ({"train": 30, "test": 10}, {"missing label": 1})


def test_a_dataframe_may_hold_arrays_of_words_and_tags():
    frame = pandas.DataFrame({"tokens": [np.array(["to", "rome"])] * 4, "ner": [np.array(["O", "B-LOC"])] * 4})
    assert (ModelSelector(frame).data.task, ModelSelector(frame).data.labels) == ("span_tagging", {"LOC": 4})
