"""What every format gives, and the options that it takes."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from flair_ranker.data.source import Skip, label_value
from flair_ranker.data.span_cells import holds_spans

Column = str | int


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Overrides for what is otherwise detected."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    names: tuple[str, ...] = ()  # Columns that the user asked for by name, which a header must therefore hold.


class Places(NamedTuple):
    """Where the user finds each row."""

    unit: str  # Such as "line".
    numbers: Sequence[Any]


@dataclass
class Table:
    stored: dict[str, list[Any]]  # The cells as the file has them.
    named: bool = True  # Otherwise the columns are called "0", "1" and so on.
    # The columns that the format implies. With both `spans` and `label`, the task decides.
    text: str | None = None
    label: str | None = None
    spans: str | None = None
    states_absence: bool = False  # An empty list of labels says that none applies, and None that nobody looked.
    is_utf16: bool = False  # What the tool's offsets count in.
    document_starts: set[int] | None = None  # The rows, if the rows are running text.
    places: Places | None = None
    detected: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @staticmethod
    def of(records: Sequence[Mapping[str, Any]], **fields: Any) -> "Table":
        names = dict.fromkeys(name for record in records for name in record)
        return Table({name: [record.get(name) for record in records] for name in names}, **fields)

    def __len__(self) -> int:
        return len(next(iter(self.stored.values()), ()))

    @cached_property
    def columns(self) -> dict[str, list[Any]]:
        """Cells are strings, lists of strings, or None."""
        offsets = self.offset_columns
        return {
            name: [None] * len(cells) if name in offsets else list(map(as_cell, cells))
            for name, cells in self.stored.items()
        }

    @cached_property
    def offset_columns(self) -> list[str]:
        return [name for name, cells in self.stored.items() if holds_spans(cells)]

    def records(self) -> list[dict[str, Any]]:
        return [dict(zip(self.stored, cells, strict=True)) for cells in zip(*self.stored.values(), strict=True)]

    def take(self, rows: Sequence[int]) -> "Table":
        starts, places = self.document_starts, self.places or Places("record", range(1, len(self) + 1))
        return replace(
            self,
            stored={name: [cells[row] for row in rows] for name, cells in self.stored.items()},
            document_starts=starts and {new for new, row in enumerate(rows) if row in starts},
            places=Places(places.unit, [places.numbers[row] for row in rows]),
            detected=[*self.detected],
            warnings=[*self.warnings],
        )


def as_cell(value: Any) -> Any:
    """A typed value as a string, a list of them or None. What is nested deeper is no text or label."""
    if isinstance(value, str):
        return (value if value.isascii() else unicodedata.normalize("NFC", value)).strip() or None
    if isinstance(value, list):
        return None if any(isinstance(item, list | dict | tuple) for item in value) else list(map(as_cell, value))
    cell = Skip.MISSING_LABEL if isinstance(value, dict | bytes | tuple) else label_value(value)
    return None if isinstance(cell, Skip) else cell


def spread_out(cells: list[Any], most: int = 2000) -> list[Any]:
    """A sample from all over a column, because files are often sorted by class."""
    return cells[:: max(len(cells) // most, 1)]
