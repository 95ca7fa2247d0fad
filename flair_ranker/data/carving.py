"""Sets parts of train aside: as the dev and test splits that a corpus lacks, or as folds."""

import random
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from flair_ranker.data.copies import copies_of, groups_of
from flair_ranker.data.neighbours import Place
from flair_ranker.data.source import Excerpt, RawLabel, Skip, Source, Text, TextStats
from flair_ranker.standalone.words import Splitter

_SHARE = 0.1
_FEWEST = 2  # Fewer examples give no correlation.
_GROWTH = 1.25  # More examples of rare classes would bend the score.


class _Group(NamedTuple):
    rows: list[int]
    classes: Counter[str]  # How many of the rows have each.


def set_aside(
    groups: Sequence[Hashable], classes: Sequence[Collection[str] | None], parts: int, seed: int
) -> list[list[int]]:
    """The rows of each part: a stratified tenth of train, or none if that is too few.

    Each class keeps an example in train. A part grows by up to a quarter to get one of each class that it lacks.

    Args:
        groups: For each row, a value that those share which must stay together.
        classes: Those of each row. None marks a row that cannot be used.
        parts: How many to set aside.
        seed: Fixes the choice.
    """
    left, in_train = _grouped(groups, classes)
    sizes = [len(group.rows) for group in left]
    size = round(_SHARE * sum(sizes))
    if size < _FEWEST:
        return [[] for _ in range(parts)]
    largest = max(size, median_low(sizes)) if len(left) > 2 * parts else size  # Of a few documents, one.
    rng = random.Random(seed)

    aside = []
    for _ in range(parts):
        rows: list[int] = []
        held: set[str] = set()
        kept = []
        for group in _stratified(left, in_train, rng):
            is_missing = not held.issuperset(group.classes) and len(rows) + len(group.rows) <= _GROWTH * size
            can_go = len(group.rows) <= largest and all(in_train[name] > n for name, n in group.classes.items())
            if can_go and (len(rows) < size or is_missing):
                in_train.subtract(group.classes)
                held.update(group.classes)
                rows += group.rows
            else:
                kept.append(group)
        aside.append(sorted(rows))
        left = kept
    return aside


def folds(groups: Sequence[Hashable], classes: Sequence[Collection[str]], count: int, seed: int) -> list[list[int]]:
    """The rows of each fold. They are stratified, and a group is in one. The arguments are as for `set_aside`."""
    whole, counts = _grouped(groups, classes)
    rows: list[list[int]] = [[] for _ in range(count)]
    held = [Counter[str]() for _ in range(count)]
    for group in _stratified(whole, counts, random.Random(seed)):
        loads = [(sum(held[fold][name] for name in group.classes), len(rows[fold])) for fold in range(count)]
        emptiest = loads.index(min(loads))
        rows[emptiest] += group.rows
        held[emptiest].update(group.classes)
    return list(map(sorted, rows))


def _grouped(
    groups: Sequence[Hashable], classes: Sequence[Collection[str] | None]
) -> tuple[list[_Group], Counter[str]]:
    """The groups of the usable rows, and how many rows have each class."""
    members: dict[Hashable, _Group] = {}
    for row, (key, found) in enumerate(zip(groups, classes, strict=True)):
        if found is not None:
            group = members.setdefault(key, _Group([], Counter()))
            group.rows.append(row)
            group.classes.update(set(found))
    return list(members.values()), Counter(name for found in classes for name in set(found or ()))


def _stratified(groups: Sequence[_Group], counts: Mapping[str, int], rng: random.Random) -> list[_Group]:
    """In a random order of which every start has the classes in their proportions. A group goes by its rarest."""
    strata: dict[str | None, list[_Group]] = {}
    for group in groups:
        rarest = min(group.classes, key=lambda name: (counts[name], name), default=None)
        strata.setdefault(rarest, []).append(group)
    placed = []
    for stratum in strata.values():
        rng.shuffle(stratum)
        offset = rng.random()
        placed += [((rank + offset) / len(stratum), group) for rank, group in enumerate(stratum)]
    return [group for _, group in sorted(placed, key=lambda item: item[0])]


class CarvedSource:
    def __init__(
        self, source: Source, missing: Sequence[str], classes: Sequence[Collection[str] | None], seed: int
    ) -> None:
        """`classes` has those of each train row, or None for a row that cannot be used."""
        self._source = source
        self.label_type = source.label_type
        self.level = source.level
        self.declares_classes = source.declares_classes
        self.notes = source.notes
        self.detected = list(source.detected)
        self.origin = source.origin

        keys = groups_of(source, copies_of(source, ["train"]))["train"]
        self._rows: dict[str, list[int]] = {}
        for split, rows in zip(missing, set_aside(keys, classes, len(missing), seed), strict=True):
            if rows:
                self._rows[split] = rows
            outcome = (
                f"{len(rows):,} train examples are set aside (seed {seed})" if rows else "train is too small to share"
            )
            self.detected.append(f"No labelled {split} split: {outcome}")
        aside = {row for rows in self._rows.values() for row in rows}
        self._rows["train"] = [row for row in range(len(classes)) if row not in aside]
        sizes = source.sizes | {split: len(rows) for split, rows in self._rows.items()}
        self.sizes: dict[str, int] = {split: sizes[split] for split in ("train", "dev", "test") if split in sizes}

    def labels(self, split: str) -> Sequence[RawLabel | Skip]:
        if split not in self._rows:
            return self._source.labels(split)
        return list(map(self._source.labels("train").__getitem__, self._rows[split]))

    def text_stats(self, split: str) -> Sequence[TextStats]:
        if split not in self._rows:
            return self._source.text_stats(split)
        return list(map(self._source.text_stats("train").__getitem__, self._rows[split]))

    def groups(self, split: str) -> Sequence[str | None] | None:
        source_split, rows = self._in_source(split, range(self.sizes[split]))
        cells = self._source.groups(source_split)
        return None if cells is None else [cells[row] for row in rows]

    def texts(self, split: str, rows: Sequence[int]) -> list[Text]:
        return self._source.texts(*self._in_source(split, rows))

    def places(self, split: str, rows: Sequence[int]) -> list[Place | None]:
        return self._source.places(*self._in_source(split, rows))

    def excerpts(self, split: str, rows: Sequence[int]) -> list[Excerpt | None]:
        return self._source.excerpts(*self._in_source(split, rows))

    def splitter(self) -> Splitter | None:
        return self._source.splitter()

    def where(self, split: str, row: int) -> str:
        source_split, source_rows = self._in_source(split, [row])
        return self._source.where(source_split, source_rows[0])

    def _in_source(self, split: str, rows: Sequence[int]) -> tuple[str, Sequence[int]]:
        if split not in self._rows:
            return split, rows
        return "train", [self._rows[split][row] for row in rows]
