"""Chooses how a model splits new texts into words, so that they get the kind of words that it was trained on."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import regex

from flair_ranker.standalone.flair_words import FULL_STOPS, LONG_DOCUMENT, LONGEST_SENTENCE, UNSPACED
from flair_ranker.standalone.words import Splitter

FLAIR_SPLITTER = Splitter()
AT_SPACES = Splitter(r"\S+")

_GAP = r"\s\x1c-\x1f\u200b\u200c\ufe0f\ufeff"  # No word starts with one of these.
_CHARACTER = rf"(?![{_GAP}])(?:[\U0001f1e6-\U0001f1ff]{{2}}|\X)"  # With its accents. Among flags, \X is slow.
_SETS = "(?V1)"  # Lets a pattern take one set of characters from another.


def _for_offsets() -> Splitter:
    """A word is a run of letters, a run of digits, or any other character, so that a span can end at nearly any place.

    In Korean a name and its particle are written together, so there too each character is a word.
    """
    single = rf"[{UNSPACED}\p{{Hangul}}]"
    word = rf"[\p{{L}}--{single}][[\p{{L}}\p{{M}}\xad\u200c\u200d]--{single}]*|\p{{N}}+|{_CHARACTER}"
    next_word = rf"[{_GAP}]*+(?>{word})"
    closers = r"""["')\]\u2019\u201d\u300d\u300f]"""
    short_form = r"\b(?:\p{Lu}\p{L}{0,3}|\p{L})\."  # As in "St. Louis". A cut too few does no harm.
    sentence_ends = [
        r"[^\S\n]*+\n[^\S\n]*+\n",
        r"(?=[^\S\n]*+\n)(?<=(?:\A|\n)[^\n]{0,40})",  # A short line. A long one may have been wrapped within a name.
        rf"(?<=[.!?]{closers}{{0,3}})(?<!{short_form})(?:[^\S\n]*+\n|\s++(?![\p{{Ll}}\p{{N}}]))",
        rf"(?<=[{FULL_STOPS}]{closers}{{0,3}})(?![{FULL_STOPS}]|{closers})",
    ]
    short_text = rf"\A(?:{next_word}){{1,{LONG_DOCUMENT}}}+[{_GAP}]*+\Z"
    sentence = rf"(?>{word})(?:(?!{'|'.join(sentence_ends)}){next_word}){{0,{LONGEST_SENTENCE - 1}}}+"
    return Splitter(_SETS + word, f"{_SETS}{short_text}|{sentence}")


FOR_OFFSETS = _for_offsets()


class _Habit(NamedTuple):
    """Something that one corpus keeps in one word and another splits."""

    pattern: str
    is_usual: bool  # It holds for a corpus that has no such case.


_LETTER = rf"[\w--[{UNSPACED}]]"
_APOSTROPHE = r"['\u2019]"
_NOT = rf"(?i:n{_APOSTROPHE}t)\b"
_CLITICS = (rf"{_APOSTROPHE}(?i:s)\b", rf"{_APOSTROPHE}(?i:m|d|re|ve|ll)\b")
_WHOLE_WORDS = (
    _Habit(r"""(?:https?://|www\.)\S*[^\s.,;:!?)\]"']""", True),
    _Habit(r"[\w.+\-]{1,64}@[\w\-]+(?:\.[\w\-]+)+", True),
    _Habit(rf"@{_LETTER}+", True),
    _Habit(rf"#{_LETTER}+", True),
    _Habit(r"&#?\w{2,6};", True),
    _Habit(r"(?:\p{L}\p{M}*\.){2,}", True),
    _Habit(r"(?:Mrs?|Ms|Dr|Prof|St|Jr|Sr|Inc|Corp|Co|Ltd|vs|etc)\.", False),
    _Habit(r"\p{Lu}\p{M}*\.(?!\w)", False),
    _Habit(r"[:;=]-?[()DPp/|](?!\w)|<3", False),
    _Habit(r"\.{2,}", True),
    _Habit(r"[!?]{2,}", False),
    _Habit(r"-{2,}", True),
)
_JOINERS = (
    _Habit("-", False),
    _Habit("/", False),
    _Habit("&", False),
    _Habit(r"(?<=\p{L}\p{M}*)\.(?=\p{Ll})", False),
    _Habit(r"(?<=\d)[.,](?=\d)", True),
    _Habit(r"(?<=\d):(?=\d)", True),
    _Habit(_APOSTROPHE, True),
)
_LONGEST_RUN = 4  # Of words that may be the pieces of one.
_MOST_WORDS = 20_000


def splitter_like(sentences: Sequence[Sequence[str]]) -> Splitter:
    """The splitter for a model that is trained on these words. It holds only general rules, and none of the words."""
    sample = sentences[:: max(sum(map(len, sentences)) // _MOST_WORDS, 1)]
    words = Counter(word for sentence in sample for word in sentence)
    if _count(r"\X", words) > 0.99 * words.total():
        return Splitter(_CHARACTER)
    runs = _runs(sample)
    ends_in_punctuation = rf"[\p{{L}}--[{UNSPACED}]]{{4,}}[,.!?]"
    if _count(ends_in_punctuation, words) > _count(ends_in_punctuation, runs):
        return AT_SPACES

    def is_kept(pattern: str, is_usual: bool) -> bool:
        kept = _count(pattern, words)
        split = _count(pattern, runs)
        # A dash between spaces also looks like a split word, so keeping needs less than a majority.
        return 3 * kept > split if kept or split else is_usual

    letter = _LETTER
    if _count(r"\p{Hangul}", words) > 20 * _count(r"\p{Hangul}{2,}", words):
        letter = rf"[{_LETTER}--\p{{Hangul}}]"
    whole = [habit.pattern for habit in _WHOLE_WORDS if is_kept(*habit)]
    joiners = [pattern for pattern, is_usual in _JOINERS if is_kept(rf"{letter}+{pattern}{letter}+", is_usual)]
    if _count(_NOT, words) > _count(rf"\w+{_NOT}", words):
        whole.append(_NOT)
        letter = f"(?:(?!{_NOT}){letter})"
    clitics = [clitic for clitic in _CLITICS if _count(clitic, words) > _count(rf"\w+{clitic}", words)]
    if clitics:
        whole += clitics
        joiners = [joiner for joiner in joiners if joiner != _APOSTROPHE]
        joiners.append(f"(?!{'|'.join(clitics)}){_APOSTROPHE}")
    word = f"(?![{_GAP}]){letter}+"
    if joiners:
        word += f"(?:(?:{'|'.join(joiners)}){letter}+)*"
    return Splitter(_SETS + "|".join([*whole, word, _CHARACTER]))


def _count(pattern: str, words: Counter[str]) -> int:
    matches = regex.compile(_SETS + pattern).fullmatch
    return sum(count for word, count in words.items() if matches(word))


def _runs(sentences: Sequence[Sequence[str]]) -> Counter[str]:
    """Neighbouring words written together, where punctuation stands on one side of each gap."""
    runs: Counter[str] = Counter()
    for words in sentences:
        for first, run in enumerate(words):
            for word in words[first + 1 : first + _LONGEST_RUN]:
                if run[-1:].isalnum() and word[:1].isalnum():
                    break
                run += word
                runs[run] += 1
    return runs
