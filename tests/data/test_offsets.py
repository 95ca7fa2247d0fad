"""Spans survive the way from offsets to words, and back."""

import unicodedata

import pytest
from datasets import ClassLabel, Dataset, Features, Sequence, Value
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker import ModelSelector, RankerError
from flair_ranker.data import offsets, tags
from flair_ranker.data.span_cells import Offsets, spans_in
from flair_ranker.data.splitters import FOR_OFFSETS
from flair_ranker.loading import with_all_splits
from tests.data.formats.reading import load, spans, warned

PIECES = st.sampled_from(
    ["Anna", "don't", "e\u0301te\u0301", "\u00e9", "😀", "𝔘", "北京", "。", ".", ",", "(", "-", "3.5", "U.S.", "ไทย"]  # noqa: RUF001
)
GAPS = st.sampled_from(["", " ", "  ", "\n", "\r\n", "\t", ". ", "-\n", "\u00a0", "\u200b"])
PARTS = st.lists(st.tuples(GAPS, st.lists(PIECES, min_size=1, max_size=3).map(" ".join), st.booleans()), min_size=1)


def letters(text):
    return "".join(unicodedata.normalize("NFD", text).replace("\u200b", "").split())


def counted_in(unit, text):
    text = text.replace("\r\n", "\n") if unit.joins_crlf else text
    return len(text.encode("utf-16-le")) // 2 if unit.is_utf16 else len(text)


@given(PARTS, st.sampled_from([1, 60]), st.booleans(), st.booleans())
def test_spans_survive_in_any_unit_and_any_length(parts, repeats, is_utf16, joins_crlf):
    unit, text, given_spans = offsets.Unit(is_utf16, joins_crlf), "", []
    for gap, piece, is_span in parts * repeats:
        text += gap + piece
        if is_span:
            end = counted_in(unit, text)
            given_spans.append(Offsets(end - counted_in(unit, piece), end, f"T{len(given_spans) % 2}", piece))
    assert unit in offsets.fitting_units(text, given_spans)
    sentences = offsets.tagged(text, given_spans, unit).sentences
    found = [(text[start:stop], label) for sentence in sentences for start, stop, label in sentence.excerpt.spans]
    assert found == [(span.text, span.label) for span in given_spans]
    assert "".join(text[sentence.excerpt.start : sentence.excerpt.stop] for sentence in sentences) == text
    assert [sentence.words for sentence in sentences] == [sentence.words for sentence in FOR_OFFSETS.split(text)]


@given(PARTS)
def test_spans_between_spaces_become_tags_on_their_own_words(parts):
    text, given_spans = "", []
    for _, piece, is_span in parts[:8]:
        text += " " + piece
        if is_span:
            given_spans.append(Offsets(len(text) - len(piece), len(text), f"T{len(given_spans) % 2}", piece))
    ((words, marks, _),) = offsets.tagged(text, given_spans, offsets.Unit()).sentences
    found = [(letters("".join(words[start:stop])), label) for start, stop, label in tags.decode(marks)]
    assert found == [(letters(span.text), span.label) for span in given_spans]


@pytest.mark.parametrize(
    "cell",
    [
        [[0, 4, "PER"]],
        [["0", "4", "PER"]],
        [["PER", 0, 4]],
        "[(0, 4, 'PER')]",
        [{"start": 0, "end": 4, "labels": ["PER"]}],
        [{"BeginOffset": 0, "EndOffset": 4, "Type": "PER"}],
        [{"offset": 0, "length": 4, "category": " PER"}],
        [{"offsets": [[0, 4]], "type": "PER", "text": ["Anna"]}],
        {"start": [0], "end": [4], "label": ["PER"]},
        {"entities": [[0, 4, "PER"]]},
    ],
)
def test_every_spelling_of_a_span(cell):
    assert spans_in(cell) == [Offsets(0, 4, "PER")]


@pytest.mark.parametrize("shift", [0, 2])
@pytest.mark.parametrize("extra", [{}, {"Comments": []}])
def test_the_spans_tell_what_an_emoji_counts(shift, extra, tmp_path):
    record = {"text": "😀😀 see Anna in Rome", "label": [[7 + shift, 11 + shift, "PER"]]} | extra
    assert spans(load(tmp_path, {"a.jsonl": [record] * 2})) == [[("Anna", "PER")]] * 2


@pytest.mark.parametrize(("extra", "covered"), [({}, "京 很"), ({"Comments": []}, "北 京")])
def test_without_evidence_the_tool_tells_what_an_emoji_counts(extra, covered, tmp_path):
    record = {"text": "😀北京很大", "label": [[2, 4, "LOC"]]} | extra
    assert spans(load(tmp_path, {"a.jsonl": [record]})) == [[(covered, "LOC")]]


