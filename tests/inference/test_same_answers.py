"""A model gives the same answers and the same score wherever it is used. The scores here are computed independently."""

import csv
import json
import os
import random
import re
import subprocess
import sys
from contextlib import redirect_stdout
from functools import cache
from unicodedata import normalize

import numpy as np
import pandas
import pytest
import regex
import transformers
from flair.data import Corpus, Relation, Sentence
from flair.nn import Model
from scipy import stats

from flair_ranker import ModelSelector, Predictor
from flair_ranker.inference.export.scripts import run_script
from tests import tiny
from tests.data.formats.reading import write
from tests.inference.plain_flair import MANUAL, pair_for_plain_flair

AWKWARD = ["well-known", "@anna_w", "#paris", "\U0001f600", "\u2764\ufe0f", "\u5317\u4eac", "\n", "\r\n", "doesn't"]
AWKWARD += ["cafe\u0301", "3.5", "\u200b", "(a)", "the.", "Quiet!"]
FROM_FILES = [task for task in tiny.TASKS if task != "relation_extraction"]
EXPORTED = [task for task in FROM_FILES if task != "span_classification"]
QUICK = {"max_epochs": 2, "learning_rate": 5e-3}


def filler(rng, count):
    return " ".join(rng.choice(AWKWARD if rng.random() < 0.4 else tiny.FILLER) for _ in range(count))


