"""A time budget bounds the reading of a large file."""

from collections import Counter
from itertools import count
from types import SimpleNamespace

import pytest

from flair_ranker import load_corpus


@pytest.fixture
def sorted_by_class(tmp_path):
    rows = [f"text number {row} of many,{'abcd'[row // 3000]}" for row in range(12_000)]
    (tmp_path / "train.csv").write_text("\n".join(["text,label", *rows]))
    (tmp_path / "test.csv").write_text("\n".join(["text,label", *rows[::100]]))
    return tmp_path


@pytest.fixture
def still(monkeypatch):
    monkeypatch.setattr("flair_ranker.budget.time", SimpleNamespace(time=lambda: 0.0))


def test_a_part_comes_from_the_whole_file_is_reported_and_is_the_same_each_time(sorted_by_class, still):
    first, again = (load_corpus(sorted_by_class, time_budget=1) for _ in range(2))
    texts = [sentence.text for sentence in first.train]
    assert (1000 < len(texts) < 3000, len(first.test)) == (True, 120)
    assert texts == [sentence.text for sentence in again.train]
    shares = Counter(sentence.tag for sentence in first.train)
    assert [shares[name] / len(texts) for name in "abcd"] == pytest.approx([0.25] * 4, abs=0.04)
    assert any(f"{len(texts):,} of 12,000 rows" in warning for warning in first.check().warnings)


def test_an_ample_budget_keeps_every_row(sorted_by_class, still):
    assert len(load_corpus(sorted_by_class, time_budget=60).train) == 12_000


def test_a_file_that_cannot_be_read_to_its_end_in_time_is_refused(sorted_by_class, monkeypatch):
    monkeypatch.setattr("flair_ranker.budget.time", SimpleNamespace(time=count(step=4).__next__))
    with pytest.raises(ValueError, match=r"train\.csv: A time_budget of 5 s is too small to read"):
        load_corpus(sorted_by_class, time_budget=5)


def test_running_text_keeps_its_true_neighbours(tmp_path, still):
    (tmp_path / "train.conll").write_text("".join(f"{row} O\nRome B-LOC\n\n" for row in range(4000)))
    sentences = list(load_corpus(tmp_path, time_budget=1).train)
    pairs = [(one, one.previous_sentence()) for one in sentences if one.previous_sentence() is not None]
    steps = {int(one[0].text) - int(before[0].text) for one, before in pairs if not before.is_document_boundary}
    assert (len(sentences) < 4000, steps, len(pairs) > 0.9 * len(sentences)) == (True, {1}, True)


def test_rare_classes_are_kept(tmp_path, still):
    rows = [f"text number {row},{f'rare{row % 6}' if row < 48 else 'ab'[row % 2]}" for row in range(30_000)]
    (tmp_path / "train.csv").write_text("\n".join(["text,label", *rows]))
    counts = load_corpus(tmp_path, time_budget=1).check().labels
    assert ([counts[f"rare{number}"] for number in range(6)], counts["a"] < 2000) == ([8] * 6, True)
