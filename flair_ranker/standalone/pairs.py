"""Cuts a pair that is too long for a model, the longer text first.

Flair joins the two texts and cuts the end off, so a long first text would leave nothing of the second.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from flair_ranker.standalone.words import Words

_LONGEST_WHOLE_WORD = 20  # In characters. A longer one may be a whole text in a script without spaces.


@dataclass(frozen=True)
class PairLimit:
    """How much of a pair a model reads.

    Attributes:
        max_length: The subwords in one input of the model.
        room: How many of those are left for the two texts, beside the special tokens and the separator.
        word_ids: Tokenizes words, and gives for each subword the number of its word.
    """

    max_length: int
    room: int
    word_ids: Callable[[Sequence[str]], Sequence[int]]

    def cut(self, pair: Words) -> Words:
        """The pair itself if it fits. Otherwise one with `is_cut`, whose first text leaves the second its share.

        The first text keeps half of the room, or all that the second does not need. The second is left as it is,
        since the model's own cut at the end then takes the right amount from it.
        """
        if pair.second is None or self._is_short(*pair.words, *pair.second):
            return pair
        first_ids = self.word_ids(pair.words)
        left_by_second = self.room - len(self.word_ids(pair.second))
        if len(first_ids) <= left_by_second:
            return pair
        share = max(left_by_second, self.room // 2)
        if len(first_ids) <= share:
            return pair._replace(is_cut=True)
        whole_words = first_ids[share]
        spare = share - first_ids.index(whole_words)
        kept = (*pair.words[:whole_words], *self._start_of(pair.words[whole_words], spare))
        return pair._replace(words=kept, is_cut=True)

    def warning(self, cut: int, total: int) -> str:
        """For the user, when `cut` of `total` pairs did not fit."""
        return f"Cut to the model's {self.max_length:,} subwords, the longer text first: {cut:,} of {total:,} pairs."

    def _is_short(self, *words: str) -> bool:
        """Spares most pairs the tokenizer. At worst a subword is one byte, or the space before a word."""
        return len(" ".join(words).encode(errors="replace")) < self.room

    def _start_of(self, word: str, subwords: int) -> tuple[str, ...]:
        """A very long word is halved until it has at most so many subwords. Any other is dropped."""
        while len(word) > _LONGEST_WHOLE_WORD:
            word = word[: len(word) // 2]
            if len(self.word_ids([word])) <= subwords:
                return (word,)
        return ()
