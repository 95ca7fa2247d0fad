"""Reads a file row by row, with or without labels, and leaves every row and cell as it is. Its start tells its form."""

import csv
import gzip
import io
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice, zip_longest
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import openpyxl
import pyarrow.parquet

from flair_ranker.data.columns import is_bare_text_name, is_known_name
from flair_ranker.data.formats import decoding, delimited, detection, grid, lines, tagged
from flair_ranker.data.formats.table import ReadOptions, Table
from flair_ranker.data.tags import marks_spans
from flair_ranker.errors import RankerValueError, option

_START = 2**20  # Bytes.
_SAMPLED_ROWS = 2000
Cells = dict[str, Any]


class Row(NamedTuple):
    cells: Cells
    starts_document: bool | None = None  # None unless the rows are running text.


@dataclass(frozen=True)
class Stream:
    rows: Callable[[], Iterator[Row]]  # Each call reads the file again.
    text: str | None = None  # The column that the format implies.
    tags: str | None = None
    detected: Sequence[str] = ()


def lines_of(file: Iterable[str]) -> Iterator[Row]:
    try:
        yield from (Row({"text": line.rstrip("\r\n")}) for line in file)
    except UnicodeDecodeError as error:
        raise RankerValueError(f"The input is not valid {error.encoding}. Pass its {option('encoding')}.") from error


def open_stream(path: Path, options: ReadOptions, *, for_tagger: bool) -> Stream:
    with _opened(path) as file:
        start = file.read(_START)
        # The first bytes that are not ASCII tell the encoding.
        blocks = chain([start], iter(lambda: file.read(_START) + file.readline(), b""))
        kind = options.format or detection.SIGNATURES.get(start[:4])
        is_whole = len(start) < _START
        telling = (
            next((block for block in blocks if not block.isascii()), start) if kind not in ("parquet", "excel") else b""
        )
    if kind == "parquet":
        return Stream(partial(_parquet_rows, path))
    if kind == "excel":
        notes: list[str] = []
        stream = _table(partial(_excel_cells, path, options, notes), options, is_spreadsheet=True)
        return replace(stream, detected=(*notes, *stream.detected))
    encoding = options.encoding or decoding.detect_encoding(telling)
    if not is_whole:
        start = start.decode(encoding, "ignore").rpartition("\n")[0].encode(encoding)
    text = decoding.decode(start, encoding)[0]
    head, read = text.split("\n"), partial(_lines, path, encoding)
    kind = kind or detection.detect_format(text, path, options)
    is_one_word_a_line = (
        for_tagger and "\n\n" in text.strip() and all(len(line.split()) == 1 for line in tagged.word_lines(head))
    )
    if kind == "jsonl":
        return Stream(partial(_json_rows, read, is_array=text.lstrip().startswith("[")))
    if kind == "conllu":
        return Stream(partial(_conllu_rows, read), "form")
    if kind == "fasttext":
        return Stream(partial(_fasttext_rows, read), "text")
    if is_one_word_a_line or (kind == "column" and (options.format or (for_tagger and _has_tags(head, path)))):
        table = Table({"text": []}, named=False) if is_one_word_a_line else tagged.read_columns(head)
        return Stream(
            partial(_column_rows, read, tagged.splitter(tagged.word_lines(head)), [*table.columns]), "text", table.label
        )
    dialect = _dialect(text, path, options if kind != "tsv" else replace(options, separator=options.separator or "\t"))
    if dialect is None:
        return _table(
            lambda: ([line.rstrip("\r\n")] for line in read()), options, is_spreadsheet=".csv" in path.suffixes
        )
    return _table(partial(_csv_cells, read, dialect), options, is_spreadsheet=True)


