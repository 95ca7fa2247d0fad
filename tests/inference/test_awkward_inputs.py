"""Awkward texts, labels and tables, given to a trained model."""

import csv
import json
import random
import zipfile

import datasets
import openpyxl
import pandas
import pytest
import transformers
from flair.data import Sentence
from flair.nn import Model
from openpyxl.utils.escape import unescape

from flair_ranker import ModelSelector, Predictor, RankerError, load_corpus
from flair_ranker.data.new_texts import open_new_texts
from flair_ranker.data.tables.table import ReadOptions
from flair_ranker.inference.export.scripts import run_script
from tests import tiny
from tests.data.formats.reading import write

QUICK = {"max_epochs": 3, "learning_rate": 5e-3, "use_amp": False}


def fine_tuned(data, bert, folder):
    return ModelSelector(data).fine_tune(folder / "model", bert, **QUICK).predictor


def sentences(count=80):
    """The words before a city, and the city."""
    rng = random.Random(0)
    return [(" ".join(rng.choices(tiny.FILLER, k=rng.randint(1, 4))), rng.choice(tiny.CITIES)) for _ in range(count)]


def table(path, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **dialect))


@pytest.fixture(scope="module")
def tagger(bert, tmp_path_factory):
    """Trained on character offsets."""
    folder, endings = tmp_path_factory.mktemp("tagger"), ["-based firm", " and", ""]
    records = [
        {"text": f"{start} {city}{endings[n % 3]}", "label": [[len(start) + 1, len(start) + 1 + len(city), "LOC"]]}
        for n, (start, city) in enumerate(sentences())
    ]
    return fine_tuned(write(folder, {"a.jsonl": records}), bert, folder)


@pytest.fixture(scope="module")
def classifier(saved):
    return Predictor.load(saved("text_classification"))


def test_a_name_before_a_hyphen_is_found_and_scored(tagger):
    (span,) = tagger.predict("a oslo-based firm")[0].value
    assert (span.start, span["end"], span.text, span.label) == (2, 6, "oslo", "LOC")
    assert tagger.evaluate(pandas.DataFrame({"text": ["a oslo-based firm"], "label": [[[2, 6, "LOC"]]]})).score == 1


@pytest.mark.parametrize(
    "other", [[2, 6, "CITY"], [3, 6, "LOC"], [7, 10, "LOC"]], ids=["same words", "nested", "inside a word"]
)
def test_a_span_that_no_tagger_can_give_is_a_miss(other, tagger):
    scored = tagger.evaluate(pandas.DataFrame({"text": ["a oslo quiet"], "label": [[[2, 6, "LOC"], other]]}))
    assert (scored.score, scored.unreachable) == (pytest.approx(2 / 3), 1)
    assert "1 span that the tagger cannot give" in str(scored)


def test_nested_spans_of_a_flair_corpus_count(tagger):
    sentence = Sentence("a oslo quiet")
    sentence[1:2].add_label("label", "LOC")
    sentence[1:3].add_label("label", "LOC")
    scored = tagger.evaluate(tiny.train_only([sentence]))
    assert (scored.score, scored.unreachable) == (pytest.approx(2 / 3), 1)


def test_a_string_gets_the_words_of_column_format(bert, tmp_path):
    lines = [
        "".join(f"{word} O\n" for word in start.split()) + f"@{name}_w B-PER\n#{city} B-LOC\n, O\n\n"
        for (start, city), name in zip(sentences(), tiny.PEOPLE * 30, strict=False)
    ]
    predictor = fine_tuned(write(tmp_path, {"a.conll": "".join(lines)}), bert, tmp_path)
    found = predictor.predict(["the @anna_w #paris, a"])[0].value
    assert [(span.text, span.label) for span in found] == [("@anna_w", "PER"), ("#paris", "LOC")]


