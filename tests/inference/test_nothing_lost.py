"""Each text, id and true label of a file gets through."""

import io
import json

import pandas
import pytest

from flair_ranker import Predictor, RankerError, load_corpus
from tests.data.formats.reading import write


@pytest.fixture(scope="module")
def predictor(saved):
    return Predictor.load(saved("text_classification"))


@pytest.mark.parametrize(
    ("name", "content", "rows"),
    [
        ("a.csv", "text,label\ngood,\n```x = 1``` fails,\nbad,\n", 3),
        ("a.txt", "my card was declined\nMessage\nwhere is it\nthanks\n", 4),
    ],
)
def test_a_text_is_not_taken_for_layout(name, content, rows, predictor, tmp_path):
    assert predictor.predict_file(write(tmp_path, {name: content}), tmp_path / "out.jsonl").rows == rows


def test_a_named_index_is_written(predictor, tmp_path):
    frame = pandas.DataFrame({"text": ["good", "bad"]}, index=pandas.Index(["T-1", "T-2"], name="ticket"))
    predictor.predict_file(frame, tmp_path / "out.jsonl")
    assert [json.loads(line)["ticket"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == ["T-1", "T-2"]


def test_the_whole_file_decides_whether_it_is_utf8(predictor, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"good\ncaf\xe9 au lait\n" + b"plain words\n" * 100_000 + "schön\n".encode() * 50)
    with pytest.raises(RankerError, match="Line 2 is not valid utf-8"):
        predictor.predict_file(tmp_path / "a.txt", tmp_path / "out.jsonl")


def test_a_model_without_a_record_of_its_data_replaces_no_labelled_file(predictor, tmp_path):
    content = f"text,label\ngood,{predictor.predict(['good'])[0].value}\n"
    labelled = write(tmp_path / "data", {"tickets.csv": content})
    with pytest.raises(RankerError, match="holds training or test data"):
        predictor.predict_file(pandas.DataFrame({"text": ["bad"]}), labelled)
    assert labelled.read_text() == content


def test_a_model_is_not_scored_against_its_own_answers(saved, tmp_path):
    tagger = Predictor.load(saved("span_tagging"))
    row = {"text": "rome is far", "prediction": [{"start": 0, "end": 4, "label": "LOC"}]}
    with pytest.raises(RankerError, match="holds a model's answers"):
        tagger.evaluate(write(tmp_path, {"a.jsonl": f"{json.dumps(row)}\n" * 5}))


def test_true_tags_stand_before_predicted_ones(tmp_path):
    content = "".join(f"dog{n}\tNOUN\tVERB\nbarks\tVERB\tNOUN\n\n" for n in range(20))
    sentence = load_corpus(write(tmp_path, {"a.conll": content})).train[0]
    assert [label.value for label in sentence.labels] == ["NOUN", "VERB"]


def test_a_first_word_that_is_no_class_stays_in_its_text(predictor, tmp_path):
    lines = [f"{level} the disk is full" for level in ["ERROR", "WARN"] * 4]
    predictor.predict_file(write(tmp_path, {"a.txt": "\n".join(lines)}), tmp_path / "out.jsonl")
    assert [json.loads(line)["text"] for line in (tmp_path / "out.jsonl").read_text().splitlines()] == lines


def test_rows_without_a_text_are_counted(predictor, tmp_path):
    data = write(tmp_path, {"a.jsonl": [{"text": "good"}, {"body": "bad"}, {"text": "bad"}]})
    written = predictor.predict_file(data, tmp_path / "out.jsonl", text_column="text")
    assert written.warnings == ("Not labelled: 1 row without a text in 'text'.",)


def test_a_gap_in_a_column_of_strings_gets_no_answer(predictor):
    answers = predictor.predict(pandas.Series(["good", None], dtype="string"))
    assert [answer.value is None for answer in answers] == [False, True]


def test_a_stream_gives_a_pair_on_each_line(saved):
    predictor = Predictor.load(saved("pair_classification"))
    output = io.StringIO()
    predictor.predict_file(io.StringIO("good film\tthe end\n"), output)
    assert json.loads(output.getvalue())["confidence"] == predictor.predict([("good film", "the end")])[0].confidence
    with pytest.raises(RankerError, match="line 2 is not two texts"):
        predictor.predict_file(io.StringIO("a\tb\nalone\n"), output)
