"""Writes labelled rows in the format that a file's suffix names."""

import csv
import datetime
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, starmap
from pathlib import Path
from typing import Any, TextIO

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from flair_ranker.data.source import LabelLevel
from flair_ranker.data.streaming import Row
from flair_ranker.data.tables.labels import is_number
from flair_ranker.disk import replacing
from flair_ranker.errors import RankerError, RankerValueError, option
from flair_ranker.serving.labelling import Prediction
from flair_ranker.serving.trained import Head

Labelled = Iterable[tuple[Row, list[Prediction]]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767


@dataclass(frozen=True)
class Layout:
    names: Sequence[str]  # The user's columns.
    added: Sequence[tuple[str, str]]  # For each head, the names of its prediction and its confidence.

    @property
    def header(self) -> list[str]:
        return [*self.names, *chain.from_iterable(self.added)]

    def record(self, row: Row, predictions: Sequence[Prediction]) -> dict[str, Any]:
        values = chain.from_iterable((one.value, one.confidence) for one in predictions)
        return row.cells | dict(zip(chain.from_iterable(self.added), values, strict=True))

    def cells(self, row: Row, predictions: Sequence[Prediction]) -> list[Any]:
        """Several classes are joined by a bar. Other lists are written as JSON."""
        flat = [
            replace(p, value="|".join(p.value))
            if isinstance(p.value, list) and all(isinstance(v, str) for v in p.value) and not p.words
            else p
            for p in predictions
        ]
        record = self.record(row, flat)
        return [_as_json(own) if isinstance(own := record.get(name), list | dict) else own for name in self.header]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def write_json(file: TextIO, layout: Layout, rows: Labelled) -> None:
    for row, predictions in rows:
        file.write(_as_json(layout.record(row, predictions)) + "\n")
        file.flush()


def write_table(file: TextIO, layout: Layout, rows: Labelled, separator: str) -> None:
    def as_text(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS) and not is_number(cell)
        return f"'{cell}" if is_formula else cell

    writer = csv.writer(file, delimiter=separator)
    writer.writerows(map(as_text, cells) for cells in chain([layout.header], starmap(layout.cells, rows)))


def write_columns(file: TextIO, layout: Layout, rows: Labelled) -> None:
    """A row's own columns of words and tags are kept, and each head adds one."""
    for row, predictions in rows:
        words = predictions[0].words
        own = [cells for cells in row.cells.values() if isinstance(cells, list) and len(cells) == len(words)]
        columns = [
            *([] if list(words) in own or row.starts_document is not None else [words]),
            *own,
            *(one.tags for one in predictions),
        ]
        if row.starts_document:
            file.write("\t".join(["-DOCSTART-", *["O"] * (len(columns) - 1)]) + "\n\n")
        file.writelines(
            "\t".join(" ".join(str(cell or "_").split()) or " " for cell in line) + "\n"
            for line in zip(*columns, strict=True)
        )
        file.write("\n")


def write_excel(path: Path, layout: Layout, rows: Labelled) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("predictions")

    def cell(value: Any) -> Any:
        if (
            value is None
            or isinstance(value, int | float)
            or (isinstance(value, datetime.date) and not getattr(value, "tzinfo", None))
        ):
            return value
        if (
            len(text := ILLEGAL_CHARACTERS_RE.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value)))
            > _EXCEL_CHARACTERS
        ):
            raise RankerValueError(
                f"An Excel cell holds {_EXCEL_CHARACTERS:,} characters, and one has more. Write CSV."
            )
        written = WriteOnlyCell(sheet, text.encode(errors="replace").decode())
        written.data_type = "s"  # Even if it starts like a formula.
        return written

    try:
        for number, cells in enumerate(chain([layout.header], starmap(layout.cells, rows)), start=1):
            if number > _EXCEL_ROWS:
                raise RankerValueError(f"An Excel sheet holds {_EXCEL_ROWS:,} rows, and there are more. Write CSV.")
            sheet.append(list(map(cell, cells)))
    finally:
        book.save(path)  # After an error too, which closes its temporary files.


_TEXT_WRITERS: dict[str, Callable[[TextIO, Layout, Labelled], None]] = {
    ".csv": partial(write_table, separator=","),
    ".tsv": partial(write_table, separator="\t"),
    **dict.fromkeys((".jsonl", ".ndjson"), write_json),
    **dict.fromkeys((".conll", ".bio", ".iob", ".txt"), write_columns),
}


def check_output(target: Path, heads: Sequence[Head]) -> None:
    if (suffix := target.suffix.lower()) not in (*_TEXT_WRITERS, ".xlsx"):
        raise RankerValueError(
            f"{option('output')} must end in .csv, .tsv, .jsonl, .xlsx or .conll; got {target.name!r}."
        )
    if _TEXT_WRITERS.get(suffix) is write_columns and any(head.task.level is not LabelLevel.WORDS for head in heads):
        raise RankerValueError(
            f"Column format is for a label on each word. Give an {option('output')} such as out.csv."
        )


def write_file(target: Path, layout: Layout, rows: Labelled) -> None:
    try:
        with replacing(target) as draft:
            if target.suffix.lower() == ".xlsx":
                return write_excel(draft, layout, rows)
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                return _TEXT_WRITERS[target.suffix.lower()](file, layout, rows)
    except OSError as error:
        raise RankerError(f"Cannot write {str(target)!r}: {error.strerror}. Make room, or choose another.") from error
