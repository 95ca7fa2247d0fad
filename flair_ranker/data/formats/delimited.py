"""CSV, TSV and their relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.source import MAX_CHARACTERS
from flair_ranker.data.tables.grid import Row, to_table
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.errors import RankerValueError, option

OPTIONS = ("encoding", "separator", "header")
_SEPARATORS = "\t;,|"
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 500, 20_000


class OneColumnError(RankerValueError):
    """The lines have no cells."""


class Dialect(NamedTuple):
    separator: str
    quoting: int

    def __str__(self) -> str:
        return f"separator {self.separator!r}" + ", quotes as plain text" * (self.quoting == csv.QUOTE_NONE)


def read(file: File, options: ReadOptions) -> Table:
    rows, dialect = split_rows(file.text, options.separator)
    table = to_table(rows, options)
    if table.offset_columns:  # Offsets count the spaces, accents and line ends that the first reading changed.
        stored = re.sub(r"\r(?!\n)", " " if file.stored.count("\n") > 1 else "\n", file.stored)
        with field_limit(), suppress(RankerValueError):
            table = to_table(list(_rows(stored, *dialect, keeps_spaces=True)), options)
    table.detected.insert(0, str(dialect))
    return table


def split_rows(text: str, separator: str | None) -> tuple[list[Row], Dialect]:
    with field_limit():
        separator = separator or _detect_separator(text)
        quoted: list[Row] | RankerValueError
        try:
            quoted = list(_rows(text, separator, csv.QUOTE_MINIMAL))
        except RankerValueError as error:
            quoted = error
        if '"' in text and (isinstance(quoted, RankerValueError) or separator == "\t" or _has_line_breaks(quoted)):
            plain = list(_rows(text, separator, csv.QUOTE_NONE))
            if _quotes_are_text(plain, quoted, separator):
                return plain, Dialect(separator, csv.QUOTE_NONE)
    if isinstance(quoted, RankerValueError):
        raise quoted
    return quoted, Dialect(separator, csv.QUOTE_MINIMAL)


def _rows(text: str, separator: str, quoting: int, *, strict: bool = True, keeps_spaces: bool = False) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=quoting,  # type: ignore[arg-type]
        strict=strict,
        skipinitialspace=separator != " " and not keeps_spaces,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise RankerValueError(
                f"Line {line} has a cell of over {MAX_CHARACTERS:,} characters. Close its quote, or shorten it."
            ) from error
        raise RankerValueError(
            f'The quotes in the row at line {line} do not pair up. Write a quote within a quoted cell as "".'
        ) from error


def _has_line_breaks(rows: list[Row]) -> bool:
    return any("\n" in cell for _, cells in rows for cell in cells)


def _regularity(rows: list[Row]) -> tuple[float, int]:
    """The share of rows that have the usual number of cells, and that number."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return count / max(len(rows), 1), width


def _detect_separator(text: str) -> str:
    """CleverCSV chooses among the separators that split most rows alike.

    It prefers more columns, so a tab or semicolon that does no worse wins: commas also stand in texts and decimals.
    """
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    shares = {separator: _share_split(text[: 4 * MAX_CHARACTERS], separator) for separator in _SEPARATORS}
    if (best := max(shares.values())) < 0.5:
        raise OneColumnError(
            "No tab, semicolon, bar or comma splits the lines into the same columns. Each row needs a text and a "
            f"label, and a text at most {MAX_CHARACTERS:,} characters. Pass {option('separator')} or "
            f"{option('format')}."
        )
    dialects = [
        SimpleDialect(own, quote, "") for own in _SEPARATORS if shares[own] >= 0.9 * best for quote in ('"', "")
    ]
    sample = text[:_SAMPLED_CHARACTERS].replace("\0", " ")  # CleverCSV refuses a NUL.
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    chosen = max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter
    return next(separator for separator in _SEPARATORS if shares[separator] >= shares[str(chosen)])


def _share_split(head: str, separator: str) -> float:
    shares = []
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        rows: list[Row] = []
        with suppress(RankerValueError):  # Reading the whole file will name the line.
            rows.extend(islice(_rows(head, separator, quoting, strict=False), _SAMPLED_ROWS))
        shares.append(_regularity(rows)[0])
    return max(shares)


def _quotes_are_text(plain: list[Row], quoted: list[Row] | RankerValueError, separator: str) -> bool:
    share, width = _regularity(plain)
    if isinstance(quoted, RankerValueError):
        return separator == "\t" or (share > 0.9 and all(len(cells) <= width for _, cells in plain))
    quoted_share, quoted_width = _regularity(quoted)
    # Counted in rows: a title is irregular in both readings, and the pieces of a quoted line break in only one.
    if width != quoted_width or round((1 - share) * len(plain)) > round((1 - quoted_share) * len(quoted)):
        return False
    if separator != "\t":
        # Only if the rows that quoting would swallow carry the labels of the others.
        def values(rows: list[Row], column: int) -> set[str]:
            return {cells[column] for _, cells in rows if len(cells) == width}

        return len(plain) > len(quoted) and any(values(plain, n) <= values(quoted, n) for n in range(width))
    # Either quoting swallows whole rows, or the file has quotes that a CSV writer would have escaped.
    return len(plain) > len(quoted) or any('"' in cell and cell[0] != '"' for _, cells in plain for cell in cells)


@contextmanager
def field_limit() -> Iterator[None]:
    before = csv.field_size_limit(MAX_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _read_tsv(file: File, options: ReadOptions) -> Table:
    return read(file, replace(options, separator=options.separator or "\t"))


FORMATS = [
    Format("csv", Evidence.NONE, lambda file: True, read, OPTIONS),
    Format("tsv", Evidence.NONE, lambda file: False, _read_tsv, OPTIONS),  # "csv" finds the tabs.
]