@pytest.mark.parametrize("name", ["a.jsonl", "a.bmes"])
def test_a_chinese_tagger_finds_its_entities_in_a_string(name, tiny_model, tmp_path):
    rng = random.Random(0)
    starts = ["".join(rng.choices("\u6211\u4f60\u53bb\u5728", k=rng.randint(1, 4))) for _ in range(80)]
    files = {
        "a.jsonl": [{"text": f"{own}\u5317\u4eac\u4e86", "label": [[len(own), len(own) + 2, "LOC"]]} for own in starts],
        "a.bmes": "".join(" O\n".join(own) + " O\n\u5317 B-LOC\n\u4eac E-LOC\n\u4e86 O\n\n" for own in starts),
    }
    predictor = fine_tuned(write(tmp_path, {name: files[name]}), tiny_model("roberta"), tmp_path)
    assert [span.text for span in predictor.predict(["\u6211\u53bb\u5317\u4eac\u4e86"])[0].value] == ["\u5317\u4eac"]


@pytest.fixture(scope="module")
def title_and_body(bert, tmp_path_factory):
    """The title holds the class, and the body is past the model's limit."""
    rng, folder = random.Random(0), tmp_path_factory.mktemp("columns")
    moods = rng.choices(list(tiny.MOODS), k=60)
    frame = pandas.DataFrame({"title": [" ".join([*tiny.MOODS[mood] * 4, str(n)]) for n, mood in enumerate(moods)]})
    frame["body"] = [" ".join(rng.choices(tiny.FILLER, k=60)) for _ in moods]
    frame["label"] = moods
    frame.to_csv(folder / "train.csv", index=False)
    return fine_tuned(folder / "train.csv", bert, folder), frame


@pytest.mark.parametrize("kind", ["csv", "frame", "dataset"])
def test_the_columns_of_training_are_read_in_their_order(kind, title_and_body, tmp_path):
    predictor, frame = title_and_body
    moved = frame.assign(text="awful poor and a note of a quiet kind")[["text", "body", "label", "title"]]
    moved = moved.rename(columns={"title": "Title"})
    moved.to_csv(tmp_path / "new.csv", index=False)
    data = {"csv": tmp_path / "new.csv", "frame": moved, "dataset": datasets.Dataset.from_pandas(moved)}[kind]
    assert predictor.evaluate(data).score == predictor.evaluate(frame).score > 0.9
    if kind != "dataset":
        assert predictor.predict(data) == predictor.predict(frame.title + " " + frame.body)


@pytest.mark.parametrize("columns", [["body", "label"], ["body"], ["subject", "body", "label"]])
def test_a_table_without_the_columns_of_training_is_refused(columns, title_and_body, tmp_path):
    predictor, frame = title_and_body
    frame.assign(subject=frame.title)[columns].to_csv(tmp_path / "new.csv", index=False)
    with pytest.raises(RankerError, match="trained on the columns 'title', 'body', and this has"):
        predictor.predict_file(tmp_path / "new.csv", tmp_path / "out.csv")
    if "label" in columns:
        with pytest.raises(RankerError, match="trained on the columns 'title', 'body'"):
            predictor.evaluate(tmp_path / "new.csv")
    if "subject" in columns:
        assert predictor.evaluate(tmp_path / "new.csv", text_column=["subject", "body"]).score > 0.9


def test_positions_stand_for_columns_only_in_a_table_of_the_same_shape(bert, tmp_path):
    rows = [(point.tag, f"{point.text} {n}") for n, point in enumerate(tiny.corpus("text_classification").train)]
    pandas.DataFrame(rows).to_csv(tmp_path / "train.csv", header=False, index=False)
    predictor = fine_tuned(tmp_path / "train.csv", bert, tmp_path)
    (tmp_path / "new.csv").write_text("".join(f"{text},{n},2020\n" for n, (_, text) in enumerate(rows)))
    expected = predictor.predict([text for _, text in rows])
    assert predictor.predict(tmp_path / "new.csv") == predictor.predict(tmp_path / "train.csv") == expected


