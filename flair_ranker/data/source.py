"""The plain form in which the rest of the package sees any input."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import NamedTuple, Protocol

from flair_ranker.data.neighbours import Place
from flair_ranker.data.tags import Span
from flair_ranker.data.words import split
from flair_ranker.errors import RankerValueError

_SPARE_WORDS = 16  # A word such as U+200B has no subwords.


class LabelLevel(Enum):
    """What carries a label."""

    WORDS = "each word"
    TEXT = "a whole text"
    PAIR = "a pair of texts"
    RELATIONS = "pairs of entities"


class Skip(StrEnum):
    """Why a row is left out."""

    EMPTY_TEXT = "empty text"
    MISSING_LABEL = "missing label"
    NOT_ANNOTATED = "not annotated"  # Unlike a missing label, it is no example of having none.
    BAD_OFFSETS = "offsets that do not fit"
    DOCUMENT_MARKER = "document marker"
    NO_SPANS = "no spans"
    NO_ENTITY_PAIR = "fewer than two entities"


@dataclass(frozen=True, slots=True)
class Text:
    """The words of a text, and those of the second text in a pair."""

    words: tuple[str, ...]
    second: tuple[str, ...] | None = None
    whole: tuple[str, ...] = ()  # The strings, where they are so long that only their start has been split into words.

    @staticmethod
    def of(*strings: str, most: int | None = 512) -> "Text":
        """With Flair's tokenizer, as a trained model will get them. That is slow, so it stops past `most` words."""
        starts = [_start(string, most) for string in strings]
        words, *second = map(split, starts)
        return Text(words, next(iter(second), None), strings if starts != list(strings) else ())

    @property
    def length(self) -> int:
        """In characters, which follow the number of subwords more closely than words do."""
        return sum(map(len, (*self.words, *(self.second or ())))) + len(self.words)

    def up_to(self, most: int | None) -> "Text":
        """The words that a model sees which reads `most` subwords of a text, and a few more."""
        text = Text.of(*self.whole, most=most) if self.whole and (most is None or most > 512) else self
        stop = None if most is None else most + _SPARE_WORDS
        return Text(text.words[:stop], text.second and text.second[:stop])


def _start(string: str, most: int | None) -> str:
    pieces = [] if most is None else string.split(maxsplit=most + _SPARE_WORDS)
    return string if most is None or len(pieces) <= most + _SPARE_WORDS else string[: -len(pieces[-1])]


@dataclass(frozen=True, slots=True)
class Query:
    """A text, and the ranges of its words that each need a vector. Without ranges, the whole text needs one."""

    text: Text
    ranges: Sequence[tuple[int, int]] | None = None

    @property
    def rows(self) -> int:
        return 1 if self.ranges is None else len(self.ranges)


@dataclass(frozen=True, slots=True)
class Relations:
    """The entities of a sentence, and a label for some ordered pairs of their numbers."""

    entity_type: str
    entities: tuple[Span, ...]
    links: tuple[tuple[tuple[int, int], str], ...]


class TextStats(NamedTuple):
    """What the data check needs of a text, without tokenizing it."""

    key: int  # Equal for texts that differ only in case, spacing and punctuation. Valid within one process.
    words: int
    characters: int
    starts: tuple[str, ...]  # Of the text, or of both texts of a pair: about as much as a model reads.
    document: "TextStats | None" = None  # Where spans are character offsets: of the text that this one is part of.


_PUNCTUATION = re.compile(r"""[\s!"'(),.:;?\u2018-\u201f\u2026]+""")


def plain(text: str) -> str:
    """Without case, spacing and punctuation."""
    return _PUNCTUATION.sub("", text.casefold()) or text


def stats_of(*texts: str) -> TextStats:
    """Of one text, or of a pair."""
    key = hash(tuple(map(plain, texts)))
    return TextStats(
        key, sum(len(text.split()) for text in texts), max(map(len, texts)), tuple(text[:2000] for text in texts)
    )


# One value or a set of values for a text or a pair, or one tag for each word. Spans are written as BIO tags.
RawLabel = str | frozenset[str] | tuple[str, ...] | Relations


class Source(Protocol):
    """Labels are read for whole splits, and texts on request, because tokenizing is the costly part."""

    label_type: str
    level: LabelLevel
    sizes: dict[str, int]  # Rows in each of "train", "dev" and "test" that exists.
    declares_classes: bool  # The labels are classes even where they look like numbers.
    detected: list[str]  # How the input was read.
    notes: list[str]  # What reading had to change or guess.
    columns: dict[str, list[str]]  # Of a table: the names behind "text", "text_pair" and "label".

    def labels(self, split: str) -> Sequence[RawLabel | Skip]: ...

    def text_stats(self, split: str) -> Sequence[TextStats]: ...

    def texts(self, split: str, rows: Sequence[int]) -> list[Text]: ...

    def places(self, split: str, rows: Sequence[int]) -> list[Place | None]: ...

    def where(self, split: str, row: int) -> str:
        """For a message, such as "line 7 of train.csv"."""


def row_of(split: str, row: int) -> str:
    return f"row {row} of {split}"


def capitalised(where: str) -> str:
    return where[0].upper() + where[1:]


_VISIBLE = re.compile(r"[^\s\u200b\u200c\ufe0f\ufeff]")


def is_blank(text: str | None) -> bool:
    """Whether Flair would find no word in the text."""
    return text is None or not _VISIBLE.search(text)


def label_value(value: object) -> str | Skip:
    """A label as the string that Flair stores. Whole floats lose their `.0`: a gap makes integer columns float."""
    if value is None or value != value:
        return Skip.MISSING_LABEL
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if str(value).strip() else Skip.MISSING_LABEL


# Past these sizes the input is far more likely misread than meant, so it is refused before any long work.
MAX_CHARACTERS = 1_000_000  # In one text.
MAX_TAGGED_WORDS = 20_000  # In one tagged sentence.
MAX_COLUMNS = 10_000
MAX_CLASSES = 10_000


def check_length(stats: TextStats, where: Callable[[int], str], row: int, *, tagged: bool) -> None:
    if stats.characters > MAX_CHARACTERS:
        raise RankerValueError(
            f"{capitalised(where(row))} has {stats.characters:,} characters; the limit is {MAX_CHARACTERS:,}. "
            "Shorten it: a model reads only the start."
        )
    if tagged and stats.words > MAX_TAGGED_WORDS:
        raise RankerValueError(
            f"{capitalised(where(row))} has {stats.words:,} tagged words; the limit is {MAX_TAGGED_WORDS:,}. "
            "Split it into sentences: in column format, with an empty line between them."
        )
