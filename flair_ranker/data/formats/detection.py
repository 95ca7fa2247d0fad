"""Tells a file's format from its content, and reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flair_ranker.data.formats import binary, decoding, delimited, grid, lines, tagged
from flair_ranker.data.formats.table import ReadOptions, Table
from flair_ranker.errors import RankerValueError, not_one_of, option

FORMATS = ("csv", "tsv", "column", "conllu", "jsonl", "fasttext", "parquet", "excel")
SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "excel", b"\xd0\xcf\x11\xe0": "excel"}


def check_options(options: ReadOptions) -> None:
    if options.format is not None and options.format not in FORMATS:
        raise not_one_of("format", options.format, FORMATS)
    separator = options.separator
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
        raise RankerValueError(f"{option('separator')} must be one character, such as ';'; got {separator!r}.")
    if options.header is not None and not isinstance(options.header, bool):
        raise RankerValueError(f"{option('header')} must be True or False; got {options.header!r}.")


def read_file(path: Path, options: ReadOptions) -> Table:
    with naming(path):
        data = decoding.read_bytes(path)
        kind = options.format or SIGNATURES.get(data[:4])
        if kind in ("parquet", "excel"):
            refuse_unused(options, kind, "encoding", "separator", *(["header"] if kind == "parquet" else []))
            table = binary.read_parquet(data) if kind == "parquet" else binary.read_excel(data, options)
            table.detected.insert(0, kind)
        else:
            text, encoding = decoding.decode(data, options.encoding)
            if not text.strip():
                raise RankerValueError("The file is empty.")
            kind = kind or detect_format(text, path, options)
            table = _read_text(text, kind, options)
            _describe(table, "table" if kind in ("csv", "tsv") else kind, encoding, options)
        if not len(table):
            raise RankerValueError("The file has no examples.")
    return table


def read_pair_of_files(texts: Path, labels: Path, options: ReadOptions) -> Table:
    refuse_unused(options, "parallel files", "format", "separator", "header")
    with naming(labels):
        label_lines, _ = decoding.decode(decoding.read_bytes(labels), options.encoding)
    with naming(texts):
        text_lines, encoding = decoding.decode(decoding.read_bytes(texts), options.encoding)
        table = lines.read_parallel(text_lines, label_lines)
    _describe(table, f"labels in {labels.name}", encoding, options)
    return table


def refuse_unused(options: ReadOptions, kind: str, *names: str) -> None:
    if given := [name for name in names if getattr(options, name) is not None]:
        raise RankerValueError(f"{option(given[0])} does not apply to {kind}. Leave it out.")


def detect_format(text: str, path: Path, options: ReadOptions) -> str:
    if options.separator is not None:
        return "csv"
    head, suffixes = text[:1_000_000].split("\n")[:2000], {suffix.lower() for suffix in path.suffixes}
    if suffixes & {".json", ".jsonl", ".ndjson"} or "".join(text[:200].split()).startswith(('{"', '[{"')):
        return "jsonl"
    if ".conllu" in suffixes or tagged.looks_like_conllu(head):
        return "conllu"
    if lines.looks_like_fasttext(head):
        return "fasttext"
    if ".csv" in suffixes:
        return "csv"
    return "column" if suffixes & {".conll", ".bio", ".iob"} or tagged.looks_like_columns(head) else "csv"


def _read_text(text: str, kind: str, options: ReadOptions) -> Table:
    if kind in ("csv", "tsv"):
        rows, dialect = delimited.split_rows(text, options.separator or ("\t" if kind == "tsv" else None))
        table = grid.to_table(rows, options)
        table.detected.insert(0, str(dialect))
        return table
    refuse_unused(options, f"the {kind} format", "separator", "header")
    if kind == "jsonl":
        return lines.read_json(text)
    if kind == "conllu":
        return tagged.read_conllu(text)
    return (lines.read_fasttext if kind == "fasttext" else tagged.read_columns)(text.split("\n"))


def _describe(table: Table, kind: str, encoding: str, options: ReadOptions) -> None:
    table.detected[:0] = [kind, encoding]
    if encoding == decoding.GUESSED and options.encoding is None:
        table.warnings.append(
            f"Not UTF-8, and read as {encoding}. If its letters come out wrong, pass its {option('encoding')}."
        )


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except RankerValueError as error:
        raise type(error)(f"{path}: {error}") from error
