"""spaCy's JSON forms: `[text, {"entities": ...}]`, what `Doc.to_json` gives, `cats`, and version 2's training files."""

from typing import Any

from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.formats.json_records import first_objects, is_json, values_of
from flair_ranker.data.tables.table import Places, ReadOptions, Table
from flair_ranker.errors import RankerValueError


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)


def _values(file: File) -> tuple[list[Any], Places]:
    """Annotation tools for spaCy put the pairs under "annotations", with null for a text that was passed over."""
    values, places = values_of(file)
    inner = values[0].get("annotations") if len(values) == 1 and isinstance(values[0], dict) else None
    if isinstance(inner, list) and any(map(_is_pair, inner)):
        return [value or {} for value in inner], Places("record", range(1, len(inner) + 1))
    return values, places


def _recognises(file: File) -> bool:
    return is_json(file) and (
        any(map(_is_pair, _values(file)[0][:20]))
        or any(
            "label" not in own and (isinstance(own.get("cats"), dict) or "ents" in own or _is_training_file(own))
            for own in first_objects(file)
        )
    )


def _is_training_file(record: dict[str, Any]) -> bool:
    paragraphs = record.get("paragraphs")
    return isinstance(paragraphs, list) and any(isinstance(own, dict) and "sentences" in own for own in paragraphs)


def _read(file: File, options: ReadOptions) -> Table:
    values, places = _values(file)
    try:
        if any(map(_is_training_file, first_objects(file))):
            table = _training_table([own for document in values for own in document["paragraphs"]])
        else:
            table = Table.of(
                [{"text": own[0]} | own[1] if _is_pair(own) else dict(own) for own in values], places=places
            )
            for name in ("tokens", "sents"):  # They have offsets too.
                table.stored.pop(name, None)
        if "cats" in table.stored:
            cats = [
                [name for name, value in own.items() if float(value or 0) >= 0.5] if own else None
                for own in table.stored["cats"]
            ]
            table.stored["cats"] = cats
            table.label, table.states_absence = "cats" if any(cats) else table.label, True
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RankerValueError(f"A record is not laid out as spaCy's ({error!r}). Mend or remove it.") from error
    table.spans = table.spans or next(iter(table.offset_columns), None)
    return table


def _training_table(paragraphs: list[dict[str, Any]]) -> Table:
    """Its words have BILOU tags, and "-" where they were not annotated."""
    sentences = [sentence["tokens"] for paragraph in paragraphs for sentence in paragraph["sentences"]]
    columns: dict[str, list[Any]] = {"text": [[token["orth"] for token in tokens] for tokens in sentences]}
    for name in ("ner", "tag", "pos"):
        if any(token.get(name, "-") not in ("-", "O", "") for tokens in sentences for token in tokens):
            columns[name] = [
                [None if own.get(name) == "-" else own.get(name) for own in tokens] for tokens in sentences
            ]
    if "ner" not in columns and any(own.get("cats") for own in paragraphs):
        texts = [
            own.get("raw") or " ".join(t["orth"] for s in own["sentences"] for t in s["tokens"]) for own in paragraphs
        ]
        cats = [{cat["label"]: cat["value"] for cat in own.get("cats", ())} for own in paragraphs]
        return Table({"text": texts, "cats": cats}, text="text")
    return Table(columns, text="text", label=next(iter([*columns][1:]), None))


FORMATS = [Format("spacy", Evidence.TOOL, _recognises, _read)]
