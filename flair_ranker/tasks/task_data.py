"""A corpus read as one task, with its check and its seeded sample; and the set of tasks that one encoder serves."""

import copy
import random
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from flair_ranker.data import sampling
from flair_ranker.data.copies import copies_of, groups_of
from flair_ranker.data.source import LabelLevel, Query, Source
from flair_ranker.data.splitters import splitter_like
from flair_ranker.errors import RankerValueError, not_one_of, option
from flair_ranker.estimators.inputs import Targets, read_targets
from flair_ranker.log import log, printable
from flair_ranker.results.records import DataReport, merge_reports
from flair_ranker.standalone.words import Splitter
from flair_ranker.tasks.base import Example, examples_of, numbered
from flair_ranker.tasks.check import check_data, usable
from flair_ranker.tasks.detection import choose_task, doubts
from flair_ranker.tasks.groups import Groups


class _Key(NamedTuple):
    """Tells the copies among the sampled examples."""

    text: int  # Equal for texts that differ only in case, spacing and punctuation.
    original: int  # Equal for near-copies too.
    rows: int  # Its feature rows. Copies have equally many.


class TaskData:
    """`sample` is what a ranking scores, and `splits` what training uses."""

    def __init__(
        self,
        source: Source,
        task: str | None,
        label_type: str,
        *,
        fraction: float | None,
        cap: int | None,
        seed: int,
        metric: str | None = None,
    ) -> None:
        """Detect the task, check the data and draw the sample.

        Args:
            source: The corpus.
            task: Its name, or None to detect it.
            label_type: The name under which the trained model predicts.
            fraction: The share of train to sample. None is all of it.
            cap: The most examples to sample. None is no limit.
            seed: Fixes the sample.
            metric: One of the task's. By default its first.
        """
        self._source = source
        self.label_type = label_type
        self.seed = seed
        self.origin = source.origin
        self._known_splitter = source.splitter()
        self.task, task_line = choose_task(source, task)
        if metric is not None and metric not in self.task.metrics:
            raise not_one_of("metric", metric, self.task.metrics)
        self.metric = metric or self.task.metrics[0]
        self._train, skipped = usable(source, self.task, "train")
        copies = copies_of(source)
        self._groups = groups_of(source, copies)
        report = check_data(source, self.task, self._train, skipped, copies, seed)
        report = replace(report, warnings=(*report.warnings, *doubts(self.task, source, task)))
        detected = (*report.detected, task_line)
        self.report = replace(report, label_type=label_type, detected=detected)

        rows = list(self._train)
        classes = [self.task.classes(target) for target in self._train.values()]
        rows = [rows[i] for i in sampling.draw(classes, sampling.sample_size(len(rows), fraction, cap), seed)]
        self._copies = copies["train"]
        targets = [self._train[row] for row in rows]
        groups = [self._groups["train"][row] for row in rows]
        self._take(rows, list(map(Example, source.texts("train", rows), targets, groups)))

        for line in detected:
            log.info(printable(line))
        log.info(
            f"Ranking on {len(self.sample):,} of {source.sizes['train']:,} train examples"
            + (f", {len(report.labels):,} classes" if report.labels else "")
        )
        for message in report.warnings:
            warnings.warn(printable(message), stacklevel=3)

    @property
    def task_id(self) -> str:
        """Its name in a MultitaskModel, where it must be a free attribute name."""
        return "task_" + self.label_type.replace(".", "_")

    def with_all_of_train(self) -> "TaskData":
        """The same task, with every usable example as its sample. Copies of a text join the group of the first."""
        groups = self._groups["train"]
        for keys in (self._copies, [stats.key for stats in self._source.text_stats("train")]):
            first: dict[int, int] = {}
            groups = [first.setdefault(key, group) for key, group in zip(keys, groups, strict=True)]
        data = copy.copy(self)
        data._take(list(self._train), examples_of(self._source, "train", self._train, groups))
        return data

    def origin_of(self, example: int) -> tuple[int, str]:
        """A sampled example's row in train, and where the user finds it."""
        row = self._sampled_rows[example]
        return row, self._source.where("train", row)

    def without_repeats(self) -> "TaskData":
        """The same task, with one copy of each sampled example."""
        distinct: dict[Any, tuple[Example, _Key]] = {}
        for example, key in zip(self.sample, self._keys, strict=True):
            distinct.setdefault((key.original, key.rows, example.target), (example, key))
        data = copy.copy(self)
        data._set_sample(*map(list, zip(*distinct.values(), strict=True)))
        return data

    def without_source(self, *, splits: dict[str, list[Example]] | None = None) -> "TaskData":
        """A copy without the user's corpus, small enough to send to another process. `splits` are for training."""
        data = copy.copy(self)
        for name in ("_source", "_train", "_groups", "_copies", "_split_targets", "splits", "classes"):
            vars(data).pop(name, None)
        if splits is not None:
            data.splits = splits
            data.classes = self.classes
        return data

    def unusual_texts(self, fraction: float) -> int:
        """The different texts in this first part of the sample that have another target than its most common one."""
        rows = self.groups.rows_of(self.groups.examples(0, fraction))
        _, targets, counts = np.unique(self.targets[rows], axis=0, return_inverse=True, return_counts=True)
        return len(np.unique(self.groups.of_rows(rows[targets.ravel() != counts.argmax()])))

    def measure(self, rows: np.ndarray, gold: np.ndarray, outputs: np.ndarray) -> float:
        """The task's own measure of a probe.

        Args:
            rows: [n]: all feature rows of some examples.
            gold: [n] or [n, columns]: their encoded targets.
            outputs: [n, columns]: the probe's.
        """
        examples = [self.sample[example] for example in self.groups.examples_of(rows)]
        return self.task.measure(examples, gold, outputs, self.row_classes)

    def column_names(self) -> dict[int, str]:
        """The class behind each of an estimator's target columns. Empty for regression."""
        if self.targets.ndim == 1:
            return {number: name for name, number in self.row_classes.items()}
        names = sorted({name for labels in self.row_classes for name in labels})
        varying = [name for name, column in zip(names, self.targets.T, strict=True) if not column.all()]
        return dict(enumerate(varying, start=1 if len(names) == 1 else 0))  # One column is read as two classes.

    def row_copies(self) -> np.ndarray:
        """A number for each feature row, shared by the same row in every copy of a text.

        The rows of a group's different texts do not line up, so they all share one.
        """
        keys: dict[int, set[int]] = {}
        for example, (key, _, _) in zip(self.sample, self._keys, strict=True):
            keys.setdefault(example.group, set()).add(key)
        starts: dict[Any, int] = {}
        numbers: list[int] = []
        for example, (key, _, rows) in zip(self.sample, self._keys, strict=True):
            is_near = len(keys[example.group]) > 1
            start = starts.setdefault(example.group if is_near else (key, rows), len(numbers))
            numbers += [start] * rows if is_near else range(start, start + rows)
        return np.array(numbers)

    @property
    def near_copies(self) -> list[int]:
        """The group of each feature row, if a group has different texts. Scores then depend on more than its texts."""
        has_some = len({key.text for key in self._keys}) != self.groups.count(1.0)
        return self.groups.of_rows(np.arange(len(self.targets))).tolist() if has_some else []

    @cached_property
    def tensor_targets(self) -> Targets:
        return read_targets(self.targets)

    @cached_property
    def splits(self) -> dict[str, list[Example]]:
        """Every usable example, for training."""
        return self.parts({})

    @cached_property
    def splitter(self) -> Splitter:
        """How a model that is trained on this is to split new texts."""
        return self._known_splitter or splitter_like([example.text.words for example in self.splits["train"]])

    @property
    def sizes(self) -> dict[str, int]:
        """The usable examples of each split."""
        return {name: len(targets) for name, targets in self._split_targets.items()}

    def parts(self, most: Mapping[str, int]) -> dict[str, list[Example]]:
        """A seeded part of each split that is larger than its `most`. Only those texts are split into words."""
        splits = {}
        for name, targets in self._split_targets.items():
            rows = list(targets)
            if name == "train" and len(rows) > most.get(name, len(rows)):
                rows = self._part_of_train(most[name])
            elif len(rows) > most.get(name, len(rows)):
                rows = sorted(random.Random(self.seed).sample(rows, most[name]))
            chosen = {row: targets[row] for row in rows}
            splits[name] = examples_of(self._source, name, chosen, self._groups[name])
        return splits

    def _part_of_train(self, size: int) -> list[int]:
        """The rows. Those of the sample come first, since it holds the rare classes."""
        sampled = self._sampled_rows
        if size >= len(sampled):
            others = sorted(self._train.keys() - set(sampled))
            return sorted([*sampled, *random.Random(self.seed).sample(others, size - len(sampled))])
        if not size:
            return []
        classes = [self.task.classes(self._train[row]) for row in sampled]
        return [sampled[place] for place in sampling.draw(classes, max(size, len(self.report.labels)), self.seed)]

    @cached_property
    def classes(self) -> list[str]:
        """The class names of all splits: Flair's tagger crashes on a dev tag that its dictionary lacks."""
        targets = (target for split in self._split_targets.values() for target in split.values())
        return sorted({name for target in targets for name in self.task.classes(target)})

    @cached_property
    def _split_targets(self) -> dict[str, dict[int, Any]]:
        """By split and row."""
        splits = {"train": self._train}
        for name in ("dev", "test"):
            targets = usable(self._source, self.task, name)[0] if name in self._source.sizes else {}
            if len(targets) >= (2 if self.task.regression else 1):
                splits[name] = targets
        return splits

    def _take(self, rows: list[int], sample: list[Example]) -> None:
        self._sampled_rows = rows
        text_stats = self._source.text_stats("train")
        keys = [
            _Key(text_stats[row].key, self._copies[row], len(self.task.row_targets(example)))
            for row, example in zip(rows, sample, strict=True)
        ]
        self._set_sample(sample, keys)

    def _set_sample(self, sample: list[Example], keys: list[_Key]) -> None:
        values = [value for example in sample for value in self.task.row_targets(example)]
        if len(set(values)) < 2:
            sampled = len(sample) < len(self._train)
            raise RankerValueError(
                f"Every {self.label_type!r} label in {'the sample' if sampled else 'train'} is {values[0]!r}, so "
                "there is nothing to learn. Check that these are the right labels"
                + (f", or raise {option('max_examples')} or {option('dataset_downsample')}." if sampled else ".")
            )
        self.sample = sample
        self._keys = keys
        self.targets = self.task.encode(values)
        vars(self).pop("tensor_targets", None)
        self.row_classes = {} if self.task.regression else numbered(values)
        self.groups = Groups(sample, [key.rows for key in keys], self.seed)
        self.report = replace(self.report, used=len(sample))


class TaskSet(tuple[TaskData, ...]):
    """One or several tasks that one encoder is to serve."""

    @property
    def seed(self) -> int:
        return self[0].seed

    @property
    def needs_words(self) -> bool:
        return any(data.task.level in (LabelLevel.WORDS, LabelLevel.RELATIONS) for data in self)

    @property
    def needs_texts(self) -> bool:
        return any(data.task.level in (LabelLevel.TEXT, LabelLevel.PAIR) for data in self)

    @property
    def has_pairs(self) -> bool:
        return any(data.task.level is LabelLevel.PAIR for data in self)

    def queries(self) -> list[Query]:
        """What to embed, task after task."""
        return [data.task.query(example) for data in self for example in data.sample]

    @property
    def report(self) -> DataReport:
        return merge_reports([data.report for data in self])

    def report_on(self, fraction: float) -> DataReport:
        """For a first part of each sample."""
        return merge_reports([replace(data.report, used=len(data.groups.examples(0, fraction))) for data in self])

    def examples(self, fraction: float) -> int:
        return self.report_on(fraction).used

    def without_source(self) -> "TaskSet":
        return TaskSet([data.without_source() for data in self])
