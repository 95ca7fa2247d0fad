"""A ranking as a table for a terminal, a notebook or pandas."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from tabulate import tabulate

from flair_ranker.ranking import Ranking
from flair_ranker.reporting.sentences import remarks, size, verdict

if TYPE_CHECKING:
    import pandas


def as_text(ranking: Ranking) -> str:
    return text_of(title(ranking), columns(ranking), [*verdict(ranking), *remarks(ranking)])


def as_html(ranking: Ranking) -> str:
    return html_of(title(ranking), columns(ranking), [*verdict(ranking), *remarks(ranking)])


def text_of(heading: str, table: Mapping[str, Sequence[str]], footnotes: Sequence[str]) -> str:
    return "\n".join([printable(heading), _table(table, "simple"), *map(printable, footnotes)])


def html_of(heading: str, table: Mapping[str, Sequence[str]], footnotes: Sequence[str]) -> str:
    first, *rest = (f"<p>{html.escape(printable(line))}</p>" for line in [heading, *footnotes])
    # tabulate's "html" format escapes the cells. The classes stop Jupyter from typesetting text between dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{first}{_table(table, "html")}{"".join(rest)}</div>'


def as_frame(ranking: Ranking) -> "pandas.DataFrame":
    import pandas

    frame = pandas.DataFrame([{"rank": rank, **asdict(entry)} for rank, entry in enumerate(ranking, start=1)])
    return frame.astype({"best_layer": "Int64"})


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal or break the table."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def title(ranking: Ranking) -> str:
    data = ranking.data
    return printable(
        f"{data.task} of {data.label_type!r}, {data.used:,} of {data.examples['train']:,} train examples: "
        f"{ranking.estimator} on {ranking.layer_aggregator}, higher is better"
    )


def columns(ranking: Ranking) -> dict[str, list[str]]:
    """The cells under each heading. A column that says nothing about this ranking is left out."""
    table = {
        "Rank": [str(rank) for rank in range(1, len(ranking) + 1)],
        "Model": [entry.model for entry in ranking],
        "Score": [f"{entry.score:.4f}" for entry in ranking],
        "95%": ["-" if e.interval is None else f"+/-{e.interval[1] - e.score:.4f}" for e in ranking],
    }
    # The space keeps a label type apart from the fixed headings.
    table |= {f" {task}": [f"{e.task_scores[task]:.4f}" for e in ranking] for task in ranking.best.task_scores}
    for baseline in ranking.baselines:
        heading = f" {baseline.label_type} {baseline.metric}" if ranking.data.tasks else capital(baseline.metric)
        table[heading] = [f"{e.task_measures.get(baseline.label_type, e.measure):z.3f}" for e in ranking]
    if ranking.best.uniform_score is not None:
        table["Uniform mix"] = ["-" if e.uniform_score is None else f"{e.uniform_score:.4f}" for e in ranking]
    for variant in dict.fromkeys(variant for entry in ranking for variant in entry.robustness):
        table[capital(variant)] = [f"{e.robustness[variant]:.3f}" if e.robustness else "-" for e in ranking]
    if ranking.strategy == "race":
        table["Examples"] = [f"{entry.examples:,}" for entry in ranking]
    if ranking.best.best_layer is not None:
        table["Best layer"] = [str(entry.best_layer) for entry in ranking]
    table["Parameters"] = [size(entry.parameters) for entry in ranking]
    table["Seconds"] = [f"{entry.seconds:.1f}" for entry in ranking]
    return {printable(heading): list(map(printable, cells)) for heading, cells in table.items()}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _table(table: Mapping[str, Sequence[str]], style: str) -> str:
    alignment = ["right", "left"] + ["right"] * (len(table) - 2)
    return str(tabulate(table, "keys", tablefmt=style, colalign=alignment, disable_numparse=True))