@pytest.mark.parametrize(
    "content",
    [
        'id, text, label\n1, "late, and broken", bad\n2, a great day, good\n',
        '1, "late, and broken", bad\n2, a great day, good\n3, a poor day, bad\n4, the lovely day, good\n',
        "1, late and broken, bad\n2, a great day, good\n3, a poor day, bad\n4, the lovely day, good\n",
        "Export\ntext;label\nlate, and broken;bad\ntext;label\na great day;good\n",
        "text\tlabel\n" + "a great day\tgood\n" * 3000 + '"opens here\tbad\nit is 5"\tgood\n',
        '```\ntext,label\n"two\r\nlines",bad\n\na great day,good\n```\n',
    ],
    ids=["spaces before quotes", "no header", "no quotes", "title and repeated header", "late quote", "fenced"],
)
def test_prediction_reads_the_rows_that_training_reads(content, classifier, tmp_path):
    path = write(tmp_path, {"in.csv": content})
    trained_on = [sentence.to_tokenized_string() for sentence in load_corpus(path, label_column=-1).train]
    assert [p for p in classifier.predict(path) if p.value is not None] == classifier.predict(trained_on)


@pytest.mark.parametrize("first", ["Great", "great product", "Nice review", "Too late", "42", '"great, lovely"'])
def test_every_row_of_one_column_without_a_header_is_labelled(first, classifier, tmp_path):
    path = write(tmp_path, {"in.csv": f"{first}\nthe box was awful again\na poor day it was\n"})
    assert classifier.predict_file(path, tmp_path / "out.csv").rows == 3
    assert table(tmp_path / "out.csv")[0]["text"] == first.strip('"')


@pytest.mark.parametrize("start", ["@", "-", "+", "=", " =", "\t"])
@pytest.mark.parametrize("gold", ['[[{0}, {1}, "LOC"]]', '[{{"start": {0}, "end": {1}, "label": "LOC", "id": 7}}]'])
def test_offsets_fit_a_guarded_text_as_it_is_read_back(start, gold, tagger, tmp_path):
    text = f"{start}a to oslo"
    pandas.DataFrame({"text": [text], "spans": [gold.format(len(text) - 4, len(text))]}).to_csv(tmp_path / "in.csv")
    tagger.predict_file(tmp_path / "in.csv", tmp_path / "out.csv")
    (row,) = table(tmp_path / "out.csv")
    assert row["text"] == f"'{text}"
    assert [row["text"][span["start"] : span["end"]] for span in json.loads(row["prediction"])][-1] == "oslo"
    assert row["spans"] == gold.format(len(text) - 3, len(text) + 1)


@pytest.mark.parametrize("cell", [1234567890123456789, "1234567890123456789", "_x0041_", "_x005F_x0041_", "a\r\nb\x01"])
def test_a_cell_comes_back_from_excel_unchanged(cell, classifier, tmp_path):
    classifier.predict_file(write(tmp_path, {"a.jsonl": [{"id": cell, "text": "great"}] * 2}), tmp_path / "out.xlsx")
    assert unescape(openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].value) == str(cell)
    with open_new_texts(tmp_path / "out.xlsx", ReadOptions()) as texts:
        assert next(iter(texts.rows)).cells["id"] == str(cell)


def test_an_escape_in_excels_own_table_of_strings_is_undone_once(classifier, tmp_path):
    pandas.DataFrame({"id": ["ID"], "text": ["great"]}).to_excel(tmp_path / "inline.xlsx", index=False)
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    with zipfile.ZipFile(tmp_path / "inline.xlsx") as old, zipfile.ZipFile(tmp_path / "in.xlsx", "w") as new:
        for name in old.namelist():
            content = old.read(name).replace(b't="inlineStr"><is><t>ID</t></is>', b't="s"><v>0</v>')
            part = f'<Override PartName="/xl/sharedStrings.xml" ContentType="{kind}"/></Types>'
            new.writestr(name, content.replace(b"</Types>", part.encode()))
        new.writestr("xl/sharedStrings.xml", f'<sst xmlns="{namespace}"><si><t>_x005F_x0041_</t></si></sst>')
    classifier.predict_file(tmp_path / "in.xlsx", tmp_path / "out.csv")
    assert table(tmp_path / "out.csv")[0]["id"] == "_x0041_"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "windows-1252"])
