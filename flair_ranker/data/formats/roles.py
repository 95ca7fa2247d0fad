"""Tells which columns of a file hold the texts and the labels: by their names, and failing that by their cells."""

from collections import Counter
from dataclasses import dataclass
from statistics import mean
from typing import Any

from flair_ranker.data import columns as names
from flair_ranker.data.formats.labels import is_number
from flair_ranker.data.formats.table import Column, Table, spread_out
from flair_ranker.errors import RankerValueError, listing, option


@dataclass(frozen=True)
class Roles:
    text: tuple[str, ...]  # Several are joined, as a title and its body.
    text_pair: str | None
    label: str


@dataclass(frozen=True)
class _Profile:
    content: names.Content
    length: float  # In characters.
    is_prose: bool
    is_label: bool


def find_roles(
    table: Table, label_type: str | None, *, text: Column | None, text_pair: Column | None, label: Column | None
) -> Roles:
    known = list(table.columns)
    given = {
        "text": names.named("text_column", table.text if text is None else text, known),
        "text_pair": names.named("text_pair_column", text_pair, known),
        "label": names.named("label_column", label, known),
    }
    given["label"] = given["label"] or _implied_label(table, label_type)
    profiles = {name: _profile(cells) for name, cells in table.columns.items()}
    contents = {name: profile.content for name, profile in profiles.items()}
    if any(profile.is_prose for profile in profiles.values()):
        # Beside prose, review_date or word_count is not the text, whatever its name.
        for name, profile in profiles.items():
            is_plain = profile.content is names.Content.STRING and not profile.is_prose
            if is_plain and name not in (given["text"], given["text_pair"]) and not names.is_bare_text_name(name):
                contents[name] = names.Content.NUMBERS
    free = [name for name in known if name not in given.values() and not names.is_id(name)]
    for name in free if given["label"] is None else ():
        if name.casefold() in ("label", "labels") and contents[name] is names.Content.OTHER:
            raise RankerValueError(
                f"The column {name!r} is empty, or holds nested values such as character offsets, which cannot be "
                f"read. Give one value or a list of values in each row, or pass {option('label_column')}."
            )

    if given["label"] is None and not any(map(names.is_label_name, free)):
        candidates = [name for name in free if profiles[name].is_label and not names.is_bare_text_name(name)]
        given["label"] = _only_label(candidates, table)
    if given["text"] is None and not any(
        names.is_text_name(n) and contents[n] is not names.Content.NUMBERS for n in free
    ):
        others = [name for name in free if name != given["label"] and not names.is_label_name(name)]
        prose = [name for name in others if profiles[name].is_prose]
        if len(prose) == 2 and given["text_pair"] is None and not names.pair_among(prose):
            label_name = names.find_columns(contents, label_type, **given | {"text": prose[0]}).label
            shorter, longer = sorted(profiles[name].length for name in prose)
            if longer > 3 * shorter:
                return Roles(tuple(prose), None, label_name)
            return Roles((prose[0],), prose[1], label_name)
        if len(prose) == 1:
            given["text"] = prose[0]
    found = names.find_columns(contents, label_type, **given)
    return Roles((found.text,), found.text_pair, found.label)


def _implied_label(table: Table, label_type: str | None) -> str | None:
    """The column that the label type names, or else the format's own, unless the label type may mean another."""
    if label_type is None:
        return table.label
    named = next((name for name in table.columns if name.casefold() == label_type.casefold()), None)
    if named is None and table.label is not None and len(table.columns) > 2:
        raise RankerValueError(
            f"{option('label_type')} {label_type!r} is none of the columns {listing(table.columns)}. Pass "
            f"{option('label_column')} as well."
        )
    return named or table.label


def _profile(cells: list[Any]) -> _Profile:
    values = [cell for cell in spread_out(cells) if cell] or [cell for cell in cells if cell]
    if not values:
        return _Profile(names.Content.OTHER, 0, is_prose=False, is_label=False)
    content = names.Content.STRINGS if any(isinstance(value, list) for value in values) else names.Content.STRING
    strings = [value if isinstance(value, str) else " ".join(filter(None, value)) for value in values]
    length, variety = mean(map(len, strings)), len(set(strings)) / len(strings)
    if all(map(is_number, strings)):
        is_id = variety > 0.95 and len(strings) > 5 and all(string.isdecimal() for string in strings)
        return _Profile(content, length, is_prose=False, is_label=not is_id)
    # Scripts without spaces count as prose too. An id is one ASCII word that never repeats.
    wordy = mean(" " in string or not string.isascii() for string in strings) > 0.5
    is_prose = wordy and mean(sum(map(str.isalpha, string)) / len(string or " ") for string in strings) > 0.4
    is_prose = is_prose and (variety > 0.5 or length > 40)
    return _Profile(content, length, is_prose, is_label=not is_prose and (variety < 0.9 or len(strings) < 10))


def _only_label(candidates: list[str], table: Table) -> str:
    if len(candidates) == 1:
        return candidates[0]

    def describe(name: str) -> str:
        counts = Counter(str(cell)[:30] for cell in table.columns[name] if cell)
        return f"{name!r} ({len(counts):,} values, such as {listing([value for value, _ in counts.most_common(2)])})"

    problem = "Several columns could hold the labels" if candidates else "No column looks like labels"
    described = "; ".join(map(describe, (candidates or list(table.columns))[:10]))
    raise RankerValueError(f"{problem}: {described}. Pass {option('label_column')}, with a name or a position from 0.")
