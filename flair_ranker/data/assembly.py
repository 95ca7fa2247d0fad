"""From a file or a folder to a source."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import pyarrow

from flair_ranker.data.dataset_source import DatasetSource
from flair_ranker.data.document_source import Documents, DocumentSource
from flair_ranker.data.files import File, Reading, naming
from flair_ranker.data.folders import find_splits
from flair_ranker.data.formats import registry
from flair_ranker.data.formats.delimited import OneColumnError
from flair_ranker.data.splits import SPLIT_WORDS
from flair_ranker.data.tables.labels import as_list, as_tagged, from_indicators, is_number, read_labels
from flair_ranker.data.tables.roles import Roles, find_roles, is_for_words
from flair_ranker.data.tables.split_column import find_split_column
from flair_ranker.data.tables.table import Column, ReadOptions, Table
from flair_ranker.data.tables.word_rows import in_sentences
from flair_ranker.errors import RankerValueError, counted, listing, option


class _Part(NamedTuple):
    split: str
    file: File
    table: Table


def read_path(
    path: Path, label_type: str | None, task: str | None, options: ReadOptions, **columns: Column | None
) -> DatasetSource | DocumentSource:
    """`columns` are `text`, `text_pair` and `label`."""
    given = File(path, Reading(options.encoding))
    splits, unused = find_splits(given, options)
    asked = tuple(name for name in columns.values() if isinstance(name, str) and not name.isdecimal())
    parts: list[_Part] = []
    warnings = []
    for split, file in [(name, file) for name, files in splits.items() for file in files]:
        try:
            parts += _parts_of(file, split, replace(options, names=asked), task, taken=(*asked, label_type))
        except OneColumnError:
            if split != "test" or not parts:
                raise
            warnings.append(f"{file.name} has a single column, so no labels, and is not used.")
    parts.sort(key=lambda part: [*SPLIT_WORDS].index(part.split))
    first = parts[0].table
    with naming(parts[0].file.path):
        try:
            roles = find_roles(first, label_type, task, **columns)
        except RankerValueError as error:  # What the format left out may be the cause.
            raise RankerValueError(" ".join([*first.warnings, str(error)])) from error
    label_type = label_type or ("label" if roles.label.isdecimal() or roles.indicators else roles.label)

    source: DatasetSource | DocumentSource
    label_form: str | None
    if roles.label in first.offset_columns:
        source, label_form = _documents(parts, roles, label_type), "character offsets"
    else:
        source, label_form = _rows(parts, roles, label_type, task, options)
    source.columns = {"text": [*roles.text], "label": [*(roles.indicators or [roles.label])]}
    source.columns |= {"text_pair": [roles.text_pair]} if roles.text_pair else {}
    source.detected[:0] = [
        *(f"{split}: {file.name} ({', '.join(table.detected)})" for split, file, table in parts),
        *[f"Files not used: {listing(file.name for file in unused)}"] * bool(unused),
        *_describe(roles, first, label_form),
    ]
    doubts = [f"{path.name}: {warning}" for path, warning in given.reading.warnings.items()]
    source.notes += [*doubts[:3], *[f"Likewise for {counted(len(doubts) - 3, 'more file')}."] * (len(doubts) > 3)]
    source.notes += dict.fromkeys(f"{file.name}: {warning}" for _, file, table in parts for warning in table.warnings)
    source.notes += [*warnings, *roles.warnings]
    return source


def _parts_of(file: File, split: str, options: ReadOptions, task: str | None, taken: Sequence[Any]) -> list[_Part]:
    parts = []
    for own_split, table in registry.read(file, options).items():
        table = in_sentences(table) if task is None or is_for_words(task) else table
        found = find_split_column(table.columns, [*taken, table.label])
        table.warnings += found.warnings
        if found.name is not None and split != "train":
            table.warnings.append(f"The column {found.name!r} is not used, because the file's name says {split}.")
        if own_split is not None or found.name is None or split != "train":
            parts.append(_Part(own_split or split, file, table))
            continue
        table.detected.append(f"by the column {found.name!r}")
        table = replace(table, stored={name: cells for name, cells in table.stored.items() if name != found.name})
        parts += [_Part(name, file, table.take(rows)) for name, rows in found.rows.items()]
    return parts


def _by_split(parts: Sequence[_Part]) -> dict[str, list[_Part]]:
    return {split: [part for part in parts if part.split == split] for split in dict.fromkeys(p.split for p in parts)}


def _where(parts: Sequence[_Part]) -> Callable[[int], str]:
    """Names a row of a split as the user finds it."""
    sizes = [(len(table), table.places, file.name) for _, file, table in parts]

    def where(row: int) -> str:
        for size, places, name in sizes:
            if row < size:
                return f"{places.unit} {places.numbers[row]} of {name}" if places else f"example {row + 1} of {name}"
            row -= size
        raise IndexError(row)

    return where


def _documents(parts: Sequence[_Part], roles: Roles, label_type: str) -> DocumentSource:
    def cells(own: Sequence[_Part], name: str) -> list[Any]:
        return [cell for part in own for cell in _column(part, parts[0].table, roles, name, as_stored=True)]

    splits = {
        split: Documents(cells(own, roles.text[0]), cells(own, roles.label), _where(own))
        for split, own in _by_split(parts).items()
    }
    return DocumentSource(splits, label_type, is_utf16=parts[0].table.is_utf16)


def _rows(
    parts: Sequence[_Part], roles: Roles, label_type: str, task: str | None, options: ReadOptions
) -> tuple[DatasetSource, str | None]:
    first = parts[0].table
    cells: dict[str, dict[str, list[Any]]] = {part.split: {} for part in parts}
    starts: dict[str, set[int]] = {}
    for part in parts:
        selected = _select(part, first, roles)
        if options.header is None and not part.table.named:
            _refuse_unknown_header(selected, part.file)
        if part.table.document_starts is not None:
            first_row = len(cells[part.split].get("text", ()))
            starts.setdefault(part.split, set()).update(first_row + row for row in {0, *part.table.document_starts})
        for role, column in selected.items():
            cells[part.split].setdefault(role, []).extend(column)
    if roles.text_pair is None and not roles.indicators and (task is None or is_for_words(task)):
        for columns in cells.values():
            if tagged := as_tagged(columns["text"], columns["label"]):
                columns["text"], columns["label"] = tagged
    has_words = any(isinstance(text, list) for columns in cells.values() for text in columns["text"][:100])
    states_absence = bool(roles.indicators) or first.states_absence
    labels = read_labels(
        roles.label, [split["label"] for split in cells.values()], task, empty_is_a_label=states_absence or has_words
    )
    tables = {
        name: _dataset(own | {"label": column})
        for (name, own), column in zip(cells.items(), labels.splits, strict=True)
    }

    pair = None if roles.text_pair is None else "text_pair"
    source = DatasetSource(
        datasets.DatasetDict(tables), label_type, text_column="text", text_pair_column=pair, label_column="label"
    )
    source.document_starts = {role: starts[name] for role, name in source.split_names.items() if name in starts}
    source.row_names = {role: _where(_by_split(parts)[name]) for role, name in source.split_names.items()}
    source.states_absence, source.detected = states_absence, []
    source.notes += labels.warnings
    return source, labels.form


def _column(part: _Part, first: Table, roles: Roles, name: str, *, as_stored: bool = False) -> list[Any]:
    """The column that has this name in the first file: by name where both files have names, else by position."""
    table = part.table
    columns = table.stored if as_stored else table.columns
    if table.named and first.named:
        by_name = {known.casefold(): cells for known, cells in columns.items()}
        if name.casefold() in by_name:
            return columns.get(name, by_name[name.casefold()])
        if name in (roles.label, *roles.indicators):
            return [None] * len(table)  # A test set without labels. Its rows are reported as skipped.
    elif len(columns) == len(first.stored):
        return list(columns.values())[list(first.stored).index(name)]
    raise RankerValueError(
        f"{part.file.path} has the columns {listing(columns)}, unlike the first file's {listing(first.stored)}. "
        "Give all splits the same columns."
    )


def _select(part: _Part, first: Table, roles: Roles) -> dict[str, list[Any]]:
    column = partial(_column, part, first, roles)
    texts = column(roles.text[0])
    if len(roles.text) > 1:
        texts = [" ".join(filter(None, pieces)) for pieces in zip(*map(column, roles.text), strict=True)]
    labels = (
        from_indicators({name: column(name) for name in roles.indicators}) if roles.indicators else column(roles.label)
    )
    selected = {"text": _word_lists(texts), "label": labels}
    return selected if roles.text_pair is None else selected | {"text_pair": _word_lists(column(roles.text_pair))}


def _refuse_unknown_header(columns: dict[str, list[Any]], file: File) -> None:
    """A first row with a short text and the only class of one example may be a header in words unknown here."""
    text, labels = columns["text"][0], columns["label"]
    if isinstance(text, str) and isinstance(labels[0], str) and len(text.split()) <= 2 and len(labels) > 8:
        singles = [label for label, count in Counter(map(str, labels)).items() if count == 1]
        if (
            singles == [labels[0]]
            and not is_number(labels[0])
            and "header" in registry.format_of(file, ReadOptions()).options
        ):
            raise RankerValueError(
                f"{file.path}: Cannot tell whether the first row ({text!r}, {labels[0]!r}) is a header. "
                f"Pass {option('header', True)} or {option('header', False)}."
            )


def _word_lists(texts: list[Any]) -> list[Any]:
    """A CSV that was saved from a table of tokens holds them as "['a', 'b']"."""
    if all(
        text is None or (isinstance(text, str) and text.startswith(("['", '["', "[]", "[np.str_("))) for text in texts
    ):
        return [text and ([] if text == "[]" else as_list(text) or text.split()) for text in texts]
    if any(isinstance(text, list) for text in texts):
        return [text.split() if isinstance(text, str) else text for text in texts]
    return texts


def _dataset(columns: dict[str, list[Any]]) -> datasets.Dataset:
    arrays = {}
    for name, cells in columns.items():
        is_list = any(isinstance(cell, list) for cell in cells)
        try:
            arrays[name] = pyarrow.array(cells, pyarrow.list_(pyarrow.string()) if is_list else pyarrow.large_string())
        except UnicodeEncodeError as error:
            raise RankerValueError(f"{error.object[:60]!r} holds half of a character. Mend or remove it.") from error
    # Without a fingerprint, `datasets` hashes the whole table for a cache that is never used.
    return datasets.Dataset(pyarrow.table(arrays), fingerprint="flair_ranker")


def _describe(roles: Roles, table: Table, label_form: str | None) -> list[str]:
    text = " joined with ".join(map(repr, roles.text))
    pair = "" if roles.text_pair is None else f" paired with {roles.text_pair!r}"
    labels = listing(roles.indicators or [roles.label]) + (f" ({label_form})" if label_form else "")
    used = (*roles.text, roles.text_pair, roles.label, *roles.indicators)
    others = [name for name in table.stored if name not in used]
    return [
        f"Text from column {text}{pair}, labels from {labels}",
        *[f"Columns not used: {listing(others)}"] * bool(others),
    ]
