"""Keeps as many of a large corpus's rows as a time budget can check and use."""

import random
from collections.abc import Sequence

from flair_ranker.budget import Budget
from flair_ranker.data.tables.table import Table, spread_out

# Checking so much text takes about a tenth of a second, and training on it several seconds or more. It is a fixed
# rate and not a timing, so that the same call gets the same rows, and can go on from its checkpoint.
_CHARACTERS_A_SECOND = 250_000
_CHARACTERS_FOR_A_ROW = 100  # What a row costs beside its text.
_SENTENCES_IN_A_RUN = 16  # Running text is kept in runs, so that a sentence keeps its context.
_FEWEST_ROWS = 1000


def thinned(tables: Sequence[Table], budget: Budget) -> list[Table]:
    """The tables, or a seeded part of the largest, with a warning. A small one leaves the others more."""
    if not budget.is_limited:
        return list(tables)
    sizes = [_characters(table) for table in tables]
    room = _CHARACTERS_A_SECOND * budget.total
    kept = list(tables)
    for place, number in enumerate(sorted(range(len(tables)), key=sizes.__getitem__)):
        share = room / (len(tables) - place)
        table = tables[number]
        if sizes[number] > share and len(table) > _FEWEST_ROWS:
            kept[number] = _part(table, max(int(len(table) * share / sizes[number]), _FEWEST_ROWS))
            kept[number].warnings.append(
                f"The {budget.name} has time for only a part of it, so {len(kept[number]):,} of {len(table):,} rows "
                "were drawn at random."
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


def _part(table: Table, rows: int) -> Table:
    length = 1 if table.document_starts is None else _SENTENCES_IN_A_RUN
    starts = sorted(random.Random(0).sample(range(0, len(table), length), rows // length))
    chosen = [row for start in starts for row in range(start, min(start + length, len(table)))]
    part = table.take(chosen)
    if table.document_starts is not None:  # No context reaches across a gap.
        after_a_gap = {place for place in range(1, len(chosen)) if chosen[place] != chosen[place - 1] + 1}
        part.document_starts = after_a_gap | (part.document_starts or set())
    return part
