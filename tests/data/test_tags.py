import pytest
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker.data import tags


@pytest.mark.parametrize(
    "written",
    [
        "B-PER I-PER B-PER O B-creative-work",
        "I-PER I-PER B-PER O I-creative-work",
        "B-PER E-PER S-PER O S-creative-work",
        "B-PER L-PER U-PER O U-creative-work",
        "I-PER E-PER I-PER O creative-work",
    ],
    ids=["BIO", "IOB1", "BIOES", "BILOU", "IOE and a bare tag"],
)
def test_every_scheme_gives_the_same_spans(written):
    assert tags.decode(written.split()) == ((0, 2, "PER"), (2, 3, "PER"), (4, 5, "creative-work"))


@pytest.mark.parametrize("written", ["-LRB- NN -RRB-", "O CITY", "NN VB S-BAR DT", "O", "B I O"])
def test_tags_without_span_prefixes_are_no_scheme(written):
    assert not tags.marks_spans(written.split())


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(1, 4), st.sampled_from(["A", "B-x", "-"]))))
def test_spans_survive_encoding(drawn):
    spans = tags.without_overlaps(tags.Span(start, start + size, label) for start, size, label in drawn)
    assert tags.decode(tags.encode(spans, 20)) == tuple(sorted(spans))
