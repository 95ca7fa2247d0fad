"""Settles several annotations of one text."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, TypeVar

from flair_ranker.data.span_cells import NoSpansError, spans_in
from flair_ranker.data.tables.table import Layout, Table
from flair_ranker.errors import counted

AnyLayout = TypeVar("AnyLayout", bound=Layout)


def settled(table: Table, keys: Sequence[Hashable | None], labels: Sequence[str]) -> Table:
    """One row for each key: the annotation that most agree on, or else the last. None is no key."""
    groups: dict[Hashable, list[int]] = {}
    for row, key in enumerate(keys):
        groups.setdefault((row,) if key is None else (None, key), []).append(row)
    if len(groups) == len(table):
        return table
    kept = []
    several = 0
    disputed = 0
    for rows in groups.values():
        votes = {row: tuple(_vote(table.stored[name][row]) for name in labels) for row in reversed(rows)}
        counts = Counter(vote for vote in votes.values() if any(own is not None for own in vote))
        kept.append(max(votes, key=lambda row: counts[votes[row]]))
        several = several + (len(rows) > 1)
        disputed = disputed + (len(counts) > 1)
    table = table.take(kept)
    table.detected.append(f"{counted(several, 'text')} annotated more than once")
    if disputed:
        table.warnings.append(
            f"The annotations of {counted(disputed, 'text')} disagree. The most frequent one is used, or on a tie the "
            "last."
        )
    return table


def _vote(cell: Any) -> Hashable:
    try:
        spans = spans_in(cell)
    except NoSpansError:
        return frozenset(map(str, cell)) if isinstance(cell, list) else str(cell)
    return None if spans is None else frozenset(span[:3] for span in spans)


def note_relations(table: AnyLayout, count: int) -> AnyLayout:
    if count:
        table.warnings.append(f"Only spans are read, and not the {counted(count, 'relation')} between them.")
    return table
