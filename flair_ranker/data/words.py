"""Splits a text into words as Flair does, without importing it, and finds the words in the text again."""

import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import regex
from segtok.segmenter import SENTENCE_TERMINALS, split_single
from segtok.tokenizer import split_contractions, word_tokenizer

Extent = tuple[int, int]  # Characters, from the first up to and not including the last.

LONG_DOCUMENT = 128  # Words. A longer one is cut into sentences.
_LONGEST_SENTENCE = 256
# Flair drops the invisible characters, and reads the control characters as Windows-1252.
_MENDED = dict.fromkeys(map(ord, "\u200b\u200c\ufe0f\ufeff\u2028\u2029"), "") | {
    code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0x9A)
}
_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u3001-\u303f\u30fc\uff01-\uff0f\uff1a-\uff1f"
)
UNSPACED = regex.compile(rf"[{_UNSPACED}]")  # The scripts that have no spaces between words.
_PIECE = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|[^{_UNSPACED}]+")
_TERMINAL = regex.compile(f"[{SENTENCE_TERMINALS}]")
_FULL_STOPS = "\u3002\uff01\uff1f\u0964\u061f"  # Those that need no space after them, or that Flair does not know.


def composed(text: str) -> str:
    """With composed accents, and without halves of characters."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def mended(text: str) -> str:
    return text if text.isascii() else text.translate(_MENDED)


def _by_sentence(text: str) -> list[list[str]]:
    text = mended(text)
    is_one = text.isprintable() and not _TERMINAL.search(text[:-1])
    return list(map(_words, [text] if is_one else split_single(text)))


def _words(sentence: str) -> list[str]:
    """segtok splits each run between spaces on its own, except those from the sentence's last word on."""
    runs = sentence.split()
    if not sentence.isprintable() or not runs:
        return list(_segtok.__wrapped__(sentence))
    last = len(runs) - 1
    while last and not (runs[last][0].isascii() and runs[last][0].isalnum()):
        last -= 1
    return [*(word for run in runs[:last] for word in _segtok(f"{run} a")[:-1]), *_segtok(" ".join(runs[last:]))]


@lru_cache(2**15)
def _segtok(text: str) -> tuple[str, ...]:
    return tuple(filter(None, split_contractions(word_tokenizer(text))))


def split(text: str) -> tuple[str, ...]:
    return tuple(word for sentence in _by_sentence(text) for word in sentence)


def split_document(text: str) -> tuple[list[Extent], set[int]]:
    """Where the words lie, and the characters at which sentences start.

    In a script without spaces each character is a word, since an entity may start at any of them.
    """
    sentences = list(filter(None, _by_sentence(composed(text))))
    extents = locate(text, [word for sentence in sentences for word in sentence])
    starts = {extents[first][0] for first in accumulate(map(len, sentences[:-1]))}
    if not text.isascii():
        extents = [piece.span() for start, end in extents for piece in _PIECE.finditer(text, start, end)]
        starts |= {start for (_, end), (start, _) in pairwise(extents) if text[end - 1] in _FULL_STOPS}
    return [(start, end) for start, end in extents if start < end], starts


def word_at(text: str, extent: Extent) -> str:
    """Never empty, because Flair would drop it and so move every later tag."""
    return "".join(composed(mended(text[extent[0] : extent[1]])).split()) or " "


def cut(extents: Sequence[Extent], starts: Collection[int], inside: Collection[int] = ()) -> list[range]:
    """The words of each part of a document. No part starts at a word that is `inside` a span."""
    firsts = [0]
    for word in range(1, len(extents) if len(extents) > LONG_DOCUMENT else 0):
        if word not in inside and (extents[word][0] in starts or word - firsts[-1] >= _LONGEST_SENTENCE):
            firsts.append(word)
    return [range(first, stop) for first, stop in pairwise([*firsts, len(extents)])]


def locate(text: str, words: Sequence[str]) -> list[Extent]:
    """Where each word lies in the text."""
    found, at = [], 0
    for word in words:
        start = text.find(word, at)
        if start < 0 or text[at:start].strip():
            return _locate_changed(text, words)
        found.append((start, at := start + len(word)))
    return found


def _locate_changed(text: str, words: Sequence[str]) -> list[Extent]:
    """For words whose accents were composed, or whose characters were mended."""
    letters, places = [], []  # Each character of the decomposed text, and the one that it came from.
    for place, character in enumerate(text):
        for letter in unicodedata.normalize("NFD", mended(composed(character))):
            letters.append(letter)
            places.append(place)
    decomposed, at = "".join(letters), 0
    found: list[Extent] = []
    for word in words:
        own = []
        for letter in unicodedata.normalize("NFD", mended(word)):
            if not unicodedata.combining(letter) and (match := decomposed.find(letter, at)) >= 0:
                own.append(match)
                at = match + 1
        while own and at < len(decomposed) and unicodedata.combining(decomposed[at]):
            own.append(at)
            at += 1
        last = found[-1][1] if found else 0
        found.append((max(places[own[0]], last), places[own[-1]] + 1) if own else (last, last))
    return found
