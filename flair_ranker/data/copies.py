"""Finds near-copies: retweets, filled-in templates and lightly augmented texts."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from rensa import RMinHash, RMinHashLSH

from flair_ranker.data.source import Source, TextStats
from flair_ranker.errors import RankerValueError

_ALIKE = 0.75  # The share of their words and word pairs that two near-copies have in common.
_FEWEST_TERMS = 7  # Those of four words. Shorter texts are often alike by chance.
_BANDS, _BAND_WIDTH = 20, 6  # Texts that are just alike enough become candidates 98 times in 100.
_MOST_CANDIDATES = 20
_BOILERPLATE = 0.2
_SAMPLED = 2000
_DECORATION = re.compile(r"https?://\S+|^rt\b|(?<!\w)@ ?\w+|# ?\d+")
_WORD = re.compile(r"[\u3040-\u9fff]|[^\s!-/:-@\[-`{-~\u2018-\u2026\u3000-\u9fff]+")


def near_copies(texts: Sequence[TextStats]) -> dict[int, int]:
    """For the key of each text that nearly repeats an earlier one, the key of that one. In about linear time.

    A text joins the first text of a group, and never a later member, so that small changes cannot chain unlike texts
    together. Two pairs are near-copies only if both their sides are.
    """
    distinct = list({text.key: text for text in texts}.values())
    boilerplate = _boilerplate(distinct)
    index = RMinHashLSH(_ALIKE, _BANDS * _BAND_WIDTH, _BANDS)
    originals = {}
    for number, text in enumerate(distinct):
        sides = [_terms(side) - boilerplate for side in text.starts]
        terms = [term for side in sides for term in side]
        if len(terms) < _FEWEST_TERMS:
            continue
        sketch = RMinHash(_BANDS * _BAND_WIDTH, 0)
        sketch.update(terms)
        for candidate in sorted(index.query(sketch))[:_MOST_CANDIDATES]:
            others = (_terms(side) - boilerplate for side in distinct[candidate].starts)
            if all(len(a & b) >= _ALIKE * len(a | b) for a, b in zip(sides, others, strict=True)):
                originals[text.key] = distinct[candidate].key
                break
        else:
            index.insert(number, sketch)
    return originals


def _terms(text: str) -> set[str]:
    words = _WORD.findall(_DECORATION.sub(" ", text.casefold()).encode(errors="replace").decode())
    return {*words, *map(" ".join, pairwise(words))}


def _boilerplate(texts: Sequence[TextStats]) -> set[str]:
    """A footer that most texts carry does not make them copies of each other."""
    sample = texts[:: max(len(texts) // _SAMPLED, 1)]
    counts = Counter(term for text in sample for term in set().union(*map(_terms, text.starts)))
    return {term for term, count in counts.items() if count > max(_BOILERPLATE * len(sample), 10)}


def copies_of(source: Source, splits: Sequence[str] = ("train", "dev", "test")) -> dict[str, list[int]]:
    """For each row of each split a number, which its copies and near-copies share, and the rest of its document."""
    texts = {}
    for split in splits:
        with suppress(RankerValueError):  # The data check reports a split that cannot be read.
            texts[split] = (
                [stats.document or stats for stats in source.text_stats(split)] if split in source.sizes else []
            )
    originals = near_copies([text for rows in texts.values() for text in rows])
    return {split: [originals.get(text.key, text.key) for text in rows] for split, rows in texts.items()}


def groups_of(source: Source, copies: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """For each row a number, which the rows share that must be held out together.

    Those are the rows with the same cell in the group column. A row without such a cell goes with its `copies`.
    """
    groups = dict(copies)
    for split, numbers in copies.items():
        cells = source.groups(split) if numbers else None
        if cells is not None:
            groups[split] = [
                number if cell is None else hash(cell) for number, cell in zip(numbers, cells, strict=True)
            ]
    return groups
