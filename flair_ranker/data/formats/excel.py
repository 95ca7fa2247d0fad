"""Excel workbooks."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.splits import split_of
from flair_ranker.data.tables.grid import Row, to_table
from flair_ranker.data.tables.table import ReadOptions, Table, as_cell
from flair_ranker.errors import RankerValueError, counted, listing

_ERRORS = {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A", "#SPILL!", "#CALC!"}


@contextmanager
def shown_sheets(file: File) -> Iterator[list[Any]]:
    import openpyxl  # Takes a quarter of a second.

    data = file.data()
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which do not matter here.
            sheets = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers state too few rows.
            yield [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
    except Exception as error:  # A damaged archive fails in many ways.
        raise RankerValueError(f"This is not a readable Excel workbook ({error}). Save it as .xlsx or CSV.") from error


def cells_of(row: tuple[Any, ...]) -> list[Any]:
    """Excel stores a carriage return as _x000D_."""
    from openpyxl.utils.escape import unescape

    return [unescape(value) if isinstance(value, str) else value for value in row]


def _read(file: File, options: ReadOptions) -> Table | dict[str, Table]:
    """Sheets named like splits, or else the longest."""
    with shown_sheets(file) as shown:
        sheets = {sheet.title: _rows(sheet) for sheet in shown}
    splits = {split: title for title in sheets if (split := split_of(title))}
    if len(splits) == len(sheets) > 1:
        return {split: _table(title, sheets[title], options) for split, title in splits.items()}
    longest = max(sheets, key=lambda title: len(sheets[title]))
    table = _table(longest, sheets[longest], options)
    if others := [title for title, rows in sheets.items() if rows and title != longest]:
        table.warnings.append(f"Only the longest sheet, {longest!r}, is read, and not {listing(others)}.")
    return table


def _rows(sheet: Any) -> list[Row]:
    rows = [[own if isinstance(own, str) else as_cell(own) or "" for own in cells_of(row)] for row in sheet.values]
    width = max(map(len, rows), default=0)
    return [(n, row + [""] * (width - len(row))) for n, row in enumerate(rows, 1) if any(map(str.strip, row))]


def _table(title: str, rows: list[Row], options: ReadOptions) -> Table:
    errors = [(number, cell) for number, cells in rows for cell in cells if cell in _ERRORS]
    rows = [(number, ["" if cell in _ERRORS else cell for cell in cells]) for number, cells in rows]
    table = to_table(rows, options, unit="row")
    table.detected.insert(0, f"sheet {title!r}")
    if errors:
        table.warnings.append(
            f"Read as empty: {counted(len(errors), 'cell')} with an error, such as {errors[0][1]} in row "
            f"{errors[0][0]}."
        )
    return table


def _recognises(file: File) -> bool:
    return file.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


FORMATS = [Format("excel", Evidence.SIGNATURE, _recognises, _read, options=("header",))]