def _has_tags(head: list[str], path: Path) -> bool:
    """Plain sentences of equal length have the shape of column format too."""
    sample = tagged.word_lines(head)
    last = [line.split()[-1] for line in sample]
    return (
        path.suffix in (".conll", ".bio", ".iob")
        or marks_spans(last)
        or 2 * len(set(last)) <= len(last)
        or all("\t" in line for line in sample)
    )


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except (OSError, EOFError, zlib.error) as error:
        raise RankerValueError(f"The file cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def _lines(path: Path, encoding: str) -> Iterator[str]:
    number = 0
    try:
        with _opened(path) as file:
            for number, line in enumerate(io.TextIOWrapper(file, encoding, newline=""), start=1):
                yield line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeDecodeError as error:
        raise RankerValueError(
            f"Past line {number:,} it is not valid {encoding}. Pass its {option('encoding')}."
        ) from error


def _dialect(text: str, path: Path, options: ReadOptions) -> delimited.Dialect | None:
    """None for plain lines, whose commas are part of the texts."""
    is_table = bool(
        {".csv", ".tsv"} & {suffix.lower() for suffix in path.suffixes} or options.separator or options.format
    )
    first = text.partition("\n")[0].strip('" ')
    # The sample may end within a quoted cell.
    for sample in (
        (text, text[: text.rfind('"')].rpartition("\n")[0])
        if not re.fullmatch(r"\w+", first) or options.separator
        else ()
    ):
        with suppress(RankerValueError):
            rows, dialect = delimited.split_rows(sample, options.separator)
            is_regular = len({len(cells) for _, cells in rows}) == 1
            has_names = any(is_known_name(cell.strip()) for cell in rows[0][1])
            is_prose = 2 * sample.count(f"{dialect.separator} ") > sample.count(dialect.separator) and '"' not in sample
            if is_prose and not (has_names or options.separator or dialect.separator == "\t"):
                return None
            is_labelled = is_regular and any(
                2 * len(set(column)) <= len(rows) > 3 for column in zip(*(c for _, c in rows), strict=True)
            )
            return (
                dialect if is_table or dialect.separator == "\t" or (is_regular and has_names) or is_labelled else None
            )
    with suppress(csv.Error):
        if is_table and all(len(cells) < 2 for cells in csv.reader(io.StringIO(text))):
            return delimited.Dialect(",", csv.QUOTE_MINIMAL)
    if is_table and not re.fullmatch(r"\w+", first):
        with suppress(delimited.OneColumnError):
            delimited.split_rows(text, options.separator)  # Its error names the line.
    return None


def _csv_cells(read: Callable[[], Iterator[str]], dialect: delimited.Dialect) -> Iterator[list[Any]]:
    quoting: Any = dialect.quoting
    with delimited.field_limit():
        reader = csv.reader(read(), delimiter=dialect.separator, quoting=quoting, strict=True)
        try:
            yield from reader
        except csv.Error as error:
            raise RankerValueError(f"Line {reader.line_num:,} cannot be read: {error}. Check its quotes.") from error


def _excel_cells(path: Path, options: ReadOptions, notes: list[str]) -> Iterator[list[Any]]:
    try:
        with _opened(path) as file, warnings.catch_warnings(action="ignore"):
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()
            named = [own for own in sheets if any(set(options.names) & set(row) for row in islice(own.values, 10))]
            sheet = sheets[0] if len(sheets) == 1 else max(named or sheets, key=lambda own: sum(1 for _ in own.values))
            notes[:] = [f"sheet {sheet.title!r} of {len(sheets)}"] * (len(sheets) > 1)
            yield from map(list, sheet.values)
    except Exception as error:  # A damaged archive fails in many ways.
        raise RankerValueError(f"This is not a readable Excel workbook ({error}). Save it as .xlsx or CSV.") from error


def _header(sample: list[tuple[int, list[str]]], options: ReadOptions, *, is_spreadsheet: bool) -> int | None:
    """Without labels to go by, a short first row above longer texts is a header too."""
    if options.header is False or not sample:
        return None
    if (position := grid.find_header(sample, options)) is not None:
        return position
    for position, (_, cells) in enumerate(sample[: 3 if is_spreadsheet else 1]):
        if len(cells) == 1 and (cells[0].strip() in options.names or is_bare_text_name(cells[0].strip())):
            return position
    names, below = sample[0][1], [max(len(cell.split()) for cell in cells) for _, cells in sample[1:]]
    are_names = all(re.fullmatch(r"([^\W\d][\w.-]*( \w+)?)?", name.strip()) for name in names)
    return (
        0
        if options.header or (is_spreadsheet and are_names and below and median(below) >= 3 and min(below) > 1)
        else None
    )


def _table(read: Callable[[], Iterator[list[Any]]], options: ReadOptions, *, is_spreadsheet: bool) -> Stream:
    strings = (["" if cell is None else str(cell) for cell in cells] for cells in islice(read(), _SAMPLED_ROWS))
    sample = [(number, cells) for number, cells in enumerate(strings) if any(map(str.strip, cells))]
    position = _header(sample, options, is_spreadsheet=is_spreadsheet)
    if position is None:
        skipped, width = 0, Counter(len(cells) for _, cells in sample or [(0, [""])]).most_common(1)[0][0]
        names = ["text"] if width == 1 else list(map(str, range(width)))
    else:
        skipped, width = sample[position][0] + 1, len(sample[position][1])
        names = grid.unique_names([cell.strip() for cell in sample[position][1]])

    def rows() -> Iterator[Row]:
        for number, cells in islice(enumerate(read(), start=1), skipped, None):
            if any(cells[width:]):
                raise RankerValueError(
                    f"Row {number:,} has {len(cells)} cells, and the others have {width}. Put quotes around a text "
                    "that holds the separator."
                )
            yield Row(dict(zip_longest(names, cells[:width])))

    return Stream(
        rows, names[0] if width == 1 else None, detected=[f"header in row {skipped}" if skipped else "no header"]
    )


def _parquet_rows(path: Path) -> Iterator[Row]:
    try:
        with _opened(path) as file:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(1000):
                yield from map(Row, batch.to_pylist())
    except pyarrow.ArrowException as error:
        raise RankerValueError(f"This is not a readable Parquet file ({error}). Save it again.") from error


def _json_rows(read: Callable[[], Iterator[str]], *, is_array: bool) -> Iterator[Row]:
    """An array has to be read whole."""
    for number, line in enumerate(["".join(read())] if is_array else read(), start=1):
        yield from map(Row, lines.json_records(line, number, is_array=is_array))


def _fasttext_rows(read: Callable[[], Iterator[str]]) -> Iterator[Row]:
    for line in read():
        columns = lines.read_fasttext([line]).columns
        yield Row({name: next(iter(cells), None) for name, cells in columns.items()})


def _blocks(read: Callable[[], Iterator[str]]) -> Iterator[list[str]]:
    for is_filled, block in groupby((line.rstrip("\r\n") for line in read()), key=lambda line: bool(line.strip())):
        if is_filled:
            yield list(block)


def _conllu_rows(read: Callable[[], Iterator[str]]) -> Iterator[Row]:
    for block in _blocks(read):
        if len(table := tagged.read_conllu("\n".join(block))):
            yield Row({name: cells[0] for name, cells in table.columns.items()}, bool(table.document_starts))


def _column_rows(
    read: Callable[[], Iterator[str]], split: Callable[[str], list[str]], names: list[str]
) -> Iterator[Row]:
    is_new = False
    for block in _blocks(read):
        while block and (
            tagged.NEW_DOCUMENT.match(block[0])
            or tagged.COMMENT.fullmatch(block[0])
            or (block[0][0] == "#" and len(split(block[0])) != len(names))
        ):
            is_new |= bool(tagged.NEW_DOCUMENT.match(block.pop(0)))
        if uneven := [line for line in block if len(split(line)) != len(names)]:
            raise RankerValueError(f"The line {uneven[0][:80]!r} does not have {len(names)} columns, as the others do.")
        if block:
            yield Row(dict(zip(names, map(list, zip(*map(split, block), strict=True)), strict=True)), is_new)
            is_new = False
