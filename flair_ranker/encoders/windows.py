"""Model inputs that know which subwords make up each feature row."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flair_ranker.data.source import Query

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


def make_windows(tokenizer: Any, queries: Sequence[Query], separator: str) -> tuple[list[Window], int]:
    """The model inputs, and how many texts were cut. Rows are numbered through the queries in order."""
    before, after = special_ids(tokenizer)
    room = tokenizer.model_max_length - len(before) - len(after)
    overlap = min(tokenizer.model_max_length // 2, room - 1)
    step = room - overlap
    texts = [
        query.text if query.ranges is not None else query.text.up_to(tokenizer.model_max_length) for query in queries
    ]
    joined = [text.words if text.second is None else (*text.words, separator, *text.second) for text in texts]
    windows, first_row, cut = [], 0, 0
    for query, (ids, word_ids) in zip(queries, _subwords(tokenizer, joined), strict=True):
        if query.ranges is None:
            # As in Flair, a text is cut at the end, and its mean includes the special tokens.
            cut += len(ids) > room
            whole = np.array([*before, *ids[:room], *after])
            windows.append(Window(whole, np.array([first_row]), np.array([0]), np.array([len(whole)])))
        else:
            # A long sentence is read in Flair's overlapping windows, each range where it has the most context.
            # A word with no subwords, such as U+200B, is an empty range and so a zero vector, as in Flair.
            bounds = np.searchsorted(word_ids, np.array(query.ranges))
            last = max(math.ceil((len(ids) - room) / step), 0)
            offsets = np.clip((bounds[:, 0] - overlap // 2) // step, 0, last) * step
            for offset in np.unique(offsets):
                rows = np.flatnonzero(offsets == offset)
                starts, stops = np.minimum(bounds[rows] - offset, room).T + len(before)
                windows.append(
                    Window(np.array([*before, *ids[offset : offset + room], *after]), rows + first_row, starts, stops)
                )
        first_row += query.rows
    return _merge_repeats(windows), cut


def _subwords(tokenizer: Any, texts: Sequence[Sequence[str]]) -> Iterator[tuple[list[int], list[int]]]:
    """For each text its subword ids, and the number of the word that each belongs to."""
    if not tokenizer.is_fast:
        for words in texts:
            pieces = [tokenizer.encode([word], is_split_into_words=True, add_special_tokens=False) for word in words]
            yield [i for piece in pieces for i in piece], [word for word, piece in enumerate(pieces) for _ in piece]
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
    return [
        Window(same[0].ids, *map(np.concatenate, zip(*((w.rows, w.starts, w.stops) for w in same), strict=True)))
        for same in repeats.values()
    ]
