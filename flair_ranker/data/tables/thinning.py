"""Keeps as many of a large corpus's rows as a time budget can check and use."""

import random
from collections.abc import Sequence
from typing import Any

from flair_ranker.budget import Budget
from flair_ranker.data.tables.table import Table, spread_out

# Checking so much text takes about a tenth of a second, and training on it several seconds or more. It is a fixed
# rate and not a timing, so that the same call gets the same rows, and can go on from its checkpoint.
_CHARACTERS_A_SECOND = 250_000
_CHARACTERS_FOR_A_ROW = 100  # What a row costs beside its text.
_SENTENCES_IN_A_RUN = 16  # Running text is kept in runs, so that a sentence keeps its context.
_FEWEST_ROWS = 1000
_KEPT_OF_A_CLASS = 10
_MOST_FOR_RARE = 0.25  # Times the rows that are drawn. Numbers to predict are all rare.


def thinned(tables: Sequence[Table], label: str, budget: Budget) -> list[Table]:
    """The tables, or a seeded part of the largest, with a warning. A small one leaves the others more.

    `label` is the column whose rare values must not be lost.
    """
    if not budget.is_limited:
        return list(tables)
    sizes = [_characters(table) for table in tables]
    room = _CHARACTERS_A_SECOND * budget.total
    kept = list(tables)
    for place, number in enumerate(sorted(range(len(tables)), key=sizes.__getitem__)):
        share = room / (len(tables) - place)
        table = tables[number]
        if sizes[number] > share and len(table) > _FEWEST_ROWS:
            kept[number] = _part(table, label, max(int(len(table) * share / sizes[number]), _FEWEST_ROWS))
            kept[number].warnings.append(
                f"The {budget.name} has time for only a part of it, so {len(kept[number]):,} of {len(table):,} rows "
                "were drawn at random, with some of every class."
            )
        room -= min(sizes[number], share)
    return kept


def _characters(table: Table) -> float:
    """Estimated from some of its rows."""
    in_a_row = float(_CHARACTERS_FOR_A_ROW)
    for cells in table.stored.values():
        sample = spread_out(cells)
        in_a_row += sum(len(str(cell)) for cell in sample) / max(len(sample), 1)
    return in_a_row * len(table)


def _part(table: Table, label: str, rows: int) -> Table:
    length = 1 if table.document_starts is None else _SENTENCES_IN_A_RUN
    starts = set(random.Random(0).sample(range(0, len(table), length), rows // length))
    rare = _rows_of_rare_classes(table.columns.get(label, []), rows / len(table), int(_MOST_FOR_RARE * len(starts)))
    starts.update(row - row % length for row in rare)
    chosen = [row for start in sorted(starts) for row in range(start, min(start + length, len(table)))]
    part = table.take(chosen)
    if table.document_starts is not None:  # No context reaches across a gap.
        after_a_gap = {place for place in range(1, len(chosen)) if chosen[place] != chosen[place - 1] + 1}
        part.document_starts = after_a_gap | (part.document_starts or set())
    return part


def _rows_of_rare_classes(cells: Sequence[Any], share: float, most: int) -> list[int]:
    """Some rows of each class of which a random `share` would hold only a few. One of each comes first."""
    members: dict[Any, list[int]] = {}
    for row, cell in enumerate(cells):
        for name in set(cell) if isinstance(cell, list) else [cell]:
            members.setdefault(name, []).append(row)
    rare = [rows for rows in members.values() if share * len(rows) < _KEPT_OF_A_CLASS]
    random.Random(0).shuffle(rare)
    return [rows[place] for place in range(_KEPT_OF_A_CLASS) for rows in rare if place < len(rows)][:most]
