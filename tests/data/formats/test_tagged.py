import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flair_ranker import RankerError, load_corpus


def contents(corpus):
    def labels(sentence):
        return [(label.data_point.text, label.value) for label in sentence.get_labels(corpus.label_type)]

    return [([token.text for token in sentence], labels(sentence)) for sentence in corpus.train]


@settings(max_examples=80)
@given(
    sentences=st.lists(
        st.lists(st.sampled_from(["#", "#tag", '"', ",", ";", "=", "wörd", "O", "1"]), max_size=4),
        min_size=2,
        max_size=6,
    ),
    separator=st.sampled_from(["\t", " ", "  "]),
    between=st.sampled_from(["", "\t", " ", "\n"]),
    middle=st.sampled_from([[], ["NN"]]),
    start=st.sampled_from(["", "-DOCSTART- -X- O\n\n", "# id = 1\n"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_column_format_loses_no_word(
    tmp_path_factory, sentences, separator, between, middle, start, line_end, encoding
):
    tagged = [
        [*((word, "O") for word in words), ("New", "B-creative-work"), ("York", "I-creative-work")]
        for words in sentences
    ]
    blocks = ["".join(separator.join([word, *middle, tag]) + "\n" for word, tag in rows) for rows in tagged]
    path = tmp_path_factory.mktemp("columns") / "train.txt"
    path.write_bytes((start + (between + "\n").join(blocks)).replace("\n", line_end).encode(encoding))
    assert contents(load_corpus(path)) == [
        ([*words, "New", "York"], [("New York", "creative-work")]) for words in sentences
    ]


def test_a_bare_tag_after_six_sentences_stays_whole(tmp_path):
    (tmp_path / "a.txt").write_text("just O\nwords O\n\n" * 6 + "Paris CITY\n")
    assert contents(load_corpus(tmp_path / "a.txt"))[-1] == (["Paris"], [("Paris", "CITY")])


def test_a_column_of_word_numbers_is_not_the_text_and_any_column_can_be_the_label(tmp_path):
    (tmp_path / "a.txt").write_text("1\t(\t-LRB-\tO\n2\tRome\tNNP\tB-LOC\n\n" * 2)
    assert contents(load_corpus(tmp_path / "a.txt"))[0] == (["(", "Rome"], [("Rome", "LOC")])
    assert contents(load_corpus(tmp_path / "a.txt", label_column=2))[0][1] == [("(", "-LRB-"), ("Rome", "NNP")]


def test_a_line_without_its_tag_is_named(tmp_path):
    (tmp_path / "a.conll").write_text("a O\nb B-X\n\nc O\nd\n")
    with pytest.raises(RankerError, match=r"a\.conll: Line 5 has 1 columns"):
        load_corpus(tmp_path / "a.conll")


def test_conllu_leaves_out_ranges_and_empty_nodes(tmp_path):
    rows = [
        ("1-2", "don't", "_", "_"),
        ("1", "do", "AUX", "VBP"),
        ("2", "n't", "PART", "RB"),
        ("2.1", "x", "X", "X"),
        ("3", "_", "SYM", "NFP"),
    ]
    lines = ["\t".join([number, word, "_", upos, xpos, *"_____"]) for number, word, upos, xpos in rows]
    (tmp_path / "a.txt").write_text("\n".join(["# text = don't _", *lines, "", ""]) * 2)
    assert (
        contents(load_corpus(tmp_path / "a.txt"))
        == [(["do", "n't", "_"], [("do", "AUX"), ("n't", "PART"), ("_", "SYM")])] * 2
    )
    assert contents(load_corpus(tmp_path / "a.txt", "xpos"))[0][1][0] == ("do", "VBP")


@pytest.mark.parametrize(
    "files",
    [
        {"a.jsonl": '{"tokens": ["to", "Rome"], "ner_tags": ["O", "B-LOC"]}\n' * 2},
        {"a.csv": "tokens,tags\n" + "\"['to', 'Rome']\",\"['O', 'B-LOC']\"\n" * 2},
        {"a.csv": "sentence,tags\n" + "to Rome,O B-LOC\n" * 2},
        {"a.jsonl": '{"text": "to Rome", "ner_tags": ["O", "B-LOC"]}\n' * 2},
        {"a.bio": "O\tto\nB-LOC\tRome\n\n" * 2},
        {"a.txt": "to O TO\nRome B-LOC NNP\n\n" * 2},
        {"a.txt": "to TO B-PP O\nRome NNP B-NP B-LOC\n\n" * 2},
        {"a.tsv": "#\turl\t[date]\n1\tto\tO\tO\n2\tRome\tB-LOC\tO\n\n" * 2},
        {"a.txt": "word\ttag\n" + "to\tO\nRome\tB-LOC\n\n" * 2},
        {"train.words.txt": "to Rome\n" * 2, "train.tags.txt": "O B-LOC\n" * 2},
    ],
)
def test_tagged_sentences_in_other_forms(files, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert contents(load_corpus(tmp_path)) == [(["to", "Rome"], [("Rome", "LOC")])] * 2


def test_a_label_type_that_names_no_column_is_refused_where_there_are_several(tmp_path):
    (tmp_path / "a.txt").write_text("to TO O\nRome NNP B-LOC\n\n" * 2)
    assert load_corpus(tmp_path / "a.txt", "pos", label_column=1).check().labels == {"TO": 2, "NNP": 2}
    with pytest.raises(RankerError, match="'pos' is none of the columns"):
        load_corpus(tmp_path / "a.txt", "pos")