def record(task, rng, length):
    """Some labels are wrong, so that no score is perfect."""
    mood = rng.choice(list(tiny.MOODS))
    text = f"{rng.choice(tiny.MOODS[mood])} {filler(rng, length)}"
    mood = mood if rng.random() < 0.8 else rng.choice(list(tiny.MOODS))
    if task == "token_tagging":
        words = [word for word in text.split() if word != "\u200b"] + rng.sample(tiny.CITIES, 2)
        tags = ["PLACE" if word in tiny.CITIES and rng.random() < 0.9 else "O" for word in words]
        return {"text": " ".join(words), "label": " ".join(["MOOD", *tags[1:]])}
    if task.startswith("span"):
        text, spans = "", []
        for _ in range(1 + length // 4):
            text += filler(rng, 3) + " "
            name, label = rng.choice([(rng.choice(tiny.CITIES), "LOC"), ("anna bob", "PER")])
            spans.append([len(text), len(text) + len(name), label if rng.random() < 0.8 else "ORG"])
            text += name + rng.choice(["-based ", ". ", " ", "\u5317 ", "s "])
        return {"text": text, "label": spans}
    if task.startswith("multi"):
        return {"text": text, "label": [mood, *["extra"] * (rng.random() < 0.5)]}
    label = mood if task.endswith("classification") else 2.5 * (mood == "good") + rng.random()
    return {"text": text, **({"text_pair": f"the {filler(rng, 2)}"} if task.startswith("pair") else {}), "label": label}


@pytest.fixture(scope="module")
def trained(bert, tmp_path_factory):
    """Gives the result, the test file, and its records. Some of them are far past the model's limit."""

    @cache
    def train(task):
        rng, folder = random.Random(task), tmp_path_factory.mktemp(task)
        test = [record(task, rng, rng.choice([2, 5, 9, 60, 170])) for _ in range(25)]
        write(folder / "data", {"train.jsonl": [record(task, rng, 4) for _ in range(100)], "test.jsonl": test})
        selector = ModelSelector(folder / "data", task=task)
        return selector.fine_tune(folder / "model", bert, **QUICK), folder, test

    return train


def texts_of(records):
    return [(own["text"], own["text_pair"]) if "text_pair" in own else own["text"] for own in records]


def plain(value):
    """Without confidences."""
    if isinstance(value, list):
        return [item if isinstance(item, str) else (item["start"], item["end"], item["label"]) for item in value]
    return pytest.approx(value, abs=1e-4) if isinstance(value, float) else value


def predicted(task, predictor, records):
    spans = {"spans": [own["label"] for own in records]} if task == "span_classification" else {}
    return predictor.predict(texts_of(records), **spans)


def gold_of(task, own):
    if task != "token_tagging":
        return {tuple(item) if isinstance(item, list) else item for item in own["label"]}
    words = zip(re.finditer(r"\S+", own["text"]), own["label"].split(), strict=True)
    return {(*word.span(), tag) for word, tag in words if tag != "O"}


def score_of(task, records, values):
    if "regression" in task:
        return stats.pearsonr([own["label"] for own in records], values)[0]
    if isinstance(values[0], str):
        return np.mean([own["label"] == value for own, value in zip(records, values, strict=True)])
    both = [(gold_of(task, own), set(plain(value))) for own, value in zip(records, values, strict=True)]
    return 2 * sum(len(gold & found) for gold, found in both) / sum(len(gold) + len(found) for gold, found in both)


@pytest.mark.parametrize("task", FROM_FILES)
def test_the_reported_score_is_that_of_the_answers(task, trained, run):
    result, folder, records = trained(task)
    predictor = Predictor.load(folder / "model")
    values = [prediction.value for prediction in predicted(task, predictor, records)]
    expected = pytest.approx(score_of(task, records, values), abs=1e-5)
    assert 0.1 < result.test_score < 1
    assert result.test_score == expected
    assert predictor.evaluate(folder / "data").score == expected
    assert predictor.evaluate(pandas.DataFrame(records)).score == expected
    assert (
        json.loads(run("evaluate", folder / "model", folder / "data" / "test.jsonl", "--json")[1])["score"] == expected
    )

    printed = run("predict", folder / "model", folder / "data" / "test.jsonl")[1].split("\n")[:-1]
    assert [plain(json.loads(line)["prediction"]) for line in printed] == list(map(plain_exactly, values))
    in_memory = predicted(task, result.predictor, records)
    assert [plain(prediction.value) for prediction in in_memory] == list(map(plain_exactly, values))


def plain_exactly(value):
    return value if isinstance(value, float) else plain(value)


def manuals_sentences(model, text):
    """Runs the lines that the manual gives for plain Flair."""
    splitter = model.model_card["flair_ranker"]["tasks"][model.label_type]["splitter"]
    (lines,) = re.findall(r"^if splitter.*?\n\n", MANUAL, re.MULTILINE | re.DOTALL)
    names = {"Sentence": Sentence, "regex": regex, "splitter": splitter, "text": normalize("NFC", text)}
    exec(lines, names)
    return names["sentences"]


def squeezed(text):
    return regex.sub(r"[\s\u200b]", "", normalize("NFC", text))


@pytest.mark.parametrize("task", EXPORTED)
def test_the_manuals_line_gives_plain_flair_the_same_answers(task, trained):
    result, _, records = trained(task)
    model = Model.load(result.path)
    for text, ours in zip(texts_of(records), predicted(task, result.predictor, records), strict=True):
        if isinstance(text, tuple):
            points = [pair_for_plain_flair(model, *(normalize("NFC", part) for part in text))]
        else:
            points = manuals_sentences(model, text)
        model.predict(points)
        labels = [label for point in points for label in point.get_labels()]
        if "tagging" in task:
            flairs = [(squeezed(label.data_point.text), label.value) for label in labels]
            assert flairs == [(squeezed(span.text), span.label) for span in ours.value]
            assert [label.score for label in labels] == pytest.approx([s.confidence for s in ours.value], abs=2e-4)
        elif "regression" in task:
            assert float(labels[0].value) == plain(ours.value)
        else:
            assert [label.value for label in labels] == (ours.value if "multi" in task else [ours.value])


def test_plain_flair_classifies_given_spans_alike(trained):
    result, _, records = trained("span_classification")
    model = Model.load(result.path)
    short = [own for own in records if len(own["text"]) < 150]
    pattern = model.model_card["flair_ranker"]["tasks"]["label"]["splitter"]["words"]
    for own, ours in zip(short, predicted("span_classification", result.predictor, short), strict=True):
        words = list(regex.finditer(pattern, own["text"]))
        sentence = Sentence([normalize("NFC", word[0]) for word in words])
        for start, end, _ in own["label"]:
            covered = [number for number, word in enumerate(words) if word.start() < end and word.end() > start]
            sentence[covered[0] : covered[-1] + 1].add_label("label", "?")
        model.predict(sentence)
        assert [span.tag for span in sentence.get_spans("label")] == [span.label for span in ours.value]
    assert len(short) > 5


def test_relations_have_the_same_answers_and_score_everywhere(bert, tmp_path):
    rng = random.Random(0)

    def example(length):
        text = f"{rng.choice(tiny.PEOPLE)} {' '.join(filler(rng, length).split())} {rng.choice(tiny.CITIES)}"
        sentence = Sentence(normalize("NFC", text).replace("\u200b", "a").replace("\ufe0f", ""))
        person, city = sentence[:1], sentence[-1:]
        person.add_label("entity", "PER")
        city.add_label("entity", "LOC")
        Relation(person, city).add_label("y", "lives_in" if city.text == "rome" or rng.random() < 0.2 else "visits")
        return sentence

    test = [example(rng.choice([2, 8, 60])) for _ in range(25)]
    corpus = Corpus([example(3) for _ in range(100)], None, test, sample_missing_splits=False)
    result = ModelSelector(corpus, "y").fine_tune(tmp_path, bert, **QUICK)
    predictor = Predictor.load(tmp_path)
    spans = [[(own.start_position, own.end_position, own.tag) for own in s.get_spans("entity")] for s in test]
    answers = predictor.predict([sentence.text for sentence in test], spans=spans)
    ours = [{(link.head.text, link.tail.text, link.label) for link in answer.value} for answer in answers]

    def links(name):
        return [
            {(x.data_point.first.text, x.data_point.second.text, x.value) for x in s.get_labels(name)} for s in test
        ]

    Model.load(result.path).predict(test, label_name="guess")
    right = sum(len(found & gold) for found, gold in zip(ours, links("y"), strict=True))
    assert ours == links("guess")
    assert result.test_score == predictor.evaluate(corpus).score == 2 * right / (sum(map(len, ours)) + len(test)) < 1


@pytest.mark.parametrize("task", EXPORTED)
def test_the_onnx_export_gives_the_same_answers(task, trained, tmp_path):
    result, _, records = trained(task)
    result.predictor.export(tmp_path, to="onnx")
    theirs, ours = (
        run_script(tmp_path / "predict.py").predict(texts_of(records)),
        predicted(task, result.predictor, records),
    )
    assert [plain(answer.value) for answer in theirs] == [plain_exactly(answer.value) for answer in ours]
    assert [a.confidence or 0 for a in theirs] == pytest.approx([a.confidence or 0 for a in ours], abs=2e-4)


@pytest.mark.parametrize("task", EXPORTED)
def test_the_transformers_export_gives_the_same_answers_or_none(task, trained, tmp_path):
    result, _, records = trained(task)
    Predictor.load(result.path).export(tmp_path, to="transformers")
    for name in ("text-classification", "sentiment-analysis", "token-classification", "ner"):
        with pytest.raises(ValueError, match="trust_remote_code=True"):
            transformers.pipeline(name, str(tmp_path))
    right, wrong = ("ner", "text-classification")[:: 1 if "tagging" in task else -1]
    with pytest.raises(ValueError, match="This model is for"):
        transformers.pipeline(wrong, str(tmp_path), trust_remote_code=True)
    inputs = [
        {name: own[name] for name in own if name != "label"} if "pair" in task else own["text"] for own in records
    ]
    answers = transformers.pipeline(right, str(tmp_path), trust_remote_code=True)(inputs)
    if "tagging" in task:
        theirs = [[(span["start"], span["end"], span["entity_group"]) for span in spans] for spans in answers]
    else:
        theirs = [answer["score" if "regression" in task else "label"] for answer in answers]
        with pytest.raises(OSError, match="no file named"):  # It would have a random head.
            transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path)
    assert theirs == [plain(answer.value) for answer in predicted(task, result.predictor, records)]


