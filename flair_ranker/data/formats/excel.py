"""Excel workbooks."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.splits import split_of
from flair_ranker.data.tables.grid import Line, ReadLines, to_rows
from flair_ranker.data.tables.table import ReadOptions, Rows, as_cell
from flair_ranker.errors import RankerValueError, counted, listing

_ERRORS = {"#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A", "#SPILL!", "#CALC!"}


@dataclass
class _Sheet:
    title: str
    read: ReadLines
    rows: int = 0  # Those that are not empty.
    width: int = 0
    errors: int = 0
    first_error: str = ""

    def has_columns(self, names: tuple[str, ...]) -> bool:
        return any(set(names) & set(line.cells) for line in islice(self.read(), 10))


def _read(file: File, options: ReadOptions) -> Rows | dict[str, Rows]:
    """Sheets named like splits, or else the longest, of those that have the columns that were asked for."""
    sheets = [_surveyed(sheet, options) for sheet in _shown_sheets(file)]
    splits = {split: sheet for sheet in sheets if (split := split_of(sheet.title))}
    if len(splits) == len(sheets) > 1:
        return {split: _rows(sheet, options) for split, sheet in splits.items()}
    fitting = [sheet for sheet in sheets if sheet.has_columns(options.names)]
    longest = max(fitting or sheets, key=lambda sheet: sheet.rows)
    rows = _rows(longest, options)
    others = [sheet.title for sheet in sheets if sheet.rows and sheet is not longest]
    if others:
        kind = "sheet" if fitting else "longest sheet"
        rows.warnings.append(f"Only the {kind}, {longest.title!r}, is read, and not {listing(others)}.")
    return rows


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A damaged archive fails in many ways.
        raise RankerValueError(f"This is not a readable Excel workbook ({error}). Save it as .xlsx or CSV.") from error


def _shown_sheets(file: File) -> list[Any]:
    from openpyxl.reader.excel import ExcelReader  # Takes a quarter of a second.

    class Reader(ExcelReader):
        def read_strings(self) -> None:
            self.shared_strings = _shared_strings(self)

    data = file.data()
    with _readable(), warnings.catch_warnings(action="ignore"):  # About styles and extensions.
        reader = Reader(io.BytesIO(data), read_only=True, data_only=True)
        reader.read()
    sheets = reader.wb.worksheets
    for sheet in sheets:
        sheet.reset_dimensions()  # Some writers state too few rows.
    return [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets


def _shared_strings(reader: Any) -> list[str]:
    """Still escaped. openpyxl undoes only the escape of an underscore, after which the text _x0041_ would become A."""
    from openpyxl.cell.text import Text
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
    from openpyxl.xml.functions import iterparse

    strings: list[str] = []
    part = reader.package.find(SHARED_STRINGS)
    if part is None:
        return strings
    with reader.archive.open(part.PartName[1:]) as stream:
        for _, node in iterparse(stream):
            if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                strings.append(Text.from_tree(node).content)
                node.clear()
    return strings


def _lines(sheet: Any) -> Iterator[Line]:
    from openpyxl.utils.escape import unescape  # Excel stores a carriage return as _x000D_.

    with _readable():
        for number, row in enumerate(sheet.values, start=1):
            typed = [unescape(value) if isinstance(value, str) else value for value in row]
            yield Line(number, [value if isinstance(value, str) else as_cell(value) or "" for value in typed], typed)


def _surveyed(worksheet: Any, options: ReadOptions) -> _Sheet:
    sheet = _Sheet(worksheet.title, partial(_lines, worksheet))
    if options.is_labelled:  # Its rows will be held anyway, and parsing them again is slow.
        sheet.read = list(sheet.read()).__iter__
    for line in sheet.read():
        sheet.rows += bool(line.filled)
        sheet.width = max(sheet.width, len(line.cells))
        for error in filter(_ERRORS.__contains__, line.cells):
            sheet.errors += 1
            sheet.first_error = sheet.first_error or f"{error} in row {line.number}"
    return sheet


def _rows(sheet: _Sheet, options: ReadOptions) -> Rows:
    def without_errors() -> Iterator[Line]:
        for line in sheet.read():
            cells = ["" if cell in _ERRORS else cell for cell in line.cells]
            typed = [None if value in _ERRORS else value for value in line.typed or ()]
            yield Line(line.number, cells + [""] * (sheet.width - len(cells)), typed)

    rows = to_rows(without_errors, max(sheet.width, 1), options, unit="row")
    rows.detected.insert(0, f"sheet {sheet.title!r}")
    if sheet.errors:
        rows.warnings.append(
            f"Read as empty: {counted(sheet.errors, 'cell')} with an error, such as {sheet.first_error}."
        )
    return rows


def _recognises(file: File) -> bool:
    return file.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


FORMATS = [Format("excel", Evidence.SIGNATURE, _recognises, _read, options=("header",))]
