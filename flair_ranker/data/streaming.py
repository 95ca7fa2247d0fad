"""Reads a file row by row, with or without labels, and leaves every row and cell as it is. Its start tells its form."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby, islice, zip_longest
from statistics import median
from typing import Any, NamedTuple

import pyarrow.parquet

from flair_ranker.data.columns import is_bare_text_name, is_known_name
from flair_ranker.data.files import File
from flair_ranker.data.formats import column, conllu, delimited, excel, fasttext, json_records, registry
from flair_ranker.data.span_cells import Offsets
from flair_ranker.data.tables import grid
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.data.tables.word_rows import in_sentences
from flair_ranker.data.tags import marks_spans
from flair_ranker.errors import RankerValueError, option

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
    is_utf16: bool = False  # What the offsets of its tool count in.


def lines_of(file: Iterable[str]) -> Iterator[Row]:
    try:
        yield from (Row({"text": line.rstrip("\r\n")}) for line in file)
    except UnicodeDecodeError as error:
        raise RankerValueError(f"The input is not valid {error.encoding}. Pass its {option('encoding')}.") from error


def open_stream(file: File, options: ReadOptions, *, for_tagger: bool) -> Stream:
    """A format without a way of its own here is read whole."""
    if file.is_folder:
        return _whole(file, options)
    first = registry.formats()[options.format] if options.format else registry.by_signature(file)
    if first and first.name == "parquet":
        return Stream(partial(_parquet_rows, file))
    if first and first.name == "excel":
        notes: list[str] = []
        stream = _table(partial(_excel_cells, file, options, notes), options, is_spreadsheet=True)
        return _in_sentences(replace(stream, detected=(*notes, *stream.detected)), for_tagger)
    sample = file.sample()
    if json_records.is_json(sample) and not _is_object(sample.stored.lstrip().partition("\n")[0]):
        sample = file
    chosen, head, read = registry.format_of(sample, options), sample.head, partial(_lines, file, sample.encoding)
    kind, is_utf16 = chosen.name, chosen.is_utf16
    is_one_word_a_line = (
        for_tagger and "\n\n" in sample.text.strip() and all(len(line.split()) == 1 for line in column.word_lines(head))
    )
    if kind == "jsonl" or (kind not in ("csv", "tsv") and json_records.is_json(sample)):
        records = json_records.first_objects(sample)
        if not any(
            isinstance(cell, str) for record in records for key, cell in record.items() if key in ("text", "data")
        ) and (kind != "jsonl" or len(records) < 2):
            return _whole(file, options)
        if sample is file:
            table = json_records.objects_of(file)
            return Stream(lambda: map(Row, table.records()), is_utf16=is_utf16)
        return Stream(partial(_json_rows, read), is_utf16=is_utf16)
    if kind == "conllu":
        return Stream(partial(_conllu_rows, read), "form")
    if kind == "fasttext":
        return Stream(partial(_fasttext_rows, read), "text")
    if is_one_word_a_line or (kind == "column" and (options.format or (for_tagger and _has_tags(head, file)))):
        table = Table({"text": []}, named=False) if is_one_word_a_line else column.read_lines(head)
        return Stream(
            partial(_column_rows, read, column.splitter(column.word_lines(head)), [*table.stored]), "text", table.label
        )
    if kind != "column" and "separator" not in chosen.options:
        return _whole(file, options)
    dialect = _dialect(
        sample.text, file, options if kind != "tsv" else replace(options, separator=options.separator or "\t")
    )
    if dialect is None:
        return _table(
            lambda: ([line.rstrip("\r\n")] for line in read()), options, is_spreadsheet=".csv" in file.suffixes
        )
    stream = _table(partial(_csv_cells, read, dialect), options, is_spreadsheet=True)
    return _in_sentences(replace(stream, is_utf16=is_utf16), for_tagger)


def _is_object(line: str) -> bool:
    with suppress(RankerValueError):
        return [type(value) for value in json_records.parse(line)[0]] == [dict]
    return False


def _whole(file: File, options: ReadOptions) -> Stream:
    tables = registry.read(file, options)
    first = next(iter(tables.values()))
    rows = [
        Row({name: _plain(cell) for name, cell in record.items()} | ({"split": split} if split else {}))
        for split, table in tables.items()
        for record in table.records()
    ]
    return Stream(partial(iter, rows), first.text, first.spans, first.detected, first.is_utf16)


def _plain(cell: Any) -> Any:
    if isinstance(cell, list) and cell and isinstance(cell[0], Offsets):
        return [{"start": span.start, "end": span.end, "label": span.label} for span in cell]
    return cell


def _in_sentences(stream: Stream, for_tagger: bool) -> Stream:
    """A table with a word in each row is read whole, and gives a row for each sentence."""
    if (
        not for_tagger
        or in_sentences(Table.of([row.cells for row in islice(stream.rows(), _SAMPLED_ROWS)])).text is None
    ):
        return stream
    table = in_sentences(Table.of([row.cells for row in stream.rows()]))
    return Stream(lambda: map(Row, table.records()), table.text, table.label, [*stream.detected, *table.detected])


def _has_tags(head: list[str], file: File) -> bool:
    """Plain sentences of equal length have the shape of column format too."""
    sample = column.word_lines(head)
    last = [line.split()[-1] for line in sample]
    return (
        file.suffix in (".conll", ".bio", ".iob")
        or marks_spans(last)
        or 2 * len(set(last)) <= len(last)
        or all("\t" in line for line in sample)
    )


def _lines(file: File, encoding: str) -> Iterator[str]:
    number = 0
    try:
        with file.open() as stream:
            for number, line in enumerate(io.TextIOWrapper(stream, encoding, newline=""), start=1):
                yield line.removeprefix("\ufeff") if number == 1 else line
    except UnicodeDecodeError as error:
        raise RankerValueError(
            f"Past line {number:,} it is not valid {encoding}. Pass its {option('encoding')}."
        ) from error


def _dialect(text: str, file: File, options: ReadOptions) -> delimited.Dialect | None:
    """None for plain lines, whose commas are part of the texts."""
    is_table = bool({".csv", ".tsv"} & file.suffixes or options.separator or options.format)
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
                2 * len(set(cells)) <= len(rows) > 3 for cells in zip(*(c for _, c in rows), strict=True)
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


def _excel_cells(file: File, options: ReadOptions, notes: list[str]) -> Iterator[list[Any]]:
    with excel.shown_sheets(file) as sheets:
        named = [own for own in sheets if any(set(options.names) & set(row) for row in islice(own.values, 10))]
        sheet = sheets[0] if len(sheets) == 1 else max(named or sheets, key=lambda own: sum(1 for _ in own.values))
        notes[:] = [f"sheet {sheet.title!r} of {len(sheets)}"] * (len(sheets) > 1)
        yield from map(excel.cells_of, sheet.values)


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


def _parquet_rows(file: File) -> Iterator[Row]:
    try:
        with file.open() as stream:
            for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(1000):
                yield from map(Row, batch.to_pylist())
    except pyarrow.ArrowException as error:
        raise RankerValueError(f"This is not a readable Parquet file ({error}). Save it again.") from error


def _json_rows(read: Callable[[], Iterator[str]]) -> Iterator[Row]:
    for number, line in enumerate(read(), start=1):
        for value in json_records.parse(line, number)[0]:
            if not isinstance(value, dict):
                raise RankerValueError(f'Line {number} is no object, such as {{"text": "..."}}. Mend or remove it.')
            yield Row(value)


def _fasttext_rows(read: Callable[[], Iterator[str]]) -> Iterator[Row]:
    for line in read():
        columns = fasttext.read_lines([line]).columns
        yield Row({name: next(iter(cells), None) for name, cells in columns.items()})


def _blocks(read: Callable[[], Iterator[str]]) -> Iterator[list[str]]:
    for is_filled, block in groupby((line.rstrip("\r\n") for line in read()), key=lambda line: bool(line.strip())):
        if is_filled:
            yield list(block)


def _conllu_rows(read: Callable[[], Iterator[str]]) -> Iterator[Row]:
    for block in _blocks(read):
        if len(table := conllu.read_text("\n".join(block))):
            yield Row({name: cells[0] for name, cells in table.columns.items()}, bool(table.document_starts))


def _column_rows(
    read: Callable[[], Iterator[str]], split: Callable[[str], list[str]], names: list[str]
) -> Iterator[Row]:
    is_new = False
    for block in _blocks(read):
        while block and (
            column.NEW_DOCUMENT.match(block[0])
            or column.COMMENT.fullmatch(block[0])
            or (block[0][0] == "#" and len(split(block[0])) != len(names))
        ):
            is_new |= bool(column.NEW_DOCUMENT.match(block.pop(0)))
        if uneven := [line for line in block if len(split(line)) != len(names)]:
            raise RankerValueError(f"The line {uneven[0][:80]!r} does not have {len(names)} columns, as the others do.")
        if block:
            yield Row(dict(zip(names, map(list, zip(*map(split, block), strict=True)), strict=True)), is_new)
            is_new = False
