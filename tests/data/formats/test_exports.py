import json
import re
import shutil
import unicodedata
from collections import Counter
from pathlib import Path

import pytest

from flair_ranker import load_corpus
from tests.data.formats.reading import spans, warned

EXPORTS = Path(__file__).parent / "exports"
CASES = json.loads((EXPORTS / "expected.json").read_text(encoding="utf-8"))
ONLY_WARNED = ("bare-tags.conll", "unlabelled-minus-one-among-numbers.csv")


def tight(text):
    return re.sub(r"\s", "", unicodedata.normalize("NFC", text))


@pytest.mark.parametrize("name", CASES)
def test_an_export_gives_what_it_holds(name):
    case = CASES[name]
    corpus = load_corpus(EXPORTS / name, **case.get("options", {}))
    if name in ONLY_WARNED:
        assert case["or_message"][0] in warned(corpus)
        return
    report, first = corpus.check(), corpus.train[0]
    sizes = {split: len(own) for split in ("train", "dev", "test") if (own := getattr(corpus, split))}
    assert (report.task, sizes) == (case["task"], case["examples"])
    if case.get("any_label_names"):
        assert sorted(report.labels.values()) == sorted(case["labels"].values())
    else:
        assert report.labels == case["labels"]
    texts = [first.first, first.second] if len(case["first_text"]) == 2 else [first]
    assert [tight(text.text) for text in texts] == list(map(tight, case["first_text"]))
    if "first_spans" in case:
        marked = case.get("whole_words", {})  # A span that ends inside a word is learned as that word.
        found = [[(tight(marked.get(text, text)), label) for text, label in row] for row in spans(corpus)]
        assert found[0] == [(tight(text), label) for text, label in case["first_spans"]]
        assert Counter(text for row in found for text, _ in row) == {tight(t): n for t, n in case["span_texts"].items()}


def test_the_advice_for_bare_tags_works():
    assert (
        load_corpus(EXPORTS / "bare-tags.conll", task="span_tagging").check().labels
        == CASES["bare-tags.conll"]["labels"]
    )


@pytest.mark.parametrize(
    ("name", "format"),
    [
        ("doccano-spans.jsonl", "doccano"),
        ("doccano-multi-label.csv", "doccano"),
        ("label-studio-spans.json", "label-studio"),
        ("label-studio-spans.csv", "label-studio"),
        ("prodigy-choice.jsonl", "prodigy"),
        ("spacy-cats-exclusive.jsonl", "spacy"),
        ("brat", "brat"),
        ("pubtator.txt", "pubtator"),
        ("rasa-entities", "rasa"),
        ("label-then-text.label", "label-first"),
        ("file-per-class", "file-per-class"),
        ("folder-per-class", "folder-per-class"),
        ("seq-in-seq-out-slots", "parallel"),
    ],
)
def test_each_format_has_a_name(name, format):
    detected = load_corpus(EXPORTS / name).check()
    assert f"({format}" in detected.detected[0]
    assert load_corpus(EXPORTS / name, format=format).check() == detected


@pytest.mark.parametrize("packing", ["zip", "gztar", "xztar"])
@pytest.mark.parametrize("name", ["brat", "folder-per-class", "seq-in-seq-out-slots", "doccano-spans.jsonl"])
def test_an_archive_is_read_like_its_contents(name, packing, tmp_path):
    packed = load_corpus(shutil.make_archive(str(tmp_path / "a"), packing, EXPORTS, name))
    assert packed.check() == load_corpus(EXPORTS / name).check()
