"""CSV, TSV and their relatives."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.source import MAX_CHARACTERS
from flair_ranker.data.tables.grid import Line, to_rows
from flair_ranker.data.tables.table import ReadOptions, Rows
from flair_ranker.errors import RankerValueError, option

OPTIONS = ("encoding", "separator", "header")
_SEPARATORS = "\t;,|"
_SAMPLED_ROWS = 500
_SAMPLED_CHARACTERS = 20_000
_MOST_LABELS = 1000
_LONE_RETURN = re.compile(r"\r(?![\r\n]|\Z)")


class OneColumnError(RankerValueError):
    """The lines have no cells."""


class Dialect(NamedTuple):
    separator: str
    quoting: int

    def __str__(self) -> str:
        return f"separator {self.separator!r}" + ", quotes as plain text" * (self.quoting == csv.QUOTE_NONE)


@dataclass
class _Survey:
    """What one way of reading makes of the rows that are not empty."""

    widths: Counter[int] = field(default_factory=Counter)
    has_line_breaks: bool = False
    has_inner_quotes: bool = False
    error: RankerValueError | None = None

    @staticmethod
    def of(lines: Iterable[Line]) -> "_Survey":
        survey = _Survey()
        try:
            for line in lines:
                if line.filled:
                    survey.widths[len(line.cells)] += 1
                    survey.has_line_breaks |= any("\n" in cell or "\r" in cell for cell in line.cells)
                    survey.has_inner_quotes |= any('"' in cell and cell[0] != '"' for cell in line.cells)
        except RankerValueError as error:
            survey.error = error
        return survey

    @property
    def width(self) -> int:
        """The usual number of cells. Rows of one cell may be titles."""
        return max(self.widths, key=lambda width: (width > 1, self.widths[width]), default=1)

    @property
    def irregular(self) -> int:
        return self.widths.total() - (self.widths[self.width] if self.width > 1 else 0)

    @property
    def regular_share(self) -> float:
        return 1 - self.irregular / self.widths.total() if self.widths else 0.0


def read(file: File, options: ReadOptions) -> Rows:
    dialect, width = _dialect_of(file, options.separator or detect_separator(file.sample))
    rows = to_rows(partial(lines_of, file, dialect), width, options)
    rows.separator = dialect.separator
    rows.detected.insert(0, str(dialect))
    return rows


def lines_of(file: File, dialect: Dialect, *, keeps_spaces: bool = True) -> Iterator[Line]:
    # Within a line, a carriage return becomes a space, so that no character offset moves.
    stored = (_LONE_RETURN.sub(" ", line) for line in file.stored_lines())
    return parsed(stored, dialect, keeps_spaces=keeps_spaces)


def parsed(text: Iterable[str], dialect: Dialect, *, strict: bool = True, keeps_spaces: bool = False) -> Iterator[Line]:
    """Spaces may stand before a cell's opening quote. With `keeps_spaces`, the other cells keep theirs."""
    of_this_row: list[str] = []

    def noted() -> Iterator[str]:
        for line in text:
            of_this_row.append(line)
            yield line

    settings: dict[str, Any] = {"delimiter": dialect.separator, "quoting": dialect.quoting}
    reader = csv.reader(noted(), strict=strict, skipinitialspace=dialect.separator != " ", **settings)
    number = 1
    while (cells := _next_cells(reader, number)) is not None:
        if keeps_spaces:
            with_spaces = _next_cells(csv.reader(of_this_row, **settings), number) or []
            if [cell.lstrip(" ") for cell in with_spaces] == [cell.lstrip(" ") for cell in cells]:
                cells = with_spaces
        yield Line(number, cells)
        of_this_row.clear()
        number = reader.line_num + 1


