"""Reads a `datasets` Dataset or DatasetDict."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import datasets

from flair_ranker.data.columns import Content, find_columns
from flair_ranker.data.features import class_names, content_of, is_list
from flair_ranker.data.neighbours import Passage, Place
from flair_ranker.data.source import (
    Excerpt,
    LabelLevel,
    Origin,
    RawLabel,
    Skip,
    Text,
    TextStats,
    capitalised,
    label_value,
    row_of,
    stats_of,
)
from flair_ranker.data.splits import choose_splits
from flair_ranker.data.splitters import FLAIR_SPLITTER
from flair_ranker.errors import RankerValueError, listing
from flair_ranker.standalone.words import Splitter, as_given, is_blank


class DatasetSource:
    def __init__(
        self,
        dataset: datasets.Dataset | datasets.DatasetDict,
        label_type: str | None,
        *,
        text_column: str | int | None,
        text_pair_column: str | int | None,
        label_column: str | int | None,
    ) -> None:
        given = dict(dataset) if isinstance(dataset, datasets.DatasetDict) else {"train": dataset}
        self.split_names, self.notes = choose_splits({name: len(split) for name, split in given.items()})
        self._splits = {role: given[name].with_format(None) for role, name in self.split_names.items()}
        self.sizes = {name: len(split) for name, split in self._splits.items()}
        features = self._splits["train"].features
        if label_column is None and label_type in features:
            label_column = label_type
        contents = {name: content_of(feature) for name, feature in features.items()}
        columns = find_columns(contents, label_type, text=text_column, text_pair=text_pair_column, label=label_column)
        self._text_columns = [columns.text] if columns.text_pair is None else [columns.text, columns.text_pair]
        self._label_column = columns.label
        used = {role: [name] for role, name in vars(columns).items() if name is not None}
        self.origin = Origin(used, is_named=True)
        self._has_strings = not is_list(features[columns.text])
        self.was_split_at_spaces = False  # The file has strings, with a tag for each of their words.
        self.document_starts: dict[str, set[int]] = {}  # The rows, for each split that is running text.
        self.row_names: dict[str, Callable[[int], str]] = {}  # For each split that came from files.
        self.group_cells: dict[str, list[str | None]] = {}  # By the given name of each split.
        self.states_absence = False  # Only an empty list says that no label applies, and an empty cell does not.
        self._places: dict[str, list[Place | None]] = {}
        self.detected = [f"Text from {listing(self._text_columns)}, labels from {columns.label!r}"]
        self._scanned: dict[str, tuple[list[RawLabel | Skip], list[TextStats]]] = {}

        self.label_type = label_type or columns.label
        self.declares_classes = contents[columns.label] is Content.CLASSES
        self.level = LabelLevel.TEXT if columns.text_pair is None else LabelLevel.PAIR
        if self.level is LabelLevel.TEXT and is_list(features[columns.label]) and is_list(features[columns.text]):
            self.level = LabelLevel.WORDS
        self._has_indicators = self.level is not LabelLevel.WORDS and _are_indicators(
            self._splits["train"], columns.label
        )
        if self._has_indicators:
            self.notes.append("Each label is a list of 0 and 1, and is read as the positions that hold a 1.")

    def labels(self, split: str) -> Sequence[RawLabel | Skip]:
        if split not in self._scanned:
            self._scanned[split] = self._scan(split)
        return self._scanned[split][0]

    def text_stats(self, split: str) -> Sequence[TextStats]:
        self.labels(split)
        return self._scanned[split][1]

    def _scan(self, split: str) -> tuple[list[RawLabel | Skip], list[TextStats]]:
        table = self._splits[split]
        missing = [name for name in self._text_columns if name not in table.features]
        if missing:
            raise RankerValueError(f"The {split} split lacks the column {missing[0]!r}. Add it, or remove the split.")
        if self._label_column not in table.features:
            return [Skip.MISSING_LABEL] * len(table), [stats_of("")] * len(table)
        # A split that was built apart from train may hold the class numbers without their names.
        names = class_names(table.features[self._label_column])
        names = names or class_names(self._splits["train"].features[self._label_column])
        columns = [self._label_column, *self._text_columns]
        labels: list[RawLabel | Skip] = []
        text_stats = []
        for batch in table.select_columns(columns).iter(batch_size=10_000):
            for label, *texts in zip(*(batch[name] for name in columns), strict=True):
                labels.append(self._read(label, texts, names, partial(self.where, split, len(labels))))
                text_stats.append(
                    stats_of(*(t if isinstance(t, str) else " ".join(filter(None, t or ())) for t in texts))
                )
        return labels, text_stats

    def texts(self, split: str, rows: Sequence[int]) -> list[Text]:
        table = self._splits[split].select_columns(self._text_columns)[list(rows)]
        cells = zip(*(table[name] for name in self._text_columns), strict=True)
        texts = list(map(_text, cells))
        if self.was_split_at_spaces:
            return [Text(text.words, strings=(" ".join(text.words),)) for text in texts]
        return texts

    def groups(self, split: str) -> Sequence[str | None] | None:
        return self.group_cells.get(self.split_names[split])

    def excerpts(self, split: str, rows: Sequence[int]) -> list[Excerpt | None]:
        return [None] * len(rows)

    def splitter(self) -> Splitter | None:
        return FLAIR_SPLITTER if self._has_strings else None

    def places(self, split: str, rows: Sequence[int]) -> list[Place | None]:
        """Rows are neighbours only in a file of running text, or in a table with -DOCSTART- rows."""
        if split not in self._places:
            labels = self.labels(split)
            starts = self.document_starts.get(split)
            passage = Passage()
            self._places[split] = [None] * len(labels)
            is_running_text = starts is not None or Skip.DOCUMENT_MARKER in labels
            for row, text in enumerate(self.texts(split, range(len(labels))) if is_running_text else ()):
                if row in (starts or ()):
                    passage.start_document()
                self._places[split][row] = passage.add(text.words, is_boundary=labels[row] is Skip.DOCUMENT_MARKER)
        return [self._places[split][row] for row in rows]

    def where(self, split: str, row: int) -> str:
        return self.row_names[split](row) if split in self.row_names else row_of(split, row)

    def _read(self, label: Any, texts: list[Any], names: list[str] | None, where: Callable[[], str]) -> RawLabel | Skip:
        if any(all(map(is_blank, text if isinstance(text, list) else [text])) for text in texts):
            return Skip.EMPTY_TEXT
        if self.states_absence and label is None:
            return Skip.NOT_ANNOTATED
        if self._has_indicators and label:
            return frozenset(str(position) for position, item in enumerate(label) if label_value(item) in ("1", "True"))
        if self.level is not LabelLevel.WORDS and isinstance(label, list):
            return frozenset(value for item in label if not isinstance(value := _value(item, names, where), Skip))
        if self.level is not LabelLevel.WORDS:
            return _value(label, names, where)
        if texts[0] == ["-DOCSTART-"]:
            return Skip.DOCUMENT_MARKER
        if not label:
            return Skip.MISSING_LABEL
        if len(label) != len(texts[0]):
            raise RankerValueError(
                f"{capitalised(where())} has {len(texts[0])} words and {len(label)} tags in {self._label_column!r}. "
                "Tagging needs one tag for each word."
            )
        tags = tuple(_value(tag, names, where) for tag in label)
        return Skip.MISSING_LABEL if any(isinstance(tag, Skip) for tag in tags) else tags


def _are_indicators(table: datasets.Dataset, column: str) -> bool:
    if not is_list(table.features[column]):
        return False
    rows = [row for row in table.select_columns(column)[:2000][column] if row is not None]
    lengths = set(map(len, rows))
    values = {label_value(item) for row in rows for item in row}
    return len(lengths) == 1 and min(lengths) > 1 and values <= {"0", "1", "True", "False"}


def _value(label: Any, names: list[str] | None, where: Callable[[], str]) -> str | Skip:
    if names is None or not isinstance(label, int):
        return label_value(label)
    if label >= len(names):
        raise RankerValueError(
            f"{capitalised(where())} has class number {label}, but its ClassLabel names only {len(names)} classes."
        )
    return Skip.MISSING_LABEL if label < 0 else names[label]


def _text(cells: tuple[Any, ...]) -> Text:
    if all(isinstance(cell, str) for cell in cells):
        return Text.of(*cells)
    words, *second = (Text.of(c, most=None).words if isinstance(c, str) else as_given(c or ()).words for c in cells)
    return Text(words, next(iter(second), None))
