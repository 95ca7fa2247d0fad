"""A ranking as a table for a terminal, a notebook or pandas."""

import html
from dataclasses import asdict
from typing import TYPE_CHECKING

from tabulate import tabulate

from flair_ranker.ranking import Ranking

if TYPE_CHECKING:
    import pandas


def as_text(ranking: Ranking) -> str:
    return "\n".join([_title(ranking), _table(ranking, "simple"), *_footnotes(ranking)])


def as_html(ranking: Ranking) -> str:
    title, *footnotes = (f"<p>{html.escape(line)}</p>" for line in [_title(ranking), *_footnotes(ranking)])
    # tabulate's "html" format escapes the cells. The classes stop Jupyter from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}{_table(ranking, "html")}{"".join(footnotes)}</div>'


def as_frame(ranking: Ranking) -> "pandas.DataFrame":
    import pandas

    frame = pandas.DataFrame([{"rank": rank, **asdict(entry)} for rank, entry in enumerate(ranking, start=1)])
    return frame.astype({"best_layer": "Int64"})


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal or break the table."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _title(ranking: Ranking) -> str:
    data = ranking.data
    return printable(
        f"{data.task} of {data.label_type!r}, {data.used:,} of {data.examples['train']:,} train examples: "
        f"{ranking.estimator} on {ranking.layer_aggregator}, higher is better"
    )


def _table(ranking: Ranking, style: str) -> str:
    rows = [
        (
            str(rank),
            printable(entry.model),
            *(f"{score:.4f}" for score in (entry.score, *entry.task_scores.values())),
            "-" if entry.best_layer is None else str(entry.best_layer),
            f"{entry.parameters / 1e6:,.1f}M" if entry.parameters >= 100_000 else f"{entry.parameters:,}",
            f"{entry.seconds:.1f}",
        )
        for rank, entry in enumerate(ranking, start=1)
    ]
    headers = [
        "Rank",
        "Model",
        "Score",
        *map(printable, ranking.best.task_scores),
        "Best layer",
        "Parameters",
        "Seconds",
    ]
    alignment = ["right", "left"] + ["right"] * (len(headers) - 2)
    return str(tabulate(rows, headers, tablefmt=style, colalign=alignment, disable_numparse=True))


def _footnotes(ranking: Ranking) -> list[str]:
    lines = ["Score is the mean over the tasks of standard scores among these models."] if ranking.data.tasks else []
    lines += [f"Failed: {failure.model}: {failure.reason}" for failure in ranking.failures]
    lines += [f"Note: {entry.model}: {note}" for entry in ranking for note in entry.notes]
    lines += [f"Data: {warning}" for warning in ranking.data.warnings]
    return list(map(printable, lines))
