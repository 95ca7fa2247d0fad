"""From a file or a folder to a source."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import datasets
import pyarrow

from flair_ranker.data.dataset_source import DatasetSource
from flair_ranker.data.formats.delimited import OneColumnError
from flair_ranker.data.formats.detection import read_file, read_pair_of_files
from flair_ranker.data.formats.folders import Part, find_splits
from flair_ranker.data.formats.labels import as_list, as_tagged, is_number, read_labels
from flair_ranker.data.formats.roles import Roles, find_roles
from flair_ranker.data.formats.table import Column, ReadOptions, Table
from flair_ranker.errors import RankerValueError, listing, option


def read_path(
    path: Path, label_type: str | None, task: str | None, options: ReadOptions, **columns: Column | None
) -> DatasetSource:
    """`columns` are `text`, `text_pair` and `label`."""
    splits, unused = find_splits(path)
    asked = tuple(name for name in columns.values() if isinstance(name, str) and not name.isdecimal())
    parts: list[tuple[str, Part, Table]] = []
    warnings = []
    for split, part in [(name, part) for name, files in splits.items() for part in files]:
        try:
            parts.append((split, part, _read(part, replace(options, names=asked, sheet=part.sheet))))
        except OneColumnError:
            if split != "test" or not parts:
                raise
            warnings.append(f"{part.path.name} has a single column, so no labels, and is not used.")
    first = parts[0][2]
    try:
        roles = find_roles(first, label_type, **columns)
    except RankerValueError as error:
        raise RankerValueError(f"{parts[0][1].path}: {error}") from error

    cells: dict[str, dict[str, list[Any]]] = {split: {} for split, _, _ in parts}
    starts: dict[str, set[int]] = {}
    for split, part, table in parts:
        selected = _select(table, first, roles, part)
        if options.header is None and not table.named:
            _refuse_unknown_header(selected, part)
        if table.document_starts is not None:
            first_row = len(cells[split].get("text", ()))
            starts.setdefault(split, set()).update(first_row + row for row in {0, *table.document_starts})
        for role, column in selected.items():
            cells[split].setdefault(role, []).extend(column)
    if roles.text_pair is None and (task is None or task.startswith(("span", "token"))):
        for columns_of_split in cells.values():
            if tagged := as_tagged(columns_of_split["text"], columns_of_split["label"]):
                columns_of_split["text"], columns_of_split["label"] = tagged
    labels, label_form = read_labels(roles.label, [split["label"] for split in cells.values()], task)
    tables = {
        name: _dataset(split | {"label": column}) for (name, split), column in zip(cells.items(), labels, strict=True)
    }

    label_type = label_type or ("label" if roles.label.isdecimal() else roles.label)
    pair = None if roles.text_pair is None else "text_pair"
    source = DatasetSource(
        datasets.DatasetDict(tables), label_type, text_column="text", text_pair_column=pair, label_column="label"
    )
    source.document_starts = {role: starts[name] for role, name in source.split_names.items() if name in starts}
    source.columns = {"text": [*roles.text], "label": [roles.label]} | (
        {"text_pair": [roles.text_pair]} if roles.text_pair else {}
    )
    source.detected = [f"{split}: {part.path.name} ({', '.join(table.detected)})" for split, part, table in parts]
    source.detected += [f"Files not used: {listing(file.name for file in unused)}"] if unused else []
    source.detected += _describe(roles, first, label_form)
    source.notes += [f"{part.path.name}: {warning}" for _, part, table in parts for warning in table.warnings]
    source.notes += warnings
    return source


def _read(part: Part, options: ReadOptions) -> Table:
    return read_file(part.path, options) if part.labels is None else read_pair_of_files(part.path, part.labels, options)


def _select(table: Table, first: Table, roles: Roles, part: Part) -> dict[str, list[Any]]:
    """The columns that the roles name in the first file: by name where both files have names, else by position."""

    def column(name: str) -> list[Any]:
        if table.named and first.named:
            by_name = {known.casefold(): cells for known, cells in table.columns.items()}
            if name.casefold() in by_name:
                return table.columns.get(name, by_name[name.casefold()])
            if name == roles.label:
                return [None] * len(table)  # A test set without labels. Its rows are reported as skipped.
        elif len(table.columns) == len(first.columns):
            return list(table.columns.values())[list(first.columns).index(name)]
        raise RankerValueError(
            f"{part.path} has the columns {listing(table.columns)}, unlike the first file's {listing(first.columns)}. "
            "Give all splits the same columns."
        )

    texts = column(roles.text[0])
    if len(roles.text) > 1:
        texts = [" ".join(filter(None, pieces)) for pieces in zip(*map(column, roles.text), strict=True)]
    selected = {"text": _word_lists(texts), "label": column(roles.label)}
    return selected if roles.text_pair is None else selected | {"text_pair": _word_lists(column(roles.text_pair))}


def _refuse_unknown_header(columns: dict[str, list[Any]], part: Part) -> None:
    """A first row with a short text and the only class of one example may be a header in words unknown here."""
    text, labels = columns["text"][0], columns["label"]
    if isinstance(text, str) and isinstance(labels[0], str) and len(text.split()) <= 2 and len(labels) > 8:
        singles = [label for label, count in Counter(map(str, labels)).items() if count == 1]
        if singles == [labels[0]] and not is_number(labels[0]):
            raise RankerValueError(
                f"{part.path}: Cannot tell whether the first row ({text!r}, {labels[0]!r}) is a header. "
                f"Pass {option('header', True)} or {option('header', False)}."
            )


def _word_lists(texts: list[Any]) -> list[Any]:
    """A CSV that was saved from a table of tokens holds them as "['a', 'b']"."""
    if all(text is None or (isinstance(text, str) and text.startswith(("['", '["', "[]"))) for text in texts):
        return [text and (as_list(text) or text.split()) for text in texts]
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
    lines = [f"Text from column {text}{pair}, labels from {roles.label!r}" + (f" ({label_form})" if label_form else "")]
    others = [name for name in table.columns if name not in (*roles.text, roles.text_pair, roles.label)]
    return [*lines, f"Columns not used: {listing(others)}"] if others else lines
