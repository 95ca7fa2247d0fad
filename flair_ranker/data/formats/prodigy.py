"""Prodigy's JSON Lines, as `db-out` writes them: each question with its answer."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.formats.json_records import first_objects, objects_of
from flair_ranker.data.tables.annotations import note_relations, settled
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.errors import counted

_ANSWERS = ("accept", "reject", "ignore")
_INTERFACE = ("tokens", "options", "config", "answer", "relations", "versions", "score", "priority")


def _recognises(file: File) -> bool:
    records = first_objects(file)
    answered = [record for record in records if record.get("answer") in _ANSWERS]
    has_questions = any({"spans", "entities", "accept", "label", "_input_hash"} & own.keys() for own in answered)
    return 2 * len(answered) > len(records) and has_questions


def _read(file: File, options: ReadOptions) -> Table:
    table = objects_of(file)
    if "answer" in options.names:
        return table
    stored, nothing = table.stored, [None] * len(table)
    answers, views = list(map(str, stored.get("answer", nothing))), set(map(str, stored.get("_view_id", ())))
    keys = [None if key is None else str(key) for key in stored.get("_input_hash", nothing)]
    relations = sum(len(own) for own in stored.get("relations", ()) if isinstance(own, list))
    is_binary = (
        "label" in stored and "accept" not in stored and (views == {"classification"} or not table.offset_columns)
    )
    spans = (
        None
        if is_binary
        else next((name for name in ("spans", "entities", "label") if name in table.offset_columns), None)
    )
    labels = set(map(str, stored.get("label", ())))
    used = ("accept", "reject") if is_binary and len(labels) == 1 else ("accept",)

    stored = {name: cells for name, cells in stored.items() if name in options.names or not _is_interface(name)}
    table = replace(table, stored=stored, spans=spans, text="text" if "text" in stored else None)
    if spans:
        stored[spans] = [_accepted_spans(cell) for cell in stored[spans]]
    if "accept" in stored:
        is_multiple = any(isinstance(own, list) and len(own) > 1 for own in stored["accept"]) or any(
            isinstance(own, dict) and own.get("choice_style") == "multiple"
            for own in objects_of(file).stored.get("config", ())
        )
        table.label, table.states_absence = "accept", is_multiple
    elif is_binary:
        table.label = "label"
        if len(used) == 2:
            stored["label"] = [f"{'' if own == 'accept' else 'not '}{min(labels)}" for own in answers]
    rows = [row for row, answer in enumerate(answers) if answer in used]
    table, keys = table.take(rows), [keys[row] for row in rows]
    if left_out := Counter(answer if answer in _ANSWERS else "none" for answer in answers if answer not in used):
        kinds = ", ".join(f"{counted(count, 'row')} with the answer {answer!r}" for answer, count in left_out.items())
        why = " A rejected label does not say which one is right." if is_binary and "reject" in left_out else ""
        table.warnings.append(f"Left out: {kinds}.{why}")
    if spans and views == {"ner"}:
        table.warnings.append("Spans were accepted one by one, so other entities in these texts may lack their label.")
        table = _gathered(table, keys, spans)
    elif is_binary and len(used) == 1:
        table = _gathered(table, keys, "label")
    else:
        table = settled(table, keys, list(filter(None, [table.spans, table.label])))
    return note_relations(table, relations)


def _is_interface(name: str) -> bool:
    return name.startswith("_") or name in _INTERFACE


def _accepted_spans(cell: Any) -> Any:
    if not isinstance(cell, list):
        return cell or []
    return [span for span in cell if not isinstance(span, dict) or span.get("answer", "accept") == "accept"]


def _gathered(table: Table, keys: list[str | None], name: str) -> Table:
    """Each question asked for one label or span, so a text has all that were accepted."""
    firsts: dict[Hashable, int] = {}
    found: dict[int, list[Any]] = {}
    for row, (key, cell) in enumerate(zip(keys, table.stored[name], strict=True)):
        first = firsts.setdefault(row if key is None else key, row)
        found.setdefault(first, []).extend(cell if isinstance(cell, list) else [cell])
    if len(found) == len(table):
        return table
    table = table.take([*found])
    table.stored[name] = [*found.values()]
    return table


FORMATS = [Format("prodigy", Evidence.TOOL, _recognises, _read)]
