"""A corpus read as one task: its usable rows, its seeded sample, and the report on both."""

import copy
import unicodedata
import warnings
from collections import Counter
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from flair_ranker.data import sampling
from flair_ranker.data.source import Shape, Skip, Source, Text
from flair_ranker.errors import RankerValueError, listing
from flair_ranker.log import log
from flair_ranker.ranking import DataReport
from flair_ranker.tasks.base import Example
from flair_ranker.tasks.detection import choose_task


class Problem:
    def __init__(self, source: Source, task: str | None, *, fraction: float | None, cap: int | None, seed: int) -> None:
        self._source, self.label_type, self.seed = source, source.label_type, seed
        labels = source.labels("train")
        self.task, reason = choose_task(source, labels, task)
        self._train, skipped = _usable(self.task.parse(labels, "train"))
        if len(self._train) < 2:
            raise RankerValueError(
                f"Ranking needs at least 2 usable train examples, and {self.label_type!r} has {len(self._train)}. "
                f"Skipped: {_reasons(skipped) or 'none'}."
            )
        classes = [self.task.classes(target) for target in self._train.values()]
        counts = Counter(name for row in classes for name in row)
        self._refuse_identifiers(counts)

        usable = list(self._train)
        rows = [usable[i] for i in sampling.draw(classes, sampling.sample_size(len(usable), fraction, cap), seed)]
        self.sample = self._examples("train", {row: self._train[row] for row in rows})
        self.targets = self._number_targets()

        self.report = DataReport(
            task=self.task.name,
            label_type=self.label_type,
            examples=dict(source.sizes),
            used=len(self.sample),
            labels=dict(counts.most_common()),
            skipped=dict(skipped),
            duplicates=len(self.sample) - len(set(map(self._likeness, self.sample))),
            seed=seed,
            warnings=(*source.notes, *self._warnings(counts, skipped)),
        )
        log.info(f"Task: {self.task.name} of {self.label_type!r} ({reason})")
        log.info(
            f"Ranking on {len(self.sample):,} of {source.sizes['train']:,} train examples"
            + (f", {len(counts):,} classes" if counts else "")
            + (f", {self.report.duplicates:,} repeated texts" if self.report.duplicates else "")
        )
        for message in self.report.warnings:
            warnings.warn(message, stacklevel=3)

    def without_repeats(self) -> "Problem":
        """The same problem, with one copy of each sampled example."""
        distinct: dict[tuple[Text, Any], Example] = {}
        for example in self.sample:
            distinct.setdefault((self._likeness(example), example.target), example)
        problem = copy.copy(self)
        problem.sample = list(distinct.values())
        problem.targets = problem._number_targets()
        problem.report = replace(self.report, used=len(distinct))
        return problem

    def groups(self) -> np.ndarray:
        """A number for each feature row, shared by the same row in every copy of a text."""
        starts: dict[Text, int] = {}
        groups: list[int] = []
        for example in self.sample:
            start = starts.setdefault(self._likeness(example), len(groups))
            groups.extend(range(start, start + len(self.task.row_targets(example))))
        return np.array(groups)

    @cached_property
    def splits(self) -> dict[str, list[Example]]:
        """Every usable example, for training. Ranking never asks for this, and so never reads dev or test."""
        splits, known_notes = {"train": self._examples("train", self._train)}, len(self._source.notes)
        notes = []
        for name in ("dev", "test"):
            if name not in self._source.sizes:
                continue
            targets, skipped = _usable(self.task.parse(self._source.labels(name), name))
            if skipped:
                notes.append(f"Skipped in {name}: {_reasons(skipped)}.")
            if unseen := {c for target in targets.values() for c in self.task.classes(target)} - {*self.report.labels}:
                notes.append(f"The classes {listing(sorted(unseen))} occur in {name} but not in train.")
            if self.task.regression and len(targets) == 1:
                notes.append(f"The {name} split is not used: a correlation needs at least 2 examples.")
            elif targets:
                splits[name] = self._examples(name, targets)
        for message in (*self._source.notes[known_notes:], *notes):
            log.warning(message)
        return splits

    @cached_property
    def classes(self) -> list[str]:
        """The class names of all splits: Flair's tagger crashes on a dev tag that its dictionary lacks."""
        targets = (example.target for split in self.splits.values() for example in split)
        return sorted({name for target in targets for name in self.task.classes(target)})

    def _likeness(self, example: Example) -> Text:
        """Equal for the copies of a text, which may differ in case and, unless words are labelled, in punctuation."""

        def plain(words: tuple[str, ...]) -> tuple[str, ...]:
            if self.task.shape is not Shape.WORDS:
                words = tuple(w for w in words if any(unicodedata.category(char)[0] != "P" for char in w)) or words
            return tuple(word.casefold() for word in words)

        return Text(plain(example.text.words), example.text.second and plain(example.text.second))

    def _examples(self, split: str, targets: dict[int, Any]) -> list[Example]:
        return list(map(Example, self._source.texts(split, list(targets)), targets.values()))

    def _number_targets(self) -> np.ndarray:
        """One value for each feature row: float64 for regression, otherwise int64 in the order of the class names."""
        values = [value for example in self.sample for value in self.task.row_targets(example)]
        distinct = sorted(set(values))
        if len(distinct) < 2:
            sampled = len(self.sample) < len(self._train)
            raise RankerValueError(
                f"Every {self.label_type!r} label in {'the sample' if sampled else 'train'} is {distinct[0]!r}, so "
                "there is nothing to learn. Check that these are the right labels"
                + (", or raise max_examples or dataset_downsample." if sampled else ".")
            )
        if self.task.regression:
            return np.array(values, dtype=np.float64)
        numbers = {name: number for number, name in enumerate(distinct)}
        return np.array([numbers[value] for value in values], dtype=np.int64)

    def _refuse_identifiers(self, counts: Counter[str]) -> None:
        singles = sum(count == 1 for count in counts.values())
        if singles > 50 and 2 * singles > counts.total():
            raise RankerValueError(
                f"{self.label_type!r} has {len(counts):,} different values in {counts.total():,} labels, such as "
                f"{listing(list(counts)[:3])}, which looks like an id or a measurement rather than classes. "
                "Choose other labels, or pass task='regression' for numbers."
            )

    def _warnings(self, counts: Counter[str], skipped: Counter[str]) -> list[str]:
        messages = [f"Skipped in train: {_reasons(skipped)}."] if skipped else []
        if singles := sorted(name for name, count in counts.items() if count == 1):
            messages.append(
                f"Classes with a single example: {listing(singles)}. They are scored, but can sway the scores; "
                "consider merging or removing them."
            )
        return messages + self.task.doubts(list(counts))


def _usable(targets: list[Any]) -> tuple[dict[int, Any], Counter[str]]:
    """The targets by row number, and a count for each reason to skip."""
    usable = {row: target for row, target in enumerate(targets) if not isinstance(target, Skip)}
    return usable, Counter(target.value for target in targets if isinstance(target, Skip))


def _reasons(skipped: Counter[str]) -> str:
    return ", ".join(f"{count:,} {'row' if count == 1 else 'rows'} ({reason})" for reason, count in skipped.items())
