"""Formats with one example on each line: JSON Lines, fastText, and texts beside their labels."""

import json
import re
import unicodedata
from typing import Any

from flair_ranker.data.columns import is_known_name
from flair_ranker.data.formats.table import Table
from flair_ranker.data.source import Skip, label_value
from flair_ranker.errors import RankerValueError

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def as_cell(value: Any) -> Any:
    """A typed value as a string, a list of them or None. What is nested deeper is no text or label."""
    if isinstance(value, list):
        return None if any(isinstance(item, list | dict | tuple) for item in value) else list(map(as_cell, value))
    cell = Skip.MISSING_LABEL if isinstance(value, dict | bytes | tuple) else label_value(value)
    return None if isinstance(cell, Skip) else unicodedata.normalize("NFC", cell)


def from_records(records: list[dict[str, Any]]) -> Table:
    names = dict.fromkeys(name for record in records for name in record)
    return Table({name: [as_cell(record.get(name)) for record in records] for name in names}, named=True)


def read_json(text: str) -> Table:
    """One object on each line, or one array of objects."""
    is_array = text.lstrip().startswith("[")
    numbered = enumerate([text] if is_array else text.split("\n"), start=1)
    return from_records([record for n, line in numbered for record in json_records(line, n, is_array=is_array)])


def json_records(line: str, number: int, *, is_array: bool) -> list[dict[str, Any]]:
    try:
        records: list[Any] = json.loads(line) if is_array else [json.loads(line)] if line.strip() else []
    except json.JSONDecodeError as error:
        raise RankerValueError(
            f"Line {number + error.lineno - 1} is not valid JSON: {error.msg}. Write one object on each line."
        ) from error
    if not all(isinstance(record, dict) for record in records):
        raise RankerValueError('Each JSON record must be an object, such as {"text": "...", "label": "..."}.')
    return records


def looks_like_fasttext(lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    return 2 * sum(bool(re.search(r"(?<!\S)__label__[^\s,;]+(?!\S)", line)) for line in filled) > len(filled)


def read_fasttext(lines: list[str]) -> Table:
    filled = [line for line in lines if line.strip()]
    labels: list[Any] = [_FASTTEXT_LABEL.findall(line) for line in filled]
    if all(len(found) <= 1 for found in labels):
        labels = [found[0] if found else None for found in labels]
    texts = [_FASTTEXT_LABEL.sub("", line).strip() for line in filled]
    return Table({"text": texts, "label": labels}, named=True, text="text", label="label")


def read_parallel(texts: str, labels: str) -> Table:
    """Line n of one file labels line n of the other, so empty lines count."""
    text_lines, label_lines = (content.removesuffix("\n").split("\n") for content in (texts, labels))
    filled = [len(content.rstrip().split("\n")) for content in (texts, labels)]
    rows = max(filled)
    if min(len(text_lines), len(label_lines)) < rows:
        raise RankerValueError(
            f"There are {filled[0]:,} lines of text and {filled[1]:,} of labels. Each text needs a line in both."
        )
    start = int(
        is_known_name(text_lines[0]) and is_known_name(label_lines[0]) and label_lines.count(label_lines[0]) == 1
    )
    columns = [[line.strip() or None for line in lines[start:rows]] for lines in (text_lines, label_lines)]
    return Table(
        dict(zip(("text", "label"), columns, strict=True)),
        named=True,
        text="text",
        label="label",
        detected=["header in line 1"] * start,
    )
