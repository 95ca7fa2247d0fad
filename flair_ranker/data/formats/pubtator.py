"""PubTator: `id|t|title`, `id|a|abstract`, and a line for each mention. Its offsets count one space between the two."""

import re
from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.span_cells import Offsets
from flair_ranker.data.tables.annotations import note_relations
from flair_ranker.data.tables.table import Places, ReadOptions, Table
from flair_ranker.errors import RankerValueError

_PASSAGE = re.compile(r"([^\s|]+)\|([ta])\|(.*)")


def _recognises(file: File) -> bool:
    matches = [_PASSAGE.fullmatch(line) for line in file.head[:20] if line.strip()][:2]
    return [match and match[2] for match in matches] == ["t", "a"]


def _read(file: File, options: ReadOptions) -> Table:
    records: list[dict[str, Any]] = []
    starts, relations = [], 0
    for number, line in enumerate(re.split(r"\r*\n" if "\n" in file.stored else "\r", file.stored), start=1):
        cells, passage = line.split("\t"), _PASSAGE.fullmatch(line)
        is_known = bool(records) and (passage[1] if passage else cells[0]) == records[-1]["id"]
        if passage and passage[2] == "t":
            records.append({"id": passage[1], "text": passage[3], "entities": []})
            starts.append(number)
        elif passage and is_known:
            records[-1]["text"] += " " + passage[3]
        elif is_known and len(cells) > 4 and cells[1].isdecimal() and cells[2].isdecimal():
            records[-1]["entities"].append(Offsets(int(cells[1]), int(cells[2]), cells[4].strip(), cells[3]))
        elif is_known and len(cells) > 3 and not cells[1].isdecimal():
            relations += 1
        elif line.strip():
            raise RankerValueError(
                f"Line {number} is no title, abstract or annotation of the document above it: {line[:60]!r}. Mend it."
            )
    return note_relations(Table.of(records, text="text", spans="entities", places=Places("line", starts)), relations)


FORMATS = [Format("pubtator", Evidence.TOOL, _recognises, _read)]
