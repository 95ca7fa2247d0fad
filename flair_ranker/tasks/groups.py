"""The independent parts of a sample. As in scikit-learn, a group is held out whole: a text's words, and its copies."""

from collections.abc import Sequence

import numpy as np
import xxhash

from flair_ranker.data.source import Text, plain
from flair_ranker.tasks.base import Example

BLOCKS = 240
_FEWEST_KEPT = 8


def identity(text: Text) -> str:
    """Equal for the copies of a text."""
    return "\0".join(plain("".join(words)) for words in (text.words, text.second or ()))


class Groups:
    """Each group draws a place in [0, 1) and a block from its text and the seed, and so has the same in every task.

    A smaller sample is the groups below some place. Sampling errors are added up, and resampled, by block.
    """

    def __init__(self, examples: Sequence[Example], rows: Sequence[int], seed: int) -> None:
        """`rows` is the number of feature rows of each example."""
        first: dict[int, str] = {}
        keys = [first.setdefault(example.group, identity(example.text)) for example in examples]
        draws = [xxhash.xxh3_64_intdigest(key.encode(errors="surrogatepass"), seed % 2**64) >> 11 for key in keys]
        distinct, self._group = np.unique(draws, return_inverse=True)
        self._place = distinct / 2**53
        self._block = distinct % BLOCKS
        self._example = np.repeat(np.arange(len(examples)), rows)

    def count(self, below: float) -> int:
        return int((self._place < below).sum())

    def examples(self, start: float, stop: float) -> np.ndarray:
        places = self._place[self._group]
        return np.flatnonzero((places >= start) & (places < stop))

    def rows_of(self, examples: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.isin(self._example, examples))

    def examples_of(self, rows: np.ndarray) -> np.ndarray:
        return np.unique(self._example[rows])

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        return self._group[self._example[rows]]

    def blocks_of(self, rows: np.ndarray) -> np.ndarray:
        return self._block[self.of_rows(rows)]

    def first_rows(self, most: int) -> np.ndarray:
        """A mask of about `most` feature rows: those of the first groups that fit."""
        if len(self._example) <= most:
            return np.ones(len(self._example), dtype=bool)
        chosen = np.zeros(len(self._place), dtype=bool)
        room = most
        for group, size in enumerate(np.bincount(self._group[self._example], minlength=len(chosen)).tolist()):
            if size <= room or group < _FEWEST_KEPT:
                chosen[group] = True
                room -= size
        return chosen[self._group[self._example]]
