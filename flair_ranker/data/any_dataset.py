"""The source behind a `datasets` table, which may have a split column, or spans as character offsets."""

from functools import partial
from typing import Any

import datasets

from flair_ranker.data.columns import Content, named
from flair_ranker.data.dataset_source import DatasetSource
from flair_ranker.data.document_source import Documents, DocumentSource
from flair_ranker.data.features import content_of, is_list, item_of, with_class_names
from flair_ranker.data.source import Source, row_of
from flair_ranker.data.splits import choose_splits
from flair_ranker.data.tables.roles import default_spans, find_roles, unused_columns
from flair_ranker.data.tables.split_column import find_split_column
from flair_ranker.data.tables.table import Column, Table

_SAMPLED_ROWS = 500


def open_dataset(
    dataset: datasets.Dataset | datasets.DatasetDict,
    label_type: str | None,
    task: str | None,
    *,
    text_column: Column | None,
    text_pair_column: Column | None,
    label_column: Column | None,
) -> Source:
    splits = dict(dataset) if isinstance(dataset, datasets.DatasetDict) else {"train": dataset}
    train = splits[choose_splits({name: len(split) for name, split in splits.items()})[0]["train"]]
    text, pair, label = (
        named(role, column, train.column_names)
        for role, column in (
            ("text_column", text_column),
            ("text_pair_column", text_pair_column),
            ("label_column", label_column),
        )
    )
    label = label or (label_type if label_type in train.features else None)
    rows = train.with_format(None).select_columns([name for name, own in train.features.items() if _is_plain(own)])
    sampled = rows[:: max(len(rows) // _SAMPLED_ROWS, 1)] if rows.column_names else {}
    sample = Table({name: with_class_names(cells, rows.features[name]) for name, cells in sampled.items()})

    found = find_split_column(sample.columns, [text, pair, label])
    if found.name is not None and len(splits) == 1:
        found = find_split_column({found.name: _cells(train, found.name)}, [])
        splits = {name: train.select(own) for name, own in found.rows.items()}
    source: Source
    if (spans := label or default_spans(sample, task)) in sample.offset_columns:
        roles = find_roles(sample, None, task, text=text, text_pair=pair, label=spans)
        documents = {
            name: Documents(_cells(split, roles.text[0]), _cells(split, roles.label), partial(row_of, name))
            for name, split in splits.items()
        }
        source = DocumentSource(documents, label_type or roles.label)
        source.columns = {"text": [*roles.text], "label": [roles.label]}
        source.detected.insert(0, f"Text from {roles.text[0]!r}, labels from {roles.label!r} (character offsets)")
    else:
        source = DatasetSource(
            datasets.DatasetDict(splits), label_type, text_column=text, text_pair_column=pair, label_column=label
        )
    source.detected += [f"Splits by the column {found.name!r}"] * (
        found.name is not None and train not in splits.values()
    )
    used = [name for names in source.columns.values() for name in names]
    source.notes += [*found.warnings, *unused_columns(sample, used, texts=text is None, spans=label is None)]
    return source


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
