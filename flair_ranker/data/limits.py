"""Sizes past which the input is far more likely misread than meant. They are refused before any long work."""

from flair_ranker.data.source import Sketch
from flair_ranker.errors import RankerValueError

MAX_CHARACTERS = 1_000_000  # In one text.
MAX_TAGGED_WORDS = 20_000  # In one tagged sentence.
MAX_COLUMNS = 10_000
MAX_CLASSES = 10_000


def check_length(sketch: Sketch, row: int, split: str, *, tagged: bool) -> None:
    if sketch.characters > MAX_CHARACTERS:
        raise RankerValueError(
            f"Row {row} of {split} has {sketch.characters:,} characters; the limit is {MAX_CHARACTERS:,}. "
            "Shorten it: a model reads only the start."
        )
    if tagged and sketch.words > MAX_TAGGED_WORDS:
        raise RankerValueError(
            f"Row {row} of {split} has {sketch.words:,} tagged words; the limit is {MAX_TAGGED_WORDS:,}. "
            "Split it into sentences: in column format, with an empty line between them."
        )
