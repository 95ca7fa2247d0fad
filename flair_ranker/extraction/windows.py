"""Tokenizes texts once, into model inputs that know which subwords make up each feature row."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flair_ranker.data.source import Text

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


def word_windows(tokenizer: Any, texts: Sequence[Text]) -> list[Window]:
    """One row for each word. A long sentence is cut into the overlapping windows that Flair uses.

    A word with no subwords, such as U+200B, is an empty range and so a zero vector, as in Flair.
    """
    before, after = _special_ids(tokenizer)
    room = tokenizer.model_max_length - len(before) - len(after)
    overlap = min(tokenizer.model_max_length // 2, room - 1)
    windows, first_row = [], 0
    for text, (ids, word_ids) in zip(texts, _subwords(tokenizer, [text.words for text in texts]), strict=True):
        bounds = np.searchsorted(word_ids, np.arange(len(text.words) + 1))
        offset = word = 0
        while word < len(text.words):
            # A word is read from the window in which it has the most context on both sides.
            is_last = offset + room >= len(ids)
            stop = len(text.words)
            if not is_last:
                stop = bisect_left(bounds, offset + room - overlap + overlap // 2, hi=stop)
            if stop > word:
                positions = np.minimum(bounds[word : stop + 1] - offset, room) + len(before)
                window_ids = np.array([*before, *ids[offset : offset + room], *after])
                windows.append(Window(window_ids, np.arange(word, stop) + first_row, positions[:-1], positions[1:]))
            offset, word = offset + room - overlap, stop
        first_row += len(text.words)
    return _merge_repeats(windows)


def text_windows(tokenizer: Any, texts: Sequence[Text], separator: str) -> tuple[list[Window], int]:
    """One row for each text or pair, and how many were cut. As in Flair, the mean includes the special tokens."""
    before, after = _special_ids(tokenizer)
    room = tokenizer.model_max_length - len(before) - len(after)
    joined = [text.words if text.second is None else (*text.words, separator, *text.second) for text in texts]
    windows, cut = [], 0
    for row, (ids, _) in enumerate(_subwords(tokenizer, joined)):
        cut += len(ids) > room
        window_ids = np.array([*before, *ids[:room], *after])
        windows.append(Window(window_ids, np.array([row]), np.array([0]), np.array([len(window_ids)])))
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


def _special_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """The ids that the tokenizer puts before and after a text."""
    encoded = tokenizer(["a"], is_split_into_words=True, return_special_tokens_mask=True)
    ids = encoded["input_ids"]
    content = [position for position, special in enumerate(encoded["special_tokens_mask"]) if not special]
    return ids[: content[0]], ids[content[-1] + 1 :]


def _merge_repeats(windows: list[Window]) -> list[Window]:
    """Equal inputs are embedded once. That saves time, and makes their vectors equal to the last bit."""
    repeats: dict[bytes, list[Window]] = {}
    for window in windows:
        repeats.setdefault(window.ids.tobytes(), []).append(window)
    return [
        Window(same[0].ids, *map(np.concatenate, zip(*((w.rows, w.starts, w.stops) for w in same), strict=True)))
        for same in repeats.values()
    ]
