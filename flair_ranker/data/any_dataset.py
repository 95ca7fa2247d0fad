"""The source behind a `datasets` table, which may have a split column, or spans as character offsets."""

from dataclasses import replace
from functools import partial
from typing import Any

import datasets

from flair_ranker.data.columns import Content, named
from flair_ranker.data.dataset_source import DatasetSource
from flair_ranker.data.document_source import Documents, DocumentSource
from flair_ranker.data.features import content_of, is_list, item_of, with_class_names
from flair_ranker.data.source import Origin, Source, row_of
from flair_ranker.data.splits import choose_splits
from flair_ranker.data.tables import group_column
from flair_ranker.data.tables.roles import Chosen, default_spans, find_roles, unused_columns
from flair_ranker.data.tables.split_column import find_split_column
from flair_ranker.data.tables.table import Column, Table, as_cell
from flair_ranker.data.tables.trained_columns import as_trained
from flair_ranker.errors import RankerValueError, option

_SAMPLED_ROWS = 500


def open_dataset(
    dataset: datasets.Dataset | datasets.DatasetDict,
    label_type: str | None,
    task: str | None,
    columns: Chosen,
    trained: Origin | None = None,
) -> Source:
    """`trained` has the columns of a model that is to be scored on the data."""
    splits = dict(dataset) if isinstance(dataset, datasets.DatasetDict) else {"train": dataset}
    first = choose_splits({name: len(split) for name, split in splits.items()})[0]["train"]
    names = splits[first].column_names
    if trained is not None:
        columns = as_trained(Table({name: [] for name in names}), trained, columns)
    texts = [str(named("text_column", column, names)) for column in columns.texts]
    pair = named("text_pair_column", columns.text_pair, names)
    label = named("label_column", columns.label, names) or (label_type if label_type in names else None)
    text = " + ".join(texts) or None
    if len(texts) > 1:
        splits = {name: _with_joined_texts(split, texts, str(text)) for name, split in splits.items()}
    train = splits[first]
    rows = train.with_format(None).select_columns([name for name, own in train.features.items() if _is_plain(own)])
    sampled = rows[:: max(len(rows) // _SAMPLED_ROWS, 1)] if rows.column_names else {}
    sample = Table({name: with_class_names(cells, rows.features[name]) for name, cells in sampled.items()})

    found = find_split_column(sample.columns, [text, pair, label])
    if found.name is not None and len(splits) == 1:
        found = find_split_column({found.name: _cells(train, found.name)}, [])
        splits = {name: train.select(own) for name, own in found.rows.items()}
    source: DatasetSource | DocumentSource
    spans = label or default_spans(sample, task)
    if spans in sample.offset_columns:
        roles = find_roles(sample, None, task, Chosen(text, pair, spans))
        documents = {
            name: Documents(_cells(split, roles.text[0]), _cells(split, roles.label), partial(row_of, name))
            for name, split in splits.items()
        }
        source = DocumentSource(documents, label_type or roles.label)
        source.origin = Origin({"text": [*roles.text], "label": [roles.label]}, is_named=True)
        source.detected.insert(0, f"Text from {roles.text[0]!r}, labels from {roles.label!r} (character offsets)")
    else:
        source = DatasetSource(
            datasets.DatasetDict(splits), label_type, text_column=text, text_pair_column=pair, label_column=label
        )
    source.detected += [f"Splits by the column {found.name!r}"] * (
        found.name is not None and train not in splits.values()
    )
    if len(texts) > 1:
        source.origin = Origin(source.origin.columns | {"text": texts}, is_named=True)
    _add_groups(source, splits, columns.group)
    used = [name for names in source.origin.columns.values() for name in names]
    source.notes += [*found.warnings, *unused_columns(sample, used, texts=text is None, spans=label is None)]
    return source


def _add_groups(
    source: DatasetSource | DocumentSource, splits: dict[str, datasets.Dataset], given: Column | None
) -> None:
    train = splits[choose_splits({name: len(split) for name, split in splits.items()})[0]["train"]]
    taken = [name for names in source.origin.columns.values() for name in names]
    name = None if given is False else named("group_column", given, train.column_names)
    if name in taken:
        raise RankerValueError(f"{option('group_column')} {name!r} holds the texts or the labels. Name another.")
    if given is None:
        likely = [column for column in train.column_names if group_column.may_name_groups(column)]
        cells = {
            column: list(map(as_cell, _cells(train, column))) for column in likely if _is_plain(train.features[column])
        }
        if cells:
            name = group_column.find_group_column(cells, _cells(train, source.origin.columns["label"][0]), taken)
    if name is None:
        return
    for split_name, split in splits.items():
        source.group_cells[split_name] = [
            None if cell is None else str(cell) for cell in map(as_cell, _cells(split, name))
        ]
    source.origin = replace(source.origin, columns=source.origin.columns | {"group": [name]})
    source.detected.append(group_column.describe(name, is_given=given is not None))


def _with_joined_texts(split: datasets.Dataset, texts: list[str], name: str) -> datasets.Dataset:
    pieces = zip(*(_cells(split, text) for text in texts), strict=True)
    return split.add_column(name, [" ".join(map(str, filter(None, row))) for row in pieces])


def _is_plain(feature: Any) -> bool:
    """Not an image or a sound, which reading would decode."""
    if isinstance(feature, dict):
        return all(map(_is_plain, feature.values()))
    if is_list(feature):
        return _is_plain(item_of(feature))
    return content_of(feature) is not Content.OTHER or getattr(feature, "dtype", None) == "null"


def _cells(split: datasets.Dataset, name: str) -> list[Any]:
    if name not in split.features:
        return [None] * len(split)
    return list(with_class_names(split.with_format(None).select_columns(name)[:][name], split.features[name]))
