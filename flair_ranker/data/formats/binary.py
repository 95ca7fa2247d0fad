"""Parquet and Excel."""

import io
import warnings
from pathlib import Path

import datasets
import openpyxl
import pyarrow
import pyarrow.parquet

from flair_ranker.data.dataset_source import class_names
from flair_ranker.data.formats.grid import to_table
from flair_ranker.data.formats.lines import as_cell
from flair_ranker.data.formats.table import ReadOptions, Table
from flair_ranker.errors import RankerValueError, listing


def read_parquet(data: bytes) -> Table:
    try:
        table = pyarrow.parquet.read_table(pyarrow.BufferReader(data))
    except (pyarrow.ArrowException, OSError) as error:
        raise RankerValueError(f"This is not a readable Parquet file ({error}). Save it again.") from error
    columns = {}
    try:
        features = datasets.Features.from_arrow_schema(table.schema)
    except ValueError:  # A column of a type that `datasets` lacks, so the file is not one that it saved.
        features = {}
    for name in table.column_names:
        cells = table[name].to_pylist()
        if names := dict(enumerate(class_names(features.get(name)) or ())):  # -1 is unlabelled.
            cells = [list(map(names.get, cell)) if isinstance(cell, list) else names.get(cell) for cell in cells]
        columns[name] = list(map(as_cell, cells))
    return Table(columns, named=True)


def read_excel(data: bytes, options: ReadOptions) -> Table:
    """The sheet that the options name, or else the longest."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which do not matter here.
            sheets = {}
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # Some writers state too few rows.
                rows = [[as_cell(value) or "" for value in row] for row in sheet.iter_rows(values_only=True)]
                width = max(map(len, rows), default=0)
                sheets[sheet.title] = [
                    (n, row + [""] * (width - len(row))) for n, row in enumerate(rows, 1) if any(row)
                ]
    except Exception as error:  # A damaged archive fails in many ways.
        raise RankerValueError(
            f"This is not a readable Excel workbook ({error}). Save it as .xlsx or CSV, or unzip it."
        ) from error
    longest = options.sheet or max(sheets, key=lambda title: len(sheets[title]))
    table = to_table(sheets[longest], options)
    table.detected.insert(0, f"sheet {longest!r}")
    if others := [title for title, rows in sheets.items() if rows and title != longest and not options.sheet]:
        table.warnings.append(f"Only the longest sheet, {longest!r}, is read, and not {listing(others)}.")
    return table


def sheet_names(path: Path) -> list[str]:
    """Empty for what is not a readable workbook. Reading it will say why."""
    try:
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            return list(openpyxl.load_workbook(file, read_only=True).sheetnames)
    except Exception:
        return []
