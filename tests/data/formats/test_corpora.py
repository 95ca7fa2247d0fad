"""Folders, names, and the corpus that comes out."""

import io

import datasets
import flair.datasets
import pandas
import pytest
from flair.data import Corpus

from flair_ranker import ModelSelector, RankerError, load_corpus
from flair_ranker.data import source
from flair_ranker.loading import with_all_splits
from tests import tiny


def table(rows, start=0):
    return "text,label\n" + "".join(f"text number {n},{n % 2}\n" for n in range(start, start + rows))


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).write_text(content)
        return tmp_path

    return write


@pytest.mark.parametrize(
    "names", ["train.csv dev.csv test.csv", "x17train.csv Validation.csv TEST.CSV", "eng.train eng.testa eng.testb"]
)
def test_splits_are_found_by_name(names, folder):
    files = dict(zip(names.split(), (table(8), table(6), table(4)), strict=True))
    report = load_corpus(folder(files | {"README.md": "", "latest.csv": "", ".train.swp": ""})).check()
    assert report.examples == {"train": 8, "dev": 6, "test": 4}
    assert "Files not used: 'latest.csv'" in report.detected


def test_shards_are_joined_and_columns_are_matched_by_name(folder):
    shards = {f"train-0000{n}-of-00002.csv": table(4, 4 * n) for n in range(2)}
    corpus = load_corpus(folder(shards | {"test.csv": "LABEL;Text\n1;the first\n0;the second\n"}))
    assert (len(corpus.train), corpus.test[0].text, corpus.test[0].tag) == (8, "the first", "1")


def test_an_empty_line_in_parallel_files_keeps_the_rest_aligned(folder):
    path = folder({"train_text.txt": "one a\n\nthree a\nfour a\n", "train_labels.txt": "x\nx\ny\nx\n\n"})
    for corpus in (load_corpus(path), load_corpus(path / "train_text.txt")):
        assert [(s.text, s.tag) for s in corpus.train] == [("one a", "x"), ("three a", "y"), ("four a", "x")]
        assert corpus.check().skipped == {"empty text": 1}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no files with train"),
        ({"a.csv": table(4), "b.csv": table(4)}, "only 'a.csv', 'b.csv'"),
        ({"train.csv": table(4), "train_old.csv": table(4)}, "several train files"),
        ({"train_text.txt": "a\nb\nc\n", "train_labels.txt": "x\ny\n"}, "3 lines of text and 2 of labels"),
        ({"train.csv": table(4), "test.csv": table(4).replace("text,", "review,")}, "same columns"),
    ],
)
def test_folders_that_cannot_be_read_are_refused(files, message, folder):
    with pytest.raises(RankerError, match=message):
        load_corpus(folder(files))


def test_a_missing_file_is_not_looked_for_on_the_hub(folder):
    with pytest.raises(RankerError, match=r"no file or folder.*Did you mean 'train.csv'"):
        load_corpus(folder({"train.csv": table(4)}) / "trian.csv")


def test_data_sets_by_name(monkeypatch):
    class Known(Corpus):
        def __init__(self):
            super().__init__(tiny.corpus("span_tagging").train)

    def load_dataset(name, config):
        if (name, config) != ("owner/name", "part"):
            raise FileNotFoundError("no such data set")
        return datasets.DatasetDict(train=datasets.Dataset.from_dict({"text": ["a", "b"] * 2, "label": [0, 1] * 2}))

    monkeypatch.setattr(flair.datasets, "KNOWN", Known, raising=False)
    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    first, second = load_corpus("KNOWN"), load_corpus("KNOWN")
    assert [s.text for s in first.test] == [s.text for s in second.test] != []
    assert load_corpus("owner/name:part").check().labels == {"0": 2, "1": 2}
    with pytest.raises(RankerError, match="no such data set"):
        load_corpus("owner/other")


def test_ranking_a_sample_splits_only_the_sample_into_words(folder, bert, monkeypatch):
    path, built, build = folder({"train.csv": table(5000), "test.csv": table(500)}), [], source.flair_words
    monkeypatch.setattr(source, "flair_words", lambda text: built.append(1) or build(text))
    assert ModelSelector(load_corpus(path), max_examples=50).rank(bert).data.used == len(built) == 50


def test_the_task_is_remembered_also_after_flair_changes_the_corpus(folder):
    corpus = load_corpus(folder({"train.csv": table(40)}), task="regression")
    assert isinstance(corpus, Corpus)
    assert ModelSelector(corpus).data.task == "text_regression"
    report = ModelSelector(corpus.downsample(0.5, random_seed=0)).data
    assert (report.task, report.examples) == ("text_regression", {"train": 20})


@pytest.mark.parametrize("seed", range(4))
def test_carved_splits_are_seeded_keep_copies_together_and_leave_each_class_in_train(seed, folder):
    rare = "".join(f"rare text {n},class{n}\n" for n in range(20))
    corpus = load_corpus(folder({"data.csv": table(40) + table(40).removeprefix("text,label\n") + rare}))
    carved, again, other = (with_all_splits([corpus], s)[0] for s in (seed, seed, seed + 1))
    report = carved.check()
    assert (report.examples, report.leaked) == ({"train": 80, "dev": 10, "test": 10}, {"dev": 0, "test": 0})
    assert len(report.labels) == 22
    assert [s.text for s in carved.test] == [s.text for s in again.test] != [s.text for s in other.test]
    assert f"No labelled dev split: 10 train examples are set aside (seed {seed})" in report.detected


def test_several_tasks_are_carved_alike(folder):
    path = folder(
        {"a.csv": "text,a,b\n" + "".join(f"text {n},{n % 2},{n % 3 if n % 10 else ''}\n" for n in range(200))}
    )
    first, second = with_all_splits([load_corpus(path, label_column=name) for name in "ab"], 0)
    assert {s.text for s in second.test} <= {s.text for s in first.test}
    assert {s.text for s in second.train} <= {s.text for s in first.train}


def test_a_test_file_without_labels_is_left_out(folder):
    report = load_corpus(folder({"train.csv": table(8), "test.csv": "text\none more\nand another\n"})).check()
    assert (report.examples, "single column" in report.warnings[0]) == ({"train": 8}, True)


def test_parallel_files_may_have_a_header(folder):
    corpus = load_corpus(folder({"train.txt": "text\none a\ntwo b\n", "train_labels.txt": "label\nx\ny\n"}))
    assert [(s.text, s.tag) for s in corpus.train] == [("one a", "x"), ("two b", "y")]


def test_sheets_named_like_splits_are_splits(tmp_path):
    with pandas.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        for name, rows in (("Test", 9), ("Train", 4)):
            pandas.read_csv(io.StringIO(table(rows))).to_excel(workbook, sheet_name=name, index=False)
    assert load_corpus(tmp_path / "a.xlsx").check().examples == {"train": 4, "test": 9}


def test_two_tasks_on_one_column_are_refused(folder):
    path = folder({"a.csv": table(8)})
    with pytest.raises(RankerError, match="same texts and labels"):
        ModelSelector([load_corpus(path, "topic"), load_corpus(path, "mood")])
