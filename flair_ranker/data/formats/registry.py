"""Finds the formats, tells which one a file is in, and reads it."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path

from flair_ranker.data.files import File, naming
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.errors import RankerValueError, not_one_of, option


@cache
def formats() -> dict[str, Format]:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    found = [own for m in modules for own in getattr(importlib.import_module(f"{__package__}.{m.name}"), "FORMATS", ())]
    return {own.name: own for own in sorted(found, key=lambda own: own.evidence)}


def check_options(options: ReadOptions) -> None:
    if options.format is not None and (not isinstance(options.format, str) or options.format not in formats()):
        raise not_one_of("format", options.format, sorted(formats()))
    separator = options.separator
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
        raise RankerValueError(f"{option('separator')} must be one character, such as ';'; got {separator!r}.")
    if options.header is not None and not isinstance(options.header, bool):
        raise RankerValueError(f"{option('header')} must be True or False; got {options.header!r}.")


def refuse_unused(options: ReadOptions, kind: str, *names: str) -> None:
    if given := [name for name in names if getattr(options, name) is not None]:
        raise RankerValueError(f"{option(given[0])} does not apply to {kind}. Leave it out.")


def _can_read(candidate: Format, file: File) -> bool:
    return candidate.reads_folders if file.is_folder else candidate.reads_files


def recognise(file: File, options: ReadOptions) -> Format | None:
    """Among all formats, or the one that was named. Only a folder can be in none of all."""
    for candidate in [formats()[options.format]] if options.format else formats().values():
        is_ruled_out = options.separator is not None and "separator" not in candidate.options
        if is_ruled_out and candidate.evidence > Evidence.NAMES:
            continue
        if _can_read(candidate, file) and candidate.recognises(file):
            return candidate
    return None


def by_signature(file: File) -> Format | None:
    """Without reading more than its first bytes."""
    return next(
        (own for own in formats().values() if own.evidence is Evidence.SIGNATURE and own.recognises(file)), None
    )


def format_of(file: File, options: ReadOptions) -> Format:
    chosen = formats()[options.format] if options.format else recognise(file, options)
    if chosen is None or not _can_read(chosen, file):
        kind, other = ("a folder", "a file") if file.is_folder else ("a file", "a folder")
        raise RankerValueError(f"This is {kind}, and {option('format', options.format)} reads {other}.")
    return chosen


def companions(file: File) -> list[File]:
    return [other for candidate in formats().values() for other in candidate.companions(file)]


def read(file: File, options: ReadOptions) -> dict[str | None, Table]:
    """By split, if the file holds several."""
    with naming(file.path):
        chosen = format_of(file, options)
        unused = [name for name in ("encoding", "separator", "header") if name not in chosen.options]
        refuse_unused(options, f"the {chosen.name} format", *unused)
        is_text = "encoding" in chosen.options and not file.is_folder
        if is_text and not file.stored.strip() and not chosen.companions(file):
            raise RankerValueError("The file is empty.")
        found = chosen.read(file, options)
        tables: dict[str | None, Table] = {None: found} if isinstance(found, Table) else dict(found.items())
        if not any(map(len, tables.values())):
            raise RankerValueError(" ".join(["It has no examples.", *(w for t in tables.values() for w in t.warnings)]))
    for table in tables.values():
        table.is_utf16 = chosen.is_utf16
        table.detected[:0] = [
            "table" if chosen.name in ("csv", "tsv") else chosen.name,
            *([file.encoding] if is_text else []),
        ]
    return {split: table for split, table in tables.items() if len(table)}