def test_predict_py_prints_what_the_command_prints_without_the_heavy_libraries(trained, run, tmp_path, monkeypatch):
    result, _, records = trained("span_tagging")
    result.predictor.export(tmp_path / "export", to="onnx")
    lines = [" ".join(own["text"].split()) for own in records] + [
        "",
        "rome \u202e\x9b",
        "caf\u00e9 \u5317\u4eac \u0141\u00f3d\u017a",
    ]
    (tmp_path / "texts.txt").write_text("\n".join(lines) + "\n", encoding="utf-8-sig")
    blocked = "sys.modules.update(dict.fromkeys(['torch', 'transformers', 'flair', 'flair_ranker']))"
    code = f"import runpy, sys; {blocked}; runpy.run_path('export/predict.py', run_name='__main__')"
    windows = os.environ | {"PYTHONIOENCODING": "cp1252"}  # As pipes are there.
    with (tmp_path / "texts.txt").open("rb") as texts:
        output = subprocess.run(
            [sys.executable, "-c", code], stdin=texts, cwd=tmp_path, env=windows, capture_output=True, check=True
        )
    with (
        (tmp_path / "texts.txt").open(encoding="cp1252") as texts,
        (tmp_path / "out").open("w", encoding="cp1252") as out,
    ):
        monkeypatch.setattr("sys.stdin", texts)
        with redirect_stdout(out):
            assert run("predict", result.path)[0] == 0
    printed = (tmp_path / "out").read_text(encoding="utf-8")
    assert '"text": "caf\u00e9 \u5317\u4eac \u0141\u00f3d\u017a"' in printed

    def without_confidences(text):
        return re.sub(r'"confidence": [\d.]+', "", text)

    assert without_confidences(output.stdout.decode()) == without_confidences(printed)
    assert printed.count("\n") == len(lines)


@pytest.mark.parametrize("to", ["onnx", "transformers"])
@pytest.mark.parametrize("task", ["span_tagging", "pair_classification"])
def test_the_call_in_an_exports_readme_works(task, to, trained, tmp_path, monkeypatch, capsys):
    trained(task)[0].predictor.export(tmp_path, to=to)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "predict", raising=False)
    capsys.readouterr()
    exec(re.search(r"```python\n(.*?)```", (tmp_path / "README.md").read_text(), re.DOTALL)[1], {})
    assert re.search("'start'" if "tagging" in task else "good|bad", capsys.readouterr().out)
    trained(task)[0].predictor.export(tmp_path, to=to)  # Using it has left nothing that keeps it from being replaced.


@pytest.mark.parametrize("task", ["span_tagging", "text_classification"])
def test_the_saved_test_predictions_give_the_reported_score(task, trained):
    result = trained(task)[0]
    with result.path.with_name("test.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    values = [row["prediction"] for row in rows]
    if task == "span_tagging":
        values = list(map(json.loads, values))
        spans = [(row["text"], span) for row in rows for span in json.loads(row["prediction"])]
        assert all(text[span["start"] : span["end"]] == span["text"] for text, span in spans)
        rows = [{"label": plain(json.loads(row["label"]))} for row in rows]
    assert score_of(task, rows, values) == pytest.approx(result.test_score)
