"""fastText: `__label__x some text`."""

import re
from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.formats.json_records import is_json
from flair_ranker.data.tables.table import Places, Table

_LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def recognises(file: File) -> bool:
    filled = [line for line in file.head if line.strip()]
    labelled = sum(bool(re.search(r"(?<!\S)__label__[^\s,;]+(?!\S)", line)) for line in filled)
    return 2 * labelled > len(filled) and not is_json(file)


def read_lines(lines: list[str]) -> Table:
    filled = {number: line for number, line in enumerate(lines, start=1) if line.strip()}
    labels: list[Any] = [_LABEL.findall(line) for line in filled.values()]
    if all(len(found) <= 1 for found in labels):
        labels = [found[0] if found else None for found in labels]
    texts = [_LABEL.sub("", line).strip() for line in filled.values()]
    return Table({"text": texts, "label": labels}, text="text", label="label", places=Places("line", [*filled]))


FORMATS = [Format("fasttext", Evidence.SYNTAX, recognises, lambda file, _: read_lines(file.text.split("\n")))]
