"""Splits a text into the words that a model reads, from the text alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import regex

from flair_ranker.standalone.flair_words import Extent, composed, flair_sentences, flair_words, locate, mended

SPARE_WORDS = 16  # Kept past a model's limit, because a word such as U+200B has no subwords.
_VISIBLE = regex.compile(r"[^\s\x1c-\x1f\x81\x8d\x8f\x90\u200b\u200c\ufe0f\ufeff]")


class Words(NamedTuple):
    """One input of a model: a text, a pair of texts, or a sentence of a long text."""

    words: tuple[str, ...]
    second: tuple[str, ...] | None = None  # Those of the second text of a pair.
    text: str = ""  # For labels on words: the whole text, and where each word lies in it.
    extents: Sequence[Extent] = ()
    is_cut: bool = False  # Of a pair: whether it is too long for the model.


@dataclass(frozen=True)
class Splitter:
    """A way to split texts. A model stores the one that it was trained with.

    Attributes:
        words: A pattern for the `regex` library that matches each word. None stands for Flair's default tokenizer.
        sentences: A pattern that matches each part of a text that the model reads on its own. None reads it whole.
        flair_sentences: Whether Flair's tokenizer also cuts a long text into sentences.
    """

    words: str | None = None
    sentences: str | None = None
    flair_sentences: bool = False

    def first_words(self, text: str, most: int | None) -> tuple[str, ...]:
        """The words that a model reads whose limit is `most` subwords, and a few more. None is no limit."""
        start = start_of(text, most)
        if self.words is None:
            return flair_words(start)
        return tuple(regex.findall(self.words, composed(start)))

    def split(self, text: str) -> list[Words]:
        """Each sentence's words, with their places in the text. A text without words has no sentence."""
        if self.words is None and not self.flair_sentences:
            words = flair_words(text)
            return [Words(words, text=text, extents=locate(text, words))] if words else []
        sentences = []
        for extents in filter(None, self._extents(text)):
            words = tuple(self._word(text[start:end]) for start, end in extents)
            sentences.append(Words(words, text=text, extents=extents))
        return sentences

    def _extents(self, text: str) -> list[list[Extent]]:
        if self.words is None:
            return flair_sentences(text)
        parts = [(0, len(text))]
        if self.sentences is not None:
            parts = [match.span() for match in regex.finditer(self.sentences, text)]
        pattern = regex.compile(self.words)
        return [[match.span() for match in pattern.finditer(text, start, end)] for start, end in parts]

    def _word(self, characters: str) -> str:
        if self.words is None:
            characters = "".join(mended(characters).split())
        return composed(characters) or " "


def as_given(words: Sequence[str | None]) -> Words:
    """Words that are split already. Their offsets count in the words joined by single spaces."""
    given = [str(word or " ") for word in words]  # Flair drops an empty word, which would move every later tag.
    starts = accumulate((len(word) + 1 for word in given), initial=0)
    extents = [(start, start + len(word)) for start, word in zip(starts, given, strict=False)]
    return Words(tuple(map(composed, given)), text=" ".join(given), extents=extents)


def start_of(text: str, most: int | None) -> str:
    """The part of a text that a model reads whose limit is `most` subwords. Splitting the rest would be slow."""
    if most is None:
        return text
    pieces = text.split(maxsplit=most + SPARE_WORDS)
    if len(pieces) <= most + SPARE_WORDS:
        return text
    return text[: -len(pieces[-1])]


def is_blank(text: str | None) -> bool:
    """Whether the text has no word."""
    return text is None or not _VISIBLE.search(text)
