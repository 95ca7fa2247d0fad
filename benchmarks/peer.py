"""Hands data to transformer-ranker."""

import re
from typing import Any

from datasets import ClassLabel, Dataset, Features, Sequence

PEER = "transformer-ranker"


def for_peer(rows: list[dict[str, Any]], limit: int | None = None) -> Dataset:
    """The peer needs ClassLabels, drops U+FE0F from lists of words, and cuts entity types at a hyphen."""
    rows = [row for row in rows if "\ufe0f" not in "".join(row.get("tokens", ""))][:limit]
    if isinstance(rows[0]["label"], float):
        return Dataset.from_list(rows)
    if tagged := "tokens" in rows[0]:
        rows = [row | {"label": [re.sub(r"(?<=\w\w)-", "_", tag) for tag in row["label"]]} for row in rows]
    names = ClassLabel(names=sorted({name for row in rows for name in (row["label"] if tagged else [row["label"]])}))
    features = Features(Dataset.from_list(rows).features | {"label": Sequence(names) if tagged else names})
    return Dataset.from_list([features.encode_example(row) for row in rows], features=features)


def open_peer(dataset: Dataset) -> Any:
    from transformer_ranker import TransformerRanker

    pair = {"text_pair_column": "text_pair"} if "text_pair" in dataset.features else {}
    text = "tokens" if "tokens" in dataset.features else "text"
    return TransformerRanker(dataset, text_column=text, label_column="label", **pair)
