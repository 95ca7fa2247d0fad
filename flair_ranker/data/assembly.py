"""From a file, a folder or a DataFrame to a source."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import pyarrow

from flair_ranker.budget import Budget
from flair_ranker.data.columns import named
from flair_ranker.data.dataset_source import DatasetSource
from flair_ranker.data.document_source import Documents, DocumentSource
from flair_ranker.data.files import File, Reading, naming
from flair_ranker.data.folders import files_behind, find_splits
from flair_ranker.data.formats import registry
from flair_ranker.data.formats.delimited import OneColumnError
from flair_ranker.data.source import Origin
from flair_ranker.data.splits import SPLIT_WORDS
from flair_ranker.data.tables import group_column
from flair_ranker.data.tables.frames import rows_of_frame
from flair_ranker.data.tables.labels import as_tagged, as_words, from_indicators, is_number, read_labels
from flair_ranker.data.tables.roles import Chosen, Roles, find_roles, is_for_words
from flair_ranker.data.tables.split_column import find_split_column
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.data.tables.thinning import thinned
from flair_ranker.data.tables.trained_columns import as_trained, names_to_look_for
from flair_ranker.data.tables.word_rows import in_sentences
from flair_ranker.errors import RankerValueError, counted, listing, option


class _Part(NamedTuple):
    split: str
    path: Path
    table: Table
    may_have_header: bool = False  # Its first row was taken for data, though its format allows a header.


def read_path(
    path: Path, label_type: str | None, task: str | None, options: ReadOptions, columns: Chosen, trained: Origin | None
) -> DatasetSource | DocumentSource:
    """`trained` has the columns of a model that is to be scored on the data."""
    given = File(path, Reading(options.encoding))
    splits, unused = find_splits(given, options)
    options = replace(options, names=columns.names if trained is None else names_to_look_for(columns, trained))
    parts: list[_Part] = []
    warnings = []
    for split, file in [(name, file) for name, files in splits.items() for file in files]:
        try:
            tables = registry.read(file, options)
        except OneColumnError:
            if split != "test" or not parts:
                raise
            warnings.append(f"{file.name} has a single column, so no labels, and is not used.")
            continue
        for own_split, table in tables.items():
            may_have_header = options.header is None and "no header" in table.detected
            part = _Part(own_split or split, file.path, table, may_have_header)
            parts += _divided(part, task, [*options.names, label_type], is_whole_split=own_split is not None)
    source = _source(parts, label_type, task, columns, trained, options.budget)
    source.origin = replace(source.origin, files=files_behind(given, splits))
    if unused:
        source.detected.insert(len(parts), f"Files not used: {listing(file.name for file in unused)}")
    doubts = [f"{path.name}: {warning}" for path, warning in given.reading.warnings.items()]
    if len(doubts) > 3:
        doubts[3:] = [f"Likewise for {counted(len(doubts) - 3, 'more file')}."]
    source.notes += [*doubts, *warnings]
    return source


def read_frame(
    frame: Any, label_type: str | None, task: str | None, columns: Chosen, trained: Origin | None, budget: Budget
) -> DatasetSource | DocumentSource:
    table = rows_of_frame(frame).collected()
    if not len(table):
        raise RankerValueError("The DataFrame has no rows. Give one with labelled examples.")
    parts = _divided(_Part("train", Path("the DataFrame"), table), task, [*columns.names, label_type])
    return _source(parts, label_type, task, columns, trained, budget)


def _source(
    parts: list[_Part],
    label_type: str | None,
    task: str | None,
    columns: Chosen,
    trained: Origin | None,
    budget: Budget,
) -> DatasetSource | DocumentSource:
    parts = sorted(parts, key=lambda part: [*SPLIT_WORDS].index(part.split))
    first = parts[0].table
    with naming(parts[0].path):
        try:
            columns = columns if trained is None else as_trained(first, trained, columns)
            group = None if columns.group is False else named("group_column", columns.group, list(first.stored))
            roles = find_roles(first, label_type, task, columns._replace(group=group))
        except RankerValueError as error:  # What the format left out may be the cause.
            raise RankerValueError(" ".join([*first.warnings, str(error)])) from error
    tables = thinned([part.table for part in parts], roles.label, budget)
    parts = [part._replace(table=table) for part, table in zip(parts, tables, strict=True)]
    label_type = label_type or ("label" if roles.label.isdecimal() or roles.indicators else roles.label)

    source: DatasetSource | DocumentSource
    label_form: str | None
    if roles.label in first.offset_columns:
        source = _documents(parts, roles, label_type)
        label_form = "character offsets"
    else:
        source, label_form = _rows(parts, roles, label_type, task)
    if columns.group is None:
        taken = [*roles.text, roles.text_pair, roles.label, *roles.indicators]
        group = group_column.find_group_column(first.columns, first.stored[roles.label], taken)
    if group is not None:
        source.group_cells = {split: _group_cells(own, group) for split, own in _by_split(parts).items()}
        source.detected.append(group_column.describe(group, is_given=columns.group is not None))
    roles = replace(roles, group=group)
    source.origin = _origin(first, roles)
    source.detected[:0] = [
        *(f"{part.split}: {part.path.name} ({', '.join(part.table.detected)})" for part in parts),
        *_describe(roles, first, label_form),
    ]
    source.notes += dict.fromkeys(f"{part.path.name}: {warning}" for part in parts for warning in part.table.warnings)
    source.notes += roles.warnings
    return source


def _group_cells(parts: Sequence[_Part], name: str) -> list[str | None]:
    """A file that lacks the column has no groups."""
    cells: list[str | None] = []
    for part in parts:
        by_name = {known.casefold(): column for known, column in part.table.columns.items()}
        column = by_name.get(name.casefold(), [None] * len(part.table))
        cells += [None if cell is None else str(cell) for cell in column]
    return cells


def _origin(table: Table, roles: Roles) -> Origin:
    columns = {"text": [*roles.text], "label": [*(roles.indicators or [roles.label])]}
    if roles.text_pair is not None:
        columns["text_pair"] = [roles.text_pair]
    if roles.group is not None:
        columns["group"] = [roles.group]
    is_implied = roles.text == (table.text,)
    return Origin(columns, is_named=table.named and not is_implied, width=0 if table.named else len(table.stored))


def _divided(part: _Part, task: str | None, taken: Sequence[Any], *, is_whole_split: bool = False) -> list[_Part]:
    """Into sentences, if it has a word in each row, and into the splits that a column of it names."""
    table = in_sentences(part.table) if task is None or is_for_words(task) else part.table
    found = find_split_column(table.columns, [*taken, table.label])
    table.warnings += found.warnings
    if found.name is not None and part.split != "train":
        table.warnings.append(f"The column {found.name!r} is not used, because the file's name says {part.split}.")
    if is_whole_split or found.name is None or part.split != "train":
        return [part._replace(table=table)]
    table.detected.append(f"by the column {found.name!r}")
    table = replace(table, stored={name: cells for name, cells in table.stored.items() if name != found.name})
    return [part._replace(split=name, table=table.take(rows)) for name, rows in found.rows.items()]


def _by_split(parts: Sequence[_Part]) -> dict[str, list[_Part]]:
    return {split: [part for part in parts if part.split == split] for split in dict.fromkeys(p.split for p in parts)}


def _where(parts: Sequence[_Part]) -> Callable[[int], str]:
    """Names a row of a split as the user finds it."""
    sizes = [(len(part.table), part.table.places, part.path.name) for part in parts]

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


def _rows(parts: Sequence[_Part], roles: Roles, label_type: str, task: str | None) -> tuple[DatasetSource, str | None]:
    first = parts[0].table
    cells: dict[str, dict[str, list[Any]]] = {part.split: {} for part in parts}
    starts: dict[str, set[int]] = {}
    for part in parts:
        selected = _select(part, first, roles)
        if part.may_have_header:
            _refuse_unknown_header(selected, part.path)
        if part.table.document_starts is not None:
            first_row = len(cells[part.split].get("text", ()))
            starts.setdefault(part.split, set()).update(first_row + row for row in {0, *part.table.document_starts})
        for role, column in selected.items():
            cells[part.split].setdefault(role, []).extend(column)
    has_strings = any(isinstance(text, str) for columns in cells.values() for text in columns["text"])
    if roles.text_pair is None and not roles.indicators and (task is None or is_for_words(task)):
        for columns in cells.values():
            tagged = as_tagged(columns["text"], columns["label"])
            if tagged:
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
    source.states_absence = states_absence
    source.detected = []
    source.was_split_at_spaces = has_strings and has_words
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
        f"{part.path} has the columns {listing(columns)}, unlike the first file's {listing(first.stored)}. "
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


def _refuse_unknown_header(columns: dict[str, list[Any]], path: Path) -> None:
    """A first row with a short text and the only class of one example may be a header in words unknown here."""
    text = columns["text"][0]
    labels = columns["label"]
    if isinstance(text, str) and isinstance(labels[0], str) and len(text.split()) <= 2 and len(labels) > 8:
        singles = [label for label, count in Counter(map(str, labels)).items() if count == 1]
        if singles == [labels[0]] and not is_number(labels[0]):
            raise RankerValueError(
                f"{path}: Cannot tell whether the first row ({text!r}, {labels[0]!r}) is a header. "
                f"Pass {option('header', True)} or {option('header', False)}."
            )


def _word_lists(texts: list[Any]) -> list[Any]:
    if all(text is None or as_words(text) is not None for text in texts):
        return list(map(as_words, texts))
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
    used = (*roles.text, roles.text_pair, roles.label, roles.group, *roles.indicators)
    others = [name for name in table.stored if name not in used]
    return [
        f"Text from column {text}{pair}, labels from {labels}",
        *[f"Columns not used: {listing(others)}"] * bool(others),
    ]
