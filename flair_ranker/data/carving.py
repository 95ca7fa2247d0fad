"""Sets parts of train aside as the dev and test splits that a corpus lacks."""

import random
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from statistics import median_low

from flair_ranker.data.copies import groups_of
from flair_ranker.data.neighbours import Place
from flair_ranker.data.source import Excerpt, RawLabel, Skip, Source, Text, TextStats
from flair_ranker.standalone.words import Splitter

_SHARE = 0.1
_FEWEST = 2  # Fewer examples give no correlation.


def set_aside(
    texts: Sequence[Hashable], classes: Sequence[Collection[str] | None], parts: int, seed: int
) -> list[list[int]]:
    """The rows of each part: a tenth of train, or none if that is too few.

    Equal `texts` stay together, and each class keeps an example in train. None marks a row that cannot be used.
    """
    copies: dict[Hashable, list[int]] = {}
    for row, (text, found) in enumerate(zip(texts, classes, strict=True)):
        if found is not None:
            copies.setdefault(text, []).append(row)
    groups = list(copies.values())
    random.Random(seed).shuffle(groups)
    remaining = Counter(name for found in classes for name in set(found or ()))
    size = round(_SHARE * sum(map(len, groups)))
    largest = max(
        size, median_low([*map(len, groups)] or [0]) if len(groups) > 2 * parts else 0
    )  # Of a few documents, one.

    aside: list[list[int]] = [[] for _ in range(parts)]
    for rows in aside:
        while groups and len(rows) < size and size >= _FEWEST:
            group = groups.pop()
            taken = Counter(name for row in group for name in set(classes[row] or ()))
            if len(group) <= largest and all(remaining[name] > count for name, count in taken.items()):
                remaining.subtract(taken)
                rows += group
    return list(map(sorted, aside))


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

        keys = groups_of(source, ["train"])["train"]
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