def _next_cells(reader: Iterator[list[str]], line: int) -> list[str] | None:
    limit = csv.field_size_limit(MAX_CHARACTERS)  # It holds for the whole process.
    try:
        return next(reader, None)
    except csv.Error as error:
        if "field limit" in str(error):
            raise RankerValueError(
                f"Line {line} has a cell of over {MAX_CHARACTERS:,} characters. Close its quote, or shorten it."
            ) from error
        raise RankerValueError(
            f'The quotes in the row at line {line} do not pair up. Write a quote within a quoted cell as "".'
        ) from error
    finally:
        csv.field_size_limit(limit)


def _dialect_of(file: File, separator: str) -> tuple[Dialect, int]:
    """With the usual number of cells. The whole file decides, since its first stray quote may come late."""
    with_quotes = Dialect(separator, csv.QUOTE_MINIMAL)
    without_quotes = Dialect(separator, csv.QUOTE_NONE)
    quoted = _Survey.of(lines_of(file, with_quotes, keeps_spaces=False))
    if quoted.error or separator == "\t" or quoted.has_line_breaks:
        plain = _Survey.of(lines_of(file, without_quotes, keeps_spaces=False))
        if not plain.error and _quotes_are_text(plain, quoted, file, separator):
            return without_quotes, plain.width
    if quoted.error:
        raise quoted.error
    return with_quotes, quoted.width


def detect_separator(text: str) -> str:
    """CleverCSV chooses among the separators that split most rows alike.

    It prefers more columns, so a tab or semicolon that does no worse wins: commas also stand in texts and decimals.
    """
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    shares = {separator: _share_split(text, separator) for separator in _SEPARATORS}
    best = max(shares.values())
    if best < 0.5:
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


def sample_of(text: str, dialect: Dialect) -> list[Line]:
    """The first rows that are not empty."""
    sample: list[Line] = []
    with suppress(RankerValueError):  # Reading the whole file will name the line.
        lines = parsed(io.StringIO(text, newline=""), dialect, strict=False)
        sample.extend(islice((line for line in lines if line.filled), _SAMPLED_ROWS))
    return sample


def _share_split(text: str, separator: str) -> float:
    dialects = [Dialect(separator, quoting) for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)]
    return max(_Survey.of(sample_of(text, dialect)).regular_share for dialect in dialects)


def _quotes_are_text(plain: _Survey, quoted: _Survey, file: File, separator: str) -> bool:
    if quoted.error:
        return separator == "\t" or (plain.regular_share > 0.9 and max(plain.widths) <= plain.width)
    # Counted in rows: a title is irregular in both readings, and the pieces of a quoted line break in only one.
    if plain.width != quoted.width or plain.irregular > quoted.irregular:
        return False
    swallows_rows = plain.widths.total() > quoted.widths.total()
    if separator == "\t":
        return swallows_rows or plain.has_inner_quotes  # A CSV writer would have escaped those.
    if not swallows_rows:
        return False
    # Only if the rows that quoting would swallow carry the labels of the others.
    as_plain = _values(file, Dialect(separator, csv.QUOTE_NONE), plain.width)
    as_quoted = _values(file, Dialect(separator, csv.QUOTE_MINIMAL), plain.width)
    return any(len(ours) < _MOST_LABELS and ours <= theirs for ours, theirs in zip(as_plain, as_quoted, strict=True))


def _values(file: File, dialect: Dialect, width: int) -> list[set[str]]:
    """Those of each column, up to as many as labels have."""
    columns: list[set[str]] = [set() for _ in range(width)]
    for line in lines_of(file, dialect, keeps_spaces=False):
        for values, cell in zip(columns, line.cells, strict=False):
            if len(line.cells) == width and len(values) < _MOST_LABELS:
                values.add(cell)
    return columns


def _read_tsv(file: File, options: ReadOptions) -> Rows:
    return read(file, replace(options, separator=options.separator or "\t"))


FORMATS = [
    Format("csv", Evidence.NONE, lambda file: True, read, OPTIONS),
    Format("tsv", Evidence.NONE, lambda file: False, _read_tsv, OPTIONS),  # "csv" finds the tabs.
]