@pytest.mark.parametrize(("price", "point"), [("3,50", ","), ("3", ".")])
def test_a_csv_from_excel_comes_back_as_that_excel_wants_it(encoding, price, point, classifier, tmp_path):
    (tmp_path / "in.csv").write_bytes(f"price;text\r\n{price};great caf\u00e9, a\r\n".encode(encoding))
    classifier.predict_file(tmp_path / "in.csv", tmp_path / "out.csv")
    expected = f"\ufeffprice;text;prediction;confidence\r\n{price};great caf\u00e9, a;good;0{point}"
    assert (tmp_path / "out.csv").read_bytes().decode().startswith(expected)


@pytest.mark.parametrize("task", ["classification", "multi_label"])
def test_a_class_named_o_is_a_class(task, bert, tmp_path):
    points = tiny.corpus("text_classification", train=80).train
    frame = pandas.DataFrame([(p.text, "O" if p.tag == "good" else "A") for p in points], columns=["text", "label"])
    predictor = (
        ModelSelector(frame, task=task).fine_tune(tmp_path / "model", bert, **QUICK | {"max_epochs": 5}).predictor
    )
    scored = predictor.evaluate(frame, report=tmp_path / "report.html")
    assert predictor.predict("great a lovely")[0].value in ("O", ["O"])
    assert (scored.score, scored.classes["O"]["f1"], scored.scores["macro_f1"]) == (1, 1, 1)


@pytest.mark.parametrize("tag", ["PLACE", "B-PLACE"])
def test_an_underscore_is_no_tag(tag, bert, tmp_path):
    lines = ["".join(f"{word}\t_\n" for word in start.split()) + f"{city}\t{tag}\n\n" for start, city in sentences()]
    write(tmp_path / "data", {"train.txt": "".join(lines[:60]), "test.txt": "".join(lines[60:])})
    result = ModelSelector(tmp_path / "data").fine_tune(tmp_path / "model", bert, **QUICK)
    assert (result.test_score, [*result.evaluation.classes]) == (1, ["PLACE"])


@pytest.mark.parametrize("threshold", [1e-4, {"default": 0.9999, "ROME": 1e-4}])
def test_exports_use_the_models_thresholds(threshold, saved, tmp_path):
    model = Model.load(saved("multi_label_classification") / "final-model.pt")
    model.multi_label_threshold = threshold
    model.save(tmp_path / "model.pt")
    model.predict(sentence := Sentence("anna the"))
    predictor = Predictor.load(tmp_path / "model.pt")
    predictor.export(tmp_path / "onnx", to="onnx")
    predictor.export(tmp_path / "hf", to="transformers")
    expected = [label.value for label in sentence.labels]
    assert "ROME" in expected
    assert predictor.predict("anna the")[0].value == expected
    assert run_script(tmp_path / "onnx" / "predict.py").predict("anna the")[0].value == expected
    pipeline = transformers.pipeline("text-classification", str(tmp_path / "hf"), trust_remote_code=True)
    assert pipeline("anna the")[0]["label"] == expected


@pytest.mark.parametrize("character", ["\ud83d", "\uffff", "\x9b", "\u202e", "\x1b", "\u2028"])
def test_an_unsafe_character_is_labelled_and_written_safely(character, tagger, run, tmp_path):
    text = f"a {character} to oslo"
    path = write(tmp_path, {"a.jsonl": [{"text": text}] * 2})
    code, out, _ = run("predict", tagger.path, path)
    row = json.loads(out.splitlines()[0])
    assert (code, out.isascii(), "\x1b" in out, row["text"]) == (0, True, False, text)
    assert row["prediction"][-1].items() >= {"start": 7, "end": 11}.items()
    for name in ("out.xlsx", "out.csv", "out.conll"):
        assert tagger.predict_file(path, tmp_path / name).rows == 2
    assert character not in openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"].value
    assert table(tmp_path / "out.csv")[0]["text"][7:11] == "oslo"
