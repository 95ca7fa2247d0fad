"""Labels the rows of a table with a trained model, a part at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, NamedTuple

from flair.data import DataPair, Relation, Sentence

from flair_ranker.data import tags
from flair_ranker.data import words as splitting
from flair_ranker.data.columns import named
from flair_ranker.data.neighbours import Passage, placed
from flair_ranker.data.offsets import MisfitError, fitting_units, in_utf16, tagged, units_by_evidence
from flair_ranker.data.source import LabelLevel, Text, is_blank
from flair_ranker.data.span_cells import NoSpansError, spans_in
from flair_ranker.data.streaming import Row, Stream
from flair_ranker.data.tables.labels import as_list
from flair_ranker.data.tables.roles import Roles, find_roles
from flair_ranker.data.tables.table import Table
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
    table, is_pair = Table.of([row.cells for row in sample]), head.task.level is LabelLevel.PAIR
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
            Table(others | {"\0": ["0"] * len(table)}),
            None,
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
        if (spans := spans or next(iter([*lists, *table.offset_columns]), None)) is None:
            raise RankerValueError(
                "This model labels spans that it is given. Give their offsets, or mark them with BIO tags, in column "
                f"format or in {option('label_column')}."
            )
    return Roles(tuple(texts), second, spans or "")


def label_rows(
    rows: Iterable[Row], heads: Sequence[tuple[Head, Roles]], at_once: int = _ROWS_AT_ONCE, *, is_utf16: bool = False
) -> Iterator[tuple[Row, list[Prediction]]]:
    """Each row in its order, with a prediction from each head. Offsets count code points, or else UTF-16 units."""
    rows, after = iter(rows), list[Row]()
    before: list[Row] = []
    while part := _next_part(chain(waiting := iter(after), rows), at_once):
        margin = 0 if part[0].starts_document is None else _NEIGHBOURS
        after = list(waiting)
        after += islice(rows, max(margin - len(after), 0))
        by_head = [_label(head, roles, before, part, after, is_utf16) for head, roles in heads]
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


class _Input(NamedTuple):
    text: str  # That offsets refer to.
    words: tuple[str, ...]  # As training would have split it.
    extents: list[splitting.Extent] | None = None
    parts: Sequence[range] = ()  # The sentences of a long document, for a model that was trained on such.


def _label(
    head: Head, roles: Roles, before: list[Row], part: list[Row], after: list[Row], is_utf16: bool
) -> list[Prediction]:
    most, passage = words_read(head.model), Passage()
    points: dict[int, tuple[_Input, list[Any]]] = {}
    for number, row in enumerate([*before, *part, *after], start=-len(before)):
        given = _input(head, [row.cells.get(name) for name in roles.text], most)
        marks: list[str] = []
        if head.task.name in _NEEDS_SPANS:
            given, marks = _with_marks(given, row.cells.get(roles.label), is_utf16)
        if row.starts_document:
            passage.start_document()
        place = None if row.starts_document is None else passage.add(given.words)
        second = _input(head, [row.cells.get(roles.text_pair)], most).words if roles.text_pair else None
        if not (0 <= number < len(part) and given.words and second != ()):
            continue
        if len(given.parts) > 1:
            document, sentences = Passage(), [given.words[own.start : own.stop] for own in given.parts]
            points[number] = given, [placed(Sentence(list(words)), document.add(words)) for words in sentences]
            continue
        point = placed(Sentence(list(given.words)), place)
        if head.task.name in _NEEDS_SPANS:
            _mark_spans(head, point, marks)
        points[number] = given, [point if second is None else DataPair(point, Sentence(list(second)))]
    predict(head.model, [point for _, own in points.values() for point in own])
    return [_read(head, *points[n], is_utf16) if n in points else Prediction() for n in range(len(part))]


def _with_marks(given: _Input, cell: Any, is_utf16: bool) -> tuple[_Input, list[str]]:
    """The words and the tags of the spans that are to be labelled."""
    try:
        spans = spans_in(cell) or []
    except NoSpansError:
        return given, _tags(cell)
    units = fitting_units(given.text, spans)
    try:
        sentences = tagged(given.text, spans, min(units, key=lambda unit: unit.is_utf16 != is_utf16)).sentences
    except MisfitError as error:
        raise RankerValueError(f"In {given.text[:60]!r}, {error}. Mend its offsets.") from error
    words = tuple(word for own, _ in sentences for word in own)
    return _Input(given.text, words), [mark for _, marks in sentences for mark in marks]


def _tags(cell: Any) -> list[str]:
    if isinstance(cell, str):
        return (as_list(cell) or []) if cell.startswith("[") else cell.split()
    return [str(tag) for tag in cell or ()]


def _input(head: Head, cells: list[Any], most: int | None) -> _Input:
    if isinstance(cell := cells[0], str) and cell.startswith(("['", '["')):
        cell = as_list(cell) or cell
    if isinstance(cell, list):
        words = tuple(str(word or " ") for word in cell)
        return _Input(" ".join(words), () if all(map(is_blank, words)) else tuple(map(splitting.composed, words)))
    text = " ".join(str(own) for own in cells if own is not None and own == own and own != "")
    if is_blank(text):
        return _Input(text, ())
    if head.task.name in _NEEDS_SPANS or (
        head.splits_at_spaces and not head.splits_documents
    ):  # Each word has its tag.
        return _Input(text, tuple(splitting.composed(text).split()))
    if head.splits_documents:
        extents, starts = splitting.split_document(text)
        return _Input(
            text, tuple(splitting.word_at(text, own) for own in extents), extents, splitting.cut(extents, starts)
        )
    return _Input(text, Text.of(splitting.composed(text), most=most).words)


def _mark_spans(head: Head, sentence: Sentence, marks: list[str]) -> None:
    if len(marks) != len(sentence):
        raise RankerValueError(f"{sentence.text[:60]!r} has {len(sentence)} words and {len(marks)} tags.")
    for start, stop, label in tags.decode(marks):
        sentence[start:stop].add_label(getattr(head.model, "entity_label_type", head.model.label_type), label)


def _read(head: Head, given: _Input, points: list[Any], is_utf16: bool) -> Prediction:
    labels = [label for point in points for label in point.get_labels(PREDICTED)]
    if head.task.regression:
        return Prediction(float(labels[0].value))
    confidence = round(min(label.score for label in labels), 4) if labels else None
    if head.task.level in (LabelLevel.TEXT, LabelLevel.PAIR):
        values = [label.value for label in labels]
        return Prediction(values if head.model.multi_label else next(iter(values), NO_LABEL), confidence)
    numbers = {id(token): number for number, token in enumerate(token for point in points for token in point)}
    text, extents = given.text, given.extents or splitting.locate(given.text, [token.text for token in points[0]])

    def words_of(on: Any) -> tuple[int, int]:
        tokens = getattr(on, "tokens", [on])
        return numbers[id(tokens[0])], numbers[id(tokens[-1])] + 1

    def described(on: Any) -> dict[str, Any]:
        if isinstance(on, Relation):
            return {"head": described(on.first), "tail": described(on.second)}
        start, end = extents[words_of(on)[0]][0], extents[words_of(on)[1] - 1][1]
        offsets = (in_utf16(text, start), in_utf16(text, end)) if is_utf16 else (start, end)
        return {"start": offsets[0], "end": offsets[1], "text": text[start:end]}

    found = [described(own.data_point) | {"label": own.value, "confidence": round(own.score, 4)} for own in labels]
    if head.task.level is LabelLevel.RELATIONS:
        return Prediction(found, confidence)
    spans = [tags.Span(*words_of(own.data_point), own.value) for own in labels]
    as_tags = tags.word_classes if head.task.name == "token_tagging" else tags.encode
    return Prediction(found, confidence, [text[start:end] for start, end in extents], as_tags(spans, len(extents)))


def counts_utf16(stream: Stream, sample: Sequence[Row], roles: Roles) -> bool:
    """Whether the input's own spans do, or else the tool that it came from."""
    table, fitting = Table.of([row.cells for row in sample]), []
    for name in table.offset_columns[:1]:
        for text, cell in zip(table.stored[roles.text[0]], table.stored[name], strict=True):
            with suppress(NoSpansError):
                fitting.append(fitting_units(str(text), spans_in(cell) or ()))
    return units_by_evidence(fitting, is_utf16=stream.is_utf16)[0].is_utf16
