"""Label Studio's exports: JSON with a task in each record, and JSON-MIN, CSV and TSV with an annotation in each."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats import delimited
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.formats.json_records import first_objects, is_json, objects_of
from flair_ranker.data.tables.annotations import note_relations, settled
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.errors import RankerValueError, counted, listing, option

_BOOKKEEPING = ("annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement")


def _is_task(record: dict[str, Any]) -> bool:
    has_work = bool({"annotations", "completions", "predictions"} & record.keys())
    return isinstance(record.get("data"), dict) and (has_work or record.keys() <= {"id", "data", "meta"})


def _recognises(file: File) -> bool:
    if is_json(file):
        return any(
            _is_task(record) or {"annotation_id", "annotator"} <= record.keys() for record in first_objects(file)
        )
    return {"annotation_id", "annotator"} <= set(re.findall(r"\w+", file.head[0]))


def _read(file: File, options: ReadOptions) -> Table:
    table = objects_of(file) if is_json(file) else delimited.read(file, options)
    if not any(map(_is_task, first_objects(file))):
        return _from_annotations(table, options)
    try:
        return _from_tasks(table, options)
    except (AttributeError, TypeError, KeyError) as error:
        raise RankerValueError(
            f"A task's annotations are not laid out as Label Studio's ({error}). Export the project as JSON again."
        ) from error


def _from_annotations(table: Table, options: ReadOptions) -> Table:
    """An annotation without spans has an empty cell."""
    is_done = [bool(cell) for cell in table.stored.get("annotation_id", [True] * len(table))]
    stored = {name: cells for name, cells in table.stored.items() if name not in _BOOKKEEPING or name in options.names}
    for name, cells in stored.items():
        if name in table.offset_columns:
            stored[name] = [(cell or []) if done else None for cell, done in zip(cells, is_done, strict=True)]
        elif list in set(map(type, lists := list(map(_choices, cells)))) and lists != cells:
            stored[name] = [
                own if isinstance(own, list) else [own] if own else [] if done else None
                for own, done in zip(lists, is_done, strict=True)
            ]
            table.states_absence = True
    table = replace(table, stored=stored, spans=next(iter(table.offset_columns), None))
    keys = [None if cell in (None, "") else str(cell) for cell in stored.get("id", [None] * len(table))]
    return settled(table, keys, [*stored])


def _choices(cell: Any) -> Any:
    """Several choices are {"choices": [...]}, and one is its name."""
    if isinstance(cell, str) and cell.startswith('{"choices"'):
        with suppress(ValueError):
            cell = json.loads(cell)
    return cell["choices"] if isinstance(cell, dict) and "choices" in cell else cell


def _from_tasks(tasks: Table, options: ReadOptions) -> Table:
    rows, records = [], []
    kinds: dict[str, str] = {}  # For each control of the labelling interface, "spans", "choices" or "value".
    targets: Counter[str] = Counter()
    unread: Counter[str] = Counter()
    cancelled = 0
    for row, task in enumerate(tasks.records()):
        given = task.get("annotations") or task.get("completions") or []
        done = [own for own in given if not (own.get("was_cancelled") or own.get("skipped"))]
        cancelled += len(given) - len(done)
        done = [own for own in done if own.get("ground_truth")] or done
        for annotation in sorted(done, key=lambda own: str(own.get("updated_at") or "")) or [None]:
            results = annotation and annotation.get("result")
            targets.update(str(own.get("to_name")) for own in results or ())
            rows.append(row)
            records.append(None if annotation is None else _controls(results or [], kinds, unread))

    fields = Table.of([{"id": task.get("id")} | task["data"] for task in tasks.records()], places=tasks.places)
    table = fields.take(rows)
    for name, kind in kinds.items():
        cells = [None if own is None else own.get(name, None if kind == "value" else []) for own in records]
        if kind == "choices" and all(len(cell or ()) < 2 for cell in cells):
            cells = [cell[0] if cell else None for cell in cells]
        table.stored[name] = cells
    table.text = next(
        (name for name in targets if len(targets) == 1 and name in table.stored and name not in kinds), None
    )
    table.spans = next((name for name, kind in kinds.items() if kind == "spans"), None)
    table.label = next((name for name, kind in kinds.items() if kind != "spans"), None)
    table.states_absence = True
    if (others := [name for name in kinds if name not in (table.spans, table.label)]) and not options.names:
        table.warnings.append(f"The labels {listing(others)} are not used. To use one, pass {option('label_column')}.")
    if cancelled:
        table.warnings.append(f"Left out: {counted(cancelled, 'cancelled annotation')}.")
    relations = unread.pop("relation", 0)
    if unread:
        table.warnings.append(f"Not read: {counted(unread.total(), 'result')} of the types {listing(unread)}.")
    if not kinds and not unread:
        table.label, table.stored["label"] = "label", [None] * len(table)  # Nothing is annotated.
    return note_relations(settled(table, rows, [*kinds]), relations)


def _controls(results: list[dict[str, Any]], kinds: dict[str, str], unread: Counter[str]) -> dict[str, Any]:
    """What one annotation says, by the name of each control."""
    found: dict[str, Any] = {}
    for result in results:
        value, name = result.get("value") or {}, str(result.get("from_name", "label"))
        # In HTML and in paragraphs, "start" names an element, and "startOffset" counts within it.
        if "start" in value and "startOffset" not in value and ("labels" in value or "choices" in value):
            kinds[name] = "spans"
            span = {key: value.get(key) for key in ("start", "end", "text")}
            found.setdefault(name, []).append(span | {"labels": value.get("labels") or value.get("choices") or []})
        elif "start" not in value and ("choices" in value or "taxonomy" in value):
            kinds[name] = "choices"
            paths = value.get("choices") or value.get("taxonomy") or []
            found[name] = [own if isinstance(own, str) else "/".join(own) for own in paths]
        elif "start" not in value and (
            key := next((key for key in ("rating", "number", "selected") if key in value), None)
        ):
            kinds[name], found[name] = "value", value[key]
        else:
            unread[str(result.get("type"))] += 1
    return found


FORMATS = [Format("label-studio", Evidence.TOOL, _recognises, _read, delimited.OPTIONS)]
