import pytest
from flair.data import Corpus, MultiCorpus, Relation, Sentence
from flair.datasets import ClassificationCorpus, ColumnCorpus

from flair_ranker import ModelSelector, RankerError
from tests import tiny


def read(corpus, *label_type, **options):
    return ModelSelector(corpus, *label_type, **options)._tasks[0]


def labelled(*values):
    return [Sentence(f"text {row}").add_label("y", value) for row, value in enumerate(values)]


def test_several_label_types_are_listed_with_counts():
    corpus = tiny.train_only([sentence.add_label("topic", "x") for sentence in labelled("a", "b", "a", "b")])
    with pytest.raises(RankerError, match=r"'y' \(4 labels\), 'topic' \(4 labels\).*label_type"):
        read(corpus)
    with pytest.raises(RankerError, match="Did you mean 'topic'"):
        read(corpus, "topics")
    assert read(corpus, "y").report.labels == {"a": 2, "b": 2}


def test_rows_without_text_or_label_are_skipped_counted_and_reported():
    rows = [*labelled("a", "b", "a", "b", ""), Sentence("no label"), Sentence(" ").add_label("y", "a")]
    with pytest.warns(UserWarning, match=r"2 rows \(missing label\), 1 row \(empty text\)"):
        report = read(tiny.train_only(rows)).report
    assert (report.examples, report.used) == ({"train": 7}, 4)
    assert report.skipped == {"missing label": 2, "empty text": 1}


def test_span_labels_become_word_classes_and_sentences_without_entities_stay():
    sentences = [Sentence("anna bob saw rome"), Sentence("nothing here"), Sentence("carl saw oslo")]
    sentences[0][0:2].add_label("ner", "PER")
    sentences[0][3:4].add_label("ner", "LOC")
    sentences[2][0:1].add_label("ner", "PER")
    sentences[2][2:3].add_label("ner", "LOC")
    data = read(tiny.train_only(sentences))
    assert data.targets.tolist() == [2, 2, 1, 0, 1, 1, 2, 1, 0]
    assert data.report.labels == {"PER": 2, "LOC": 2}


def test_overlapping_spans_keep_the_longest_and_say_so():
    corpus = tiny.corpus("span_tagging")
    corpus.train[0][0:1].add_label("y", "FIRST-NAME")
    with pytest.warns(UserWarning, match="1 'y' labels in train overlap"):
        assert read(corpus).report.labels == {"PER": 40, "LOC": 40}


def test_a_column_corpus_is_read_without_its_document_markers(tmp_path):
    text = "-DOCSTART- O\n\n" + "just O\nwords O\n\n" * 6 + "New B-CITY\nYork I-CITY\n\n" * 2
    (tmp_path / "train.txt").write_text(text)
    with pytest.warns(UserWarning, match="document marker"):
        report = read(ColumnCorpus(tmp_path, {0: "text", 1: "ner"}, sample_missing_splits=False)).report
    assert (report.task, report.labels, report.used) == ("span_tagging", {"CITY": 2}, 8)


def test_sparse_word_tags_stay_whole_and_the_other_words_are_outside():
    sentences = [Sentence("just words"), Sentence("to rome"), Sentence("to oslo")]
    for sentence in sentences[1:]:
        sentence[1].add_label("ner", "CITY")
    report = read(tiny.train_only(sentences)).report
    assert (report.task, report.labels) == ("token_tagging", {"O": 4, "CITY": 2})


def test_an_untagged_sentence_among_fully_tagged_ones_is_missing_its_labels():
    with pytest.warns(UserWarning, match="missing label"):
        report = read(tiny.train_only([*tiny.corpus("token_tagging").train, Sentence("not tagged")])).report
    assert "O" not in report.labels


def test_a_lazy_corpus_reads_like_one_in_memory(tmp_path):
    (tmp_path / "train.txt").write_text("".join(f"__label__{row % 2} text number {row}\n" for row in range(30)))
    lazy, eager = (
        read(ClassificationCorpus(tmp_path, memory_mode=mode, sample_missing_splits=False), max_examples=10)
        for mode in ("disk", "full")
    )
    assert lazy.sample == eager.sample
    assert all(int(example.text.words[-1]) % 2 == int(example.target) for example in lazy.sample)


def test_a_multi_corpus_gets_no_multitask_labels():
    parts = [tiny.corpus("text_classification"), tiny.corpus("text_classification")]
    assert read(MultiCorpus(parts, sample_missing_splits=False)).report.examples["train"] == 80
    assert list(parts[0].train[0].annotation_layers) == ["y"]


def relations():
    sentence = Sentence("anna saw rome")
    Relation(sentence[0:1], sentence[2:3]).add_label("y", "visited")
    return tiny.train_only([sentence])


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        (lambda: Corpus(test=labelled("a", "b"), sample_missing_splits=False), {}, "no train split"),
        (lambda: tiny.train_only([Sentence("plain")]), {}, "has no labels"),
        (lambda: tiny.train_only(["a string"]), {}, "row 0 of train is a str"),
        (lambda: tiny.train_only([tiny.corpus("span_tagging").train[0], *labelled("a")]), {}, "sentences and on words"),
        (relations, {}, "does not link two different entities"),
        (lambda: labelled("a", "b"), {}, r"got list.*Corpus\(train="),
        (lambda: tiny.corpus("span_tagging"), {"text_column": "text"}, "text_column is for a table"),
    ],
)
def test_unusable_corpora_are_refused(corpus, options, message):
    with pytest.raises(RankerError, match=message):
        read(corpus(), **options)


@pytest.mark.parametrize("tagged", ["train", "dev"])
def test_one_split_may_hold_spans_and_another_their_tags(tagged):
    splits = {name: [Sentence("anna bob carl went") for _ in range(2)] for name in ("train", "dev")}
    for name, sentences in splits.items():
        for sentence in sentences:
            marks = (
                [(0, "B-PER"), (1, "I-PER"), (2, "B-PER")]
                if name == tagged
                else [(slice(2), "PER"), (slice(2, 3), "PER")]
            )
            for where, label in marks:
                sentence[where].add_label("ner", label)
    data = read(Corpus(**splits, sample_missing_splits=False))
    assert data.splits["train"] == data.splits["dev"]
    assert data.sample[0].target == ((0, 2, "PER"), (2, 3, "PER"))