def test_a_csv_keeps_the_spaces_and_line_ends_that_offsets_count(tmp_path):
    content = 'text,spans\r\n  Anna sings,"[[2, 6, ""PER""]]"\r\n"e\u0301\r\nin Rome","[[7, 11, ""LOC""]]"\r\n'
    assert spans(load(tmp_path, {"a.csv": content})) == [[("Anna", "PER")], [("Rome", "LOC")]]


def test_what_is_lost_is_counted(tmp_path):
    records = [{"text": f"in New York City {n}", "label": [[3, 11, "LOC"], [3, 16, "LOC"]]} for n in range(9)]
    records += [{"text": "short", "label": [[3, 40, "LOC"]]}, records[0] | {"label": []}]
    corpus = load(tmp_path, {"a.jsonl": records})
    assert spans(corpus) == [[("New York City", "LOC")]] * 9 + [[]]
    for part in ("9 overlapping spans: 'New York'", "line 10 of a.jsonl, the span from 3 to 40", "1 text disagree"):
        assert part in warned(corpus)


def test_offsets_that_miss_their_own_text_are_refused(tmp_path):
    with pytest.raises(RankerError, match=r"line 1 of a\.jsonl, the span from 1 to 5 covers 'nna ' and not 'Anna'"):
        load(
            tmp_path,
            {"a.jsonl": [{"text": "Anna sings", "spans": [{"start": 1, "end": 5, "label": "X", "text": "Anna"}]}]},
        )


@pytest.mark.parametrize("count", [6, 30])
def test_a_document_stays_in_one_split_and_one_fold_with_its_context(count, tmp_path):
    texts = [" ".join(f"Name{'a' * n} sent item{n}x{m} to a friend." for m in range(30)) for n in range(count)]
    records = [{"text": text, "label": [[0, text.index(" "), "PER"]]} for text in texts]
    corpus = with_all_splits([load(tmp_path, {"a.jsonl": records})], 0)[0]
    names = [{sentence[0].text for sentence in split} for split in (corpus.train, corpus.dev, corpus.test)]
    assert all(names)
    assert sum(map(len, names)) == count
    assert corpus.check().duplicates == 0
    assert [token.text for token in corpus.train[1].left_context(50, True)] == [token.text for token in corpus.train[0]]
    assert corpus.train[30].left_context(50, True) == []
    assert ModelSelector(corpus)._tasks[0].groups.count(1.0) == len(names[0])


def test_a_datasets_table_may_hold_offsets():
    span = {"start": Value("int32"), "end": Value("int32"), "label": ClassLabel(names=["LOC", "PER"])}
    features = Features({"text": Value("string"), "source": Value("string"), "entities": Sequence(span)})
    entities = [{"start": [0], "end": [4], "label": [1]}, {"start": [], "end": [], "label": []}] * 5
    table = Dataset.from_dict(
        {"text": ["Anna sings", "no one"] * 5, "source": ["a", "b"] * 5, "entities": entities}, features
    )
    assert (ModelSelector(table).data.task, ModelSelector(table).data.labels) == ("span_tagging", {"PER": 5})
    with pytest.warns(UserWarning, match="label_column='entities'"):
        assert ModelSelector(table.rename_column("source", "label")).data.labels == {"a": 5, "b": 5}
    assert ModelSelector(table.rename_column("source", "label"), task="span_tagging").data.labels == {"PER": 5}


@pytest.mark.parametrize("key", ["text", "entity"])
def test_an_inclusive_end_is_known_by_the_spans_text(key, tmp_path):
    record = {"text": "Anna sings", "spans": [{"start_idx": 0, "end_idx": 3, "type": "PER", key: "Anna"}]}
    assert spans(load(tmp_path, {"a.jsonl": [record] * 2})) == [[("Anna", "PER")]] * 2


def test_positions_of_words_are_refused(tmp_path):
    with pytest.raises(RankerError, match="seem to count words"):
        load(tmp_path, {"a.jsonl": [{"text": "Maria Lopez visited Rome", "spans": [[0, 2, "PER"], [3, 4, "LOC"]]}] * 6})


def test_a_unit_that_nothing_decides_is_named_and_the_advice_works(tmp_path):
    files = {"a.jsonl": [{"text": "\U0001f600\u5f20\u4f1f\u53bb\u4e86", "spans": [[2, 4, "PER"]]}] * 2}
    assert "format='doccano'" in warned(load(tmp_path, files))
    assert spans(load(tmp_path, files, format="doccano")) == [[("\u5f20 \u4f1f", "PER")]] * 2
