"""What every file reader gives, and the options that it takes."""

from dataclasses import dataclass, field
from typing import Any

Column = str | int


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Overrides for what is otherwise detected."""

    format: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header: bool | None = None
    sheet: str | None = None
    names: tuple[str, ...] = ()  # Columns that the user asked for by name, which a header must therefore hold.


@dataclass
class Table:
    """Cells are strings, lists of strings, or None."""

    columns: dict[str, list[Any]]
    named: bool  # Otherwise the columns are called "0", "1" and so on.
    text: str | None = None  # The columns that the format implies.
    label: str | None = None
    document_starts: set[int] | None = None  # The rows, if the rows are running text.
    detected: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def spread_out(cells: list[Any], most: int = 2000) -> list[Any]:
    """A sample from all over a column, because files are often sorted by class."""
    return cells[:: max(len(cells) // most, 1)]
