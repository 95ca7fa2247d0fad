"""From spans as character offsets to words and their tags."""

import unicodedata
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from flair_ranker.data import tags, words
from flair_ranker.data.span_cells import Offsets


class Unit(NamedTuple):
    """How a tool counted. A browser counts an emoji twice, and may have made one character of CR LF."""

    is_utf16: bool = False
    joins_crlf: bool = False


_UNITS = (Unit(), Unit(is_utf16=True), Unit(joins_crlf=True), Unit(is_utf16=True, joins_crlf=True))


class MisfitError(ValueError):
    """A span lies outside its text, or on other words than it says."""


class Tagged(NamedTuple):
    sentences: list[tuple[tuple[str, ...], tuple[str, ...]]]  # The words, and their BIO tags.
    overlapping: list[str]  # The texts of the spans that were left out.
    discontinuous: list[str]
    within_words: list[str]


def with_exclusive_ends(text: str, spans: list[Offsets]) -> list[Offsets]:
    """Some corpora give a span's last character as its end. Only the span's own text can show that."""
    return [
        span._replace(end=span.end + 1)
        if span.end < len(text) and text[span.start : span.end + 1] in (span.text, span.entity)
        else span
        for span in spans
    ]


def fitting_units(text: str, spans: Sequence[Offsets]) -> Sequence[Unit]:
    """Those in which the spans best cover their own text, or whole words."""
    if "\r\n" not in text and (text.isascii() or max(text) <= "\uffff"):
        return _UNITS
    fits = {unit: sum(_fit(text, span) for span in in_code_points(text, spans, unit)) for unit in _UNITS}
    return [unit for unit, fit in fits.items() if fit == max(fits.values())]


def units_by_evidence(fitting: Iterable[Sequence[Unit]], *, is_utf16: bool) -> list[Unit]:
    """First the unit that fits most texts. On a tie, the tool's own."""
    counts = Counter(unit for units in fitting for unit in units)
    return sorted(_UNITS, key=lambda unit: (-counts[unit], unit.joins_crlf, unit.is_utf16 != is_utf16))


def is_undecided(
    texts: Sequence[str], spans: Sequence[Sequence[Offsets] | None], fitting: Sequence[Sequence[Unit]]
) -> bool:
    """Whether UTF-16 units would give other spans than code points, which fit just as well."""
    utf16 = Unit(is_utf16=True)
    return all((Unit() in own) == (utf16 in own) for own in fitting) and any(
        own and in_code_points(text, own, utf16) != own for text, own in zip(texts, spans, strict=True)
    )


def in_code_points(text: str, spans: Sequence[Offsets], unit: Unit) -> Sequence[Offsets]:
    """An offset past the end, or within a character, becomes -1."""
    if not spans or not ((unit.is_utf16 and not text.isascii()) or (unit.joins_crlf and "\r\n" in text)):
        return spans
    places, counted = {0: 0}, 0
    for place, character in enumerate(text):
        if not (unit.joins_crlf and text.startswith("\r\n", place)):
            counted += 2 if unit.is_utf16 and character > "\uffff" else 1
            places[counted] = place + 1
    return [span._replace(start=places.get(span.start, -1), end=places.get(span.end, -1)) for span in spans]


def in_utf16(text: str, offset: int) -> int:
    return len(text[:offset].encode("utf-16-le", "surrogatepass")) // 2


def _fit(text: str, span: Offsets) -> int:
    if not 0 <= span.start < span.end <= len(text):
        return -2
    covered = text[span.start : span.end]
    if span.text is not None:
        return 2 if covered == span.text else 1 if _letters(covered) == _letters(span.text) else -2
    return int(
        covered == covered.strip() and not _is_within_word(text, span.start) and not _is_within_word(text, span.end)
    )


def _letters(text: str) -> str:
    """Tools escape a span's line breaks, and some corpora drop its quotes."""
    return "".join(
        filter(str.isalnum, unicodedata.normalize("NFKD", text.replace("\\n", "").replace("\\r", "")).casefold())
    )


def _is_within_word(text: str, offset: int) -> bool:
    around = text[offset - 1 : offset + 1] if 0 < offset < len(text) else ""
    return around.isalnum() and not words.UNSPACED.search(around)


def tagged(text: str, given: Sequence[Offsets], unit: Unit) -> Tagged:
    """A word is split where a span starts or ends inside it."""
    spans: list[Offsets] = []
    discontinuous = []
    for as_given, span in zip(given, in_code_points(text, given, unit), strict=True):
        covered = text[span.start : span.end]
        if _fit(text, span) < 0 or not words.mended(covered).strip():
            raise MisfitError(_describe_misfit(text, as_given, span))
        start = span.start + len(covered) - len(covered.lstrip())
        span = span._replace(start=start, end=start + len(covered.strip()))
        if span.is_continued and spans[-1].end <= start and not text[spans[-1].end : start].strip():
            spans[-1] = spans[-1]._replace(end=span.end)  # brat breaks a span at the end of a line.
            continue
        if span.is_continued and not spans[-1].is_continued:
            discontinuous.append(f"{text[spans[-1].start : spans[-1].end]} ... {covered}")
        spans.append(span)
    distinct = list(dict.fromkeys(tags.Span(*span[:3]) for span in spans))
    kept = set(tags.without_overlaps(distinct))

    extents, starts = words.split_document(text)
    edges = sorted({edge for span in kept for edge in span[:2]})
    extents = [
        piece
        for start, end in extents
        for piece in pairwise([start, *edges[bisect_right(edges, start) : bisect_left(edges, end)], end])
    ]
    firsts = [start for start, _ in extents]
    on_words = [tags.Span(bisect_left(firsts, start), bisect_left(firsts, end), label) for start, end, label in kept]
    on_words = [span for span in on_words if span.start < span.stop]
    marks, found = tags.encode(on_words, len(extents)), [words.word_at(text, extent) for extent in extents]
    parts = words.cut(extents, starts, {word for span in on_words for word in range(span.start + 1, span.stop)})
    return Tagged(
        [(tuple(found[part.start : part.stop]), marks[part.start : part.stop]) for part in parts],
        [text[span.start : span.stop] for span in distinct if span not in kept],
        discontinuous,
        [
            text[span.start : span.stop]
            for span in distinct
            if span in kept and (_is_within_word(text, span.start) or _is_within_word(text, span.stop))
        ],
    )


def _describe_misfit(text: str, given: Offsets, span: Offsets) -> str:
    where = f"the span from {given.start} to {given.end}"
    if not 0 <= span.start <= span.end <= len(text):
        return f"{where} does not lie within the text's {len(text):,} characters"
    covered = text[span.start : span.end]
    return f"{where} covers {covered[:40]!r}" + (
        f" and not {given.text[:40]!r}" if given.text else ", which is no word"
    )
