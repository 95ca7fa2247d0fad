"""Model inputs that know which subwords make up each feature row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from flair_ranker.data.source import Query
from flair_ranker.standalone.pairs import PairLimit
from flair_ranker.standalone.words import Words

_TEXTS_AT_ONCE = 256


@dataclass(frozen=True, slots=True)
class Window:
    """One model input. Row `rows[i]` is the mean of the hidden states from `starts[i]` up to `stops[i]`."""

    ids: np.ndarray
    rows: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)


class Layout:
    """Where the subwords of a text go in the inputs of a tokenizer's model.

    Attributes:
        before: The ids of the special tokens before a text.
        after: Those after it.
        room: The subwords of the text in one input.
        overlap: How many of them the next window repeats, as in Flair.
        step: From the start of one window to that of the next.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.before, self.after = special_ids(tokenizer)
        self.room: int = tokenizer.model_max_length - len(self.before) - len(self.after)
        self.overlap: int = min(tokenizer.model_max_length // 2, self.room - 1)
        self.step = self.room - self.overlap

    def count(self, ids: Sequence[int]) -> int:
        """How many windows cover a text."""
        return 1 + max(math.ceil((len(ids) - self.room) / self.step), 0)

    def window(self, ids: Sequence[int], number: int) -> list[int]:
        """One of them, with its special tokens."""
        start = number * self.step
        return [*self.before, *ids[start : start + self.room], *self.after]


def make_windows(tokenizer: Any, queries: Sequence[Query], separator: str) -> tuple[list[Window], int]:
    """The model inputs for some queries.

    Args:
        tokenizer: Of `transformers`, with a length limit.
        queries: Their rows are numbered in this order.
        separator: The word between the two texts of a pair.

    Returns:
        The inputs, and how many texts were cut.
    """
    layout = Layout(tokenizer)
    limit = pair_limit(tokenizer, separator)
    texts = [_words_read(query, limit, separator) for query in queries]
    encoded = subwords_of(tokenizer, [text.words for text in texts])
    windows = []
    first_row = 0
    cut = 0
    for query, text, (ids, word_ids) in zip(queries, texts, encoded, strict=True):
        if query.ranges is None:
            # As in Flair, a text is cut at the end, and its mean includes the special tokens.
            cut += text.is_cut or len(ids) > layout.room
            whole = np.array(layout.window(ids, 0))
            windows.append(Window(whole, np.array([first_row]), np.array([0]), np.array([len(whole)])))
        else:
            # A word with no subwords, such as U+200B, is an empty range and so a zero vector, as in Flair.
            bounds = np.searchsorted(word_ids, np.array(query.ranges))
            windows += _windows_of_ranges(layout, ids, bounds, first_row)
        first_row += query.rows
    return _merge_repeats(windows), cut


def _words_read(query: Query, limit: PairLimit, separator: str) -> Words:
    """A pair is joined into one text."""
    if query.ranges is not None:
        return Words(query.text.words)
    text = query.text.up_to(limit.max_length)
    if text.second is None:
        return Words(text.words)
    pair = limit.cut(Words(text.words, text.second))
    return Words((*pair.words, separator, *text.second), is_cut=pair.is_cut)


def _windows_of_ranges(layout: Layout, ids: list[int], bounds: np.ndarray, first_row: int) -> Iterator[Window]:
    """Each range is read in the window where it has the most context. `bounds` [ranges, 2] count subwords."""
    numbers = np.clip((bounds[:, 0] - layout.overlap // 2) // layout.step, 0, layout.count(ids) - 1)
    for number in np.unique(numbers):
        rows = np.flatnonzero(numbers == number)
        starts, stops = np.minimum(bounds[rows] - number * layout.step, layout.room).T + len(layout.before)
        yield Window(np.array(layout.window(ids, number)), rows + first_row, starts, stops)


def pair_limit(tokenizer: Any, separator: str) -> PairLimit:
    """For pairs that are joined by `separator`, which may be blank."""
    word_ids = partial(_word_ids, tokenizer)
    room = Layout(tokenizer).room - len(word_ids(separator.split()))
    return PairLimit(tokenizer.model_max_length, room, word_ids)


def _word_ids(tokenizer: Any, words: Sequence[str]) -> list[int]:
    if not words:
        return []
    _, word_ids = next(subwords_of(tokenizer, [words]))
    return word_ids


def subwords_of(tokenizer: Any, texts: Sequence[Sequence[str]]) -> Iterator[tuple[list[int], list[int]]]:
    """For each list of words its subword ids, and the number of the word that each belongs to. Nothing is cut."""
    if not tokenizer.is_fast:
        for words in texts:
            pieces = [tokenizer.encode([word], is_split_into_words=True, add_special_tokens=False) for word in words]
            ids = [id_ for piece in pieces for id_ in piece]
            word_ids = [number for number, piece in enumerate(pieces) for _ in piece]
            yield ids, word_ids
        return
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = [list(words) for words in texts[start : start + _TEXTS_AT_ONCE]]
        encoded = tokenizer(batch, is_split_into_words=True, add_special_tokens=False, verbose=False)
        for encoding in encoded.encodings:
            yield encoding.ids, encoding.word_ids


def special_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after a text."""
    encoded = tokenizer(["a"], is_split_into_words=True, return_special_tokens_mask=True)
    ids = encoded["input_ids"]
    content = [position for position, special in enumerate(encoded["special_tokens_mask"]) if not special]
    return ids[: content[0]], ids[content[-1] + 1 :]


def _merge_repeats(windows: list[Window]) -> list[Window]:
    """Equal inputs are embedded once, also across tasks. That also makes their vectors equal to the last bit."""
    repeats: dict[bytes, list[Window]] = {}
    for window in windows:
        repeats.setdefault(window.ids.tobytes(), []).append(window)
    merged = []
    for same in repeats.values():
        rows = np.concatenate([window.rows for window in same])
        starts = np.concatenate([window.starts for window in same])
        stops = np.concatenate([window.stops for window in same])
        merged.append(Window(same[0].ids, rows, starts, stops))
    return merged
