"""Labels the rows of a table with a trained model, a part at a time."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from flair.data import DataPair, Relation, Sentence

from flair_ranker.data import tags
from flair_ranker.data.columns import named
from flair_ranker.data.formats.labels import as_list
from flair_ranker.data.formats.lines import from_records
from flair_ranker.data.formats.roles import Roles, find_roles
from flair_ranker.data.formats.streaming import Row, Stream
from flair_ranker.data.neighbours import Passage, placed
from flair_ranker.data.source import LabelLevel, Text, is_blank
from flair_ranker.errors import RankerValueError, listing, option
from flair_ranker.results.records import NO_LABEL
from flair_ranker.serving.predictor import PREDICTED, predict, words_read
from flair_ranker.serving.trained import Head

_ROWS_AT_ONCE, _CHARACTERS_AT_ONCE = 2000, 400_000
_NEIGHBOURS = 128  # Sentences that are kept on each side of a part, as its context.
_NEEDS_SPANS = ("span_classification", "relation_extraction")


@dataclass(frozen=True)
class Prediction:
    value: Any = None  # A class, a number, a list of classes, or a list of spans or relations as dicts.
    confidence: float | None = None
    words: Sequence[str] = ()  # With `tags`, for column format.
    tags: Sequence[str] = ()


def find_inputs(head: Head, stream: Stream, sample: Sequence[Row], given: Mapping[str, Any]) -> Roles:
    """The columns that were named, or those of the training table, or else those that look like the texts."""
    table, is_pair = from_records([row.cells for row in sample]), head.task.level is LabelLevel.PAIR
    known = {
        role: [*names]
        for role, names in head.columns.items()
        if all(n in table.columns and not n.isdecimal() for n in names)
    }
    for role in ("text", "text_pair", "label"):
        if (name := named(f"{role}_column", given.get(f"{role}_column"), [*table.columns])) is not None:
            known[role] = [name]
    if "text_pair_column" in given and not is_pair:
        raise RankerValueError(f"This model reads single texts. Leave out {option('text_pair_column')}.")
    texts = known.get("text") or ([stream.text] if stream.text else [])
    second, spans = next(iter(known.get("text_pair", ())), None), next(iter(known.get("label", ())), stream.tags)
    if not texts or (is_pair and second is None and len(table.columns) > 1):
        # Labels are not needed, so the search for them is given a column of its own.
        others = {name: cells for name, cells in table.columns.items() if name != spans}
        found = find_roles(
            replace(table, columns=others | {"\0": ["0"] * len(table)}),
            None,
            text=next(iter(texts), None),
            text_pair=second,
            label="\0",
        )
        both = [*found.text, *filter(None, [found.text_pair])]
        if not is_pair and found.text_pair is not None:
            raise RankerValueError(f"The text could be in {listing(both)}. Pass {option('text_column')}.")
        texts, second = (both[:1], next(iter(both[1:]), None)) if is_pair else (both, None)
    if is_pair and second is None:
        raise RankerValueError(
            f"This model reads pairs of texts. Give a table, and name its {option('text_column')} and "
            f"{option('text_pair_column')}."
        )
    if head.task.name in _NEEDS_SPANS:
        lists = [name for name, cells in table.columns.items() if tags.marks_spans(t for c in cells for t in _tags(c))]
        if (spans := spans or next(iter(lists), None)) is None:
            raise RankerValueError(
                "This model labels spans that it is given. Mark them with BIO tags, in column format or in "
                f"{option('label_column')}."
            )
    return Roles(tuple(texts), second, spans or "")


def label_rows(
    rows: Iterable[Row], heads: Sequence[tuple[Head, Roles]], at_once: int = _ROWS_AT_ONCE
) -> Iterator[tuple[Row, list[Prediction]]]:
    """Each row in its order, with a prediction from each head."""
    rows, after = iter(rows), list[Row]()
    before: list[Row] = []
    while part := _next_part(chain(waiting := iter(after), rows), at_once):
        margin = 0 if part[0].starts_document is None else _NEIGHBOURS
        after = list(waiting)
        after += islice(rows, max(margin - len(after), 0))
        by_head = [_label(head, roles, before, part, after) for head, roles in heads]
        yield from zip(part, map(list, zip(*by_head, strict=True)), strict=True)
        before = (before + part)[-margin:] if margin else []


def _next_part(rows: Iterator[Row], at_once: int) -> list[Row]:
    part, size = [], 0
    for row in islice(rows, at_once):
        part.append(row)
        if (
            size := size + sum(len(cell) for cell in row.cells.values() if isinstance(cell, str | list))
        ) > _CHARACTERS_AT_ONCE:
            break
    return part


def _label(head: Head, roles: Roles, before: list[Row], part: list[Row], after: list[Row]) -> list[Prediction]:
    most, passage, points, originals = words_read(head.model), Passage(), {}, {}
    for number, row in enumerate([*before, *part, *after], start=-len(before)):
        original, words = _words(head, [row.cells.get(name) for name in roles.text], most)
        if row.starts_document:
            passage.start_document()
        place = None if row.starts_document is None else passage.add(words)
        second = _words(head, [row.cells.get(roles.text_pair)], most)[1] if roles.text_pair else None
        if 0 <= number < len(part) and words and second != ():
            points[number], originals[number] = placed(Sentence(list(words)), place), original
            if second is not None:
                points[number] = DataPair(points[number], Sentence(list(second)))
            if head.task.name in _NEEDS_SPANS:
                _mark_spans(head, points[number], _tags(row.cells.get(roles.label)))
    predict(head.model, list(points.values()))
    return [_read(head, points[n], originals[n]) if n in points else Prediction() for n in range(len(part))]


def _tags(cell: Any) -> list[str]:
    if isinstance(cell, str):
        return (as_list(cell) or []) if cell.startswith("[") else cell.split()
    return [str(tag) for tag in cell or ()]


def _words(head: Head, cells: list[Any], most: int | None) -> tuple[str, tuple[str, ...]]:
    """The text that offsets refer to, and its words as training would have split them."""
    if isinstance(cell := cells[0], str) and cell.startswith(("['", '["')):
        cell = as_list(cell) or cell
    if isinstance(cell, list):
        words = tuple(str(word or " ") for word in cell)
        return " ".join(words), () if all(map(is_blank, words)) else tuple(map(_composed, words))
    text = " ".join(str(own) for own in cells if own is not None and own == own and own != "")
    if is_blank(text):
        return text, ()
    is_split = head.splits_at_spaces or head.task.name in _NEEDS_SPANS  # Each word has its tag.
    return text, tuple(_composed(text).split()) if is_split else Text.of(_composed(text), most=most).words


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).encode(errors="replace").decode()


def _mark_spans(head: Head, sentence: Sentence, marks: list[str]) -> None:
    if len(marks) != len(sentence):
        raise RankerValueError(f"{sentence.text[:60]!r} has {len(sentence)} words and {len(marks)} tags.")
    for start, stop, label in tags.decode(marks):
        sentence[start:stop].add_label(getattr(head.model, "entity_label_type", head.model.label_type), label)


def _read(head: Head, point: Any, original: str) -> Prediction:
    labels = point.get_labels(PREDICTED)
    if head.task.regression:
        return Prediction(float(labels[0].value))
    confidence = round(min(label.score for label in labels), 4) if labels else None
    if head.task.level in (LabelLevel.TEXT, LabelLevel.PAIR):
        values = [label.value for label in labels]
        return Prediction(values if head.model.multi_label else next(iter(values), NO_LABEL), confidence)
    words = [token.text for token in point]
    places = offsets(original, words)

    def extent(on: Any) -> tuple[int, int]:
        tokens = getattr(on, "tokens", [on])
        return tokens[0].idx - 1, tokens[-1].idx

    def described(on: Any) -> dict[str, Any]:
        if isinstance(on, Relation):
            return {"head": described(on.first), "tail": described(on.second)}
        start, end = places[extent(on)[0]][0], places[extent(on)[1] - 1][1]
        return {"start": start, "end": end, "text": original[start:end]}

    found = [described(own.data_point) | {"label": own.value, "confidence": round(own.score, 4)} for own in labels]
    if head.task.level is LabelLevel.RELATIONS:
        return Prediction(found, confidence)
    spans = [tags.Span(*extent(own.data_point), own.value) for own in labels]
    as_tags = tags.word_classes if head.task.name == "token_tagging" else tags.encode
    return Prediction(found, confidence, [original[start:end] for start, end in places], as_tags(spans, len(words)))


def offsets(text: str, words: Sequence[str]) -> list[tuple[int, int]]:
    """Where each word lies in the text. On the way, accents were composed and Flair dropped or replaced characters."""
    letters, places = [], []  # Each character of the decomposed text, and the one that it came from.
    for place, character in enumerate(text):
        if "\x80" <= character <= "\x9f":  # Flair reads these as Windows-1252.
            character = bytes([ord(character)]).decode("cp1252", "ignore")
        for letter in unicodedata.normalize("NFD", character.encode(errors="replace").decode()):
            letters.append(letter)
            places.append(place)
    decomposed, at = "".join(letters), 0
    found: list[tuple[int, int]] = []
    for word in words:
        own = []
        for letter in unicodedata.normalize("NFD", word):
            if not unicodedata.combining(letter) and (match := decomposed.find(letter, at)) >= 0:
                own.append(match)
                at = match + 1
        while own and at < len(decomposed) and unicodedata.combining(decomposed[at]):
            own.append(at)
            at += 1
        last = found[-1][1] if found else 0
        found.append((places[own[0]], places[own[-1]] + 1) if own else (last, last))
    return found
