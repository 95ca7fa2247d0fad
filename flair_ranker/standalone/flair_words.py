"""The words of Flair's default tokenizer, without importing Flair, and where they lie in the text."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise

import regex
from segtok.segmenter import SENTENCE_TERMINALS, split_single
from segtok.tokenizer import split_contractions, word_tokenizer

Extent = tuple[int, int]  # Characters, from the first up to and not including the last.

# The scripts that have no spaces between words, as the inside of a character class.
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u3001-\u303f\u30fc\uff01-\uff0f\uff1a-\uff1f"
)
FULL_STOPS = "\u3002\uff01\uff1f\u0964\u061f"  # Those that need no space after them, or that Flair does not know.
# In words. A longer document is cut into sentences.
LONG_DOCUMENT = 128
LONGEST_SENTENCE = 256

# Flair drops the invisible characters, and reads the control characters as Windows-1252.
_MENDED = dict.fromkeys(map(ord, "\u200b\u200c\ufe0f\ufeff\u2028\u2029"), "") | {
    code: bytes([code]).decode("cp1252", "ignore") for code in range(0x80, 0x9A)
}
_PIECE = regex.compile(rf"[{UNSPACED}]\p{{M}}*|[^{UNSPACED}]+")
_TERMINAL = regex.compile(f"[{SENTENCE_TERMINALS}]")


def composed(text: str) -> str:
    """With composed accents, and with a question mark for half of a character, which no subword tokenizer takes."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def mended(text: str) -> str:
    """As Flair's `Sentence` changes a string before it splits it."""
    return text if text.isascii() else text.translate(_MENDED)


def flair_words(text: str) -> tuple[str, ...]:
    """The words of `Sentence(text)`, for the text with composed accents."""
    return tuple(word for sentence in _by_sentence(text) for word in sentence)


def flair_sentences(text: str) -> list[list[Extent]]:
    """Where Flair's words lie in each sentence of a long document. In a script without spaces, a character is a word.

    The taggers with version 1 of the model card record learned from character offsets in this form.
    """
    sentences = list(filter(None, _by_sentence(text)))
    extents = locate(text, [word for sentence in sentences for word in sentence])
    starts = {extents[first][0] for first in accumulate(map(len, sentences[:-1]))}
    extents = [piece.span() for start, end in extents for piece in _PIECE.finditer(text, start, end)]
    starts |= {start for (_, end), (start, _) in pairwise(extents) if text[end - 1] in FULL_STOPS}
    if len(extents) <= LONG_DOCUMENT:
        return [extents]
    parts: list[list[Extent]] = [[extents[0]]]
    for extent in extents[1:]:
        if extent[0] in starts or len(parts[-1]) >= LONGEST_SENTENCE:
            parts.append([])
        parts[-1].append(extent)
    return parts


def _by_sentence(text: str) -> list[list[str]]:
    text = mended(composed(text))
    is_one_sentence = text.isprintable() and not _TERMINAL.search(text[:-1])
    sentences = [text] if is_one_sentence else split_single(text)
    return list(map(_sentence_words, sentences))


def _sentence_words(sentence: str) -> list[str]:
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


def locate(text: str, words: Sequence[str]) -> list[Extent]:
    """Where each word lies in the text."""
    found = []
    at = 0
    for word in words:
        start = text.find(word, at)
        if start < 0 or text[at:start].strip():
            return _locate_changed(text, words)
        at = start + len(word)
        found.append((start, at))
    return found


def _locate_changed(text: str, words: Sequence[str]) -> list[Extent]:
    """For words whose accents were composed, or whose characters were mended."""
    # Each character of the decomposed text, and the one that it came from.
    letters = []
    places = []
    for place, character in enumerate(text):
        for letter in unicodedata.normalize("NFD", mended(composed(character))):
            letters.append(letter)
            places.append(place)
    decomposed = "".join(letters)
    at = 0
    found: list[Extent] = []
    for word in words:
        matches = []
        for letter in unicodedata.normalize("NFD", mended(word)):
            match = -1 if unicodedata.combining(letter) else decomposed.find(letter, at)
            if match >= 0:
                matches.append(match)
                at = match + 1
        while matches and at < len(decomposed) and unicodedata.combining(decomposed[at]):
            matches.append(at)
            at += 1
        last = found[-1][1] if found else 0
        if matches:
            found.append((max(places[matches[0]], last), places[matches[-1]] + 1))
        else:
            found.append((last, last))
    return found
