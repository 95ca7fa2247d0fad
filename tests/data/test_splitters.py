import unicodedata

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker.data.splitters import FOR_OFFSETS, splitter_like

PIECES = [
    "Anna",
    "e\u0301t",
    "-",
    " ",
    "\n",
    ". ",
    "\u200b",
    "\U0001f468\u200d\U0001f467",
    "\u5317",
    "\u3002",
    "3",
    "'",
]


def words(splitter, text):
    return [word for sentence in splitter.split(text) for word in sentence.words]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("an Oslo-based firm's 5mg", "an Oslo - based firm ' s 5 mg"),
        ("@anna_w #Paris\u2764\ufe0f", "@ anna _ w # Paris \u2764\ufe0f"),
        ("\u53bb\u5317\u4eacIBM\uc11c\uc6b8\uc5d0", "\u53bb \u5317 \u4eac IBM \uc11c \uc6b8 \uc5d0"),
    ],
)
def test_a_span_can_end_wherever_the_kind_of_character_changes(text, expected):
    assert words(FOR_OFFSETS, text) == expected.split()


@given(st.lists(st.sampled_from(PIECES), min_size=1), st.sampled_from([1, 80]))
def test_every_visible_character_is_in_one_word_and_the_patterns_alone_give_the_words(pieces, repeats):
    text = "".join(pieces) * repeats
    sentences = FOR_OFFSETS.split(text)
    covered = "".join(text[start:end] for sentence in sentences for start, end in sentence.extents)
    assert covered == regex.sub(r"[\s\u200b]", "", text)
    parts = regex.findall(FOR_OFFSETS.sentences, unicodedata.normalize("NFC", text))
    assert [word for part in parts for word in regex.findall(FOR_OFFSETS.words, part)] == words(FOR_OFFSETS, text)


def test_a_long_text_is_cut_at_sentences_and_not_within_names():
    sentences = [
        "He met Dr. J. Smith of St. Louis, in the rather long line that ends in North\nYorkshire.",
        "Did he?",
        "\u53bb\u3002",
    ]
    text = " ".join(sentences * 8)
    assert [text[own.extents[0][0] : own.extents[-1][1]] for own in FOR_OFFSETS.split(text)] == sentences * 8
    assert len(FOR_OFFSETS.split(" ".join(sentences))) == 1


@pytest.mark.parametrize(
    ("corpus", "text", "expected"),
    [
        ("hi @bob #rome !", "thanks @anna_w #Paris!", "thanks @anna_w #Paris !"),
        ("hi @ bob # rome", "@anna #Paris", "@ anna # Paris"),
        ("a well-known firm", "an Oslo-based firm.", "an Oslo-based firm ."),
        ("a well - known firm", "an Oslo-based firm", "an Oslo - based firm"),
        ("it 's fine , is n't it", "O'Neil's can't", "O'Neil 's ca n't"),
        ("it's fine , isn't it", "Anna's can't", "Anna's can't"),
        ("we went home. then, slept!", "to Paris, France.", "to Paris, France."),
        ("\u5317 \u4eac 2 0", "\u53bb\u4e86 19", "\u53bb \u4e86 1 9"),
        ("\uc11c \uc6b8 and 20", "\ubd80\uc0b0 19", "\ubd80 \uc0b0 19"),
        ("\uc11c\uc6b8 and 20", "\ubd80\uc0b0 19", "\ubd80\uc0b0 19"),
    ],
)
def test_a_string_is_split_as_the_corpus_was(corpus, text, expected):
    assert words(splitter_like([corpus.split()]), text) == expected.split()


def test_the_treebanks_own_texts_get_its_words_more_often_than_from_flairs_tokenizer(public_data):
    def read(name):
        blocks = (public_data / "ud-english-ewt" / name).read_text(encoding="utf-8").strip().split("\n\n")
        return [(regex.search("# text = (.*)", b)[1], regex.findall(r"(?m)^\d+\t([^\t]*)", b)) for b in blocks]

    splitter, test = splitter_like([own for _, own in read("en_ewt-ud-dev.conllu")]), read("en_ewt-ud-test.conllu")
    ours, flairs = (sum(words(own, text) == gold for text, gold in test) for own in (splitter, type(splitter)()))
    assert ours > flairs > 0.8 * len(test)
