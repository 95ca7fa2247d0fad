"""Plots and tables of a training's results."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from flair_ranker.data.tags import OUTSIDE
from flair_ranker.errors import RankerValueError
from flair_ranker.reporting.figures import BLUE, GREY, ROW, WIDE, Plot, draw, label, list_down, model_labels
from flair_ranker.training.results import FineTuneResult

Confusion = Mapping[tuple[str, str], int]
_MOST_CLASSES, _MOST_WITH_COUNTS, _MOST_MISTAKES = 100, 20, 10


def plot(result: FineTuneResult, kind: str) -> Plot:
    return draw({"confusion": _confusion, "finalists": _finalists}, kind, result)


def merged(result: FineTuneResult) -> Confusion:
    """With several tasks, each class carries its label type."""

    def named(task: str, name: str) -> str:
        return name if len(result.confusion) == 1 or name == OUTSIDE else f"{task}: {name}"

    return {
        (named(task, true), named(task, given)): count
        for task, counts in result.confusion.items()
        for (true, given), count in counts.items()
    }


def class_columns(confusion: Confusion) -> dict[str, list[str]]:
    """The weakest class first."""
    support, given = _totals(confusion, 0), _totals(confusion, 1)
    rows = []
    for name in (support | given).keys() - {OUTSIDE}:
        right = confusion.get((name, name), 0)
        f1 = 2 * right / (given[name] + support[name])
        rows.append((f1, name, right / max(given[name], 1), right / max(support[name], 1)))
    rows.sort()
    table = {"Class": [row[1] for row in rows], "Examples": [f"{support[row[1]]:,}" for row in rows]}
    return table | {name: [f"{row[n]:.3f}" for row in rows] for name, n in (("Precision", 2), ("Recall", 3), ("F1", 0))}


def mistake_columns(confusion: Confusion) -> dict[str, list[str]]:
    mistakes = sorted((-count, pair) for pair, count in confusion.items() if pair[0] != pair[1])[:_MOST_MISTAKES]
    names = {"True": [pair[0] for _, pair in mistakes], "Predicted": [pair[1] for _, pair in mistakes]}
    return names | {"Times": [f"{-count:,}" for count, _ in mistakes]} if mistakes else {}


def _totals(confusion: Confusion, side: int) -> Counter[str]:
    totals: Counter[str] = Counter()
    for pair, count in confusion.items():
        totals[pair[side]] += count
    return totals


def _confusion(result: FineTuneResult) -> Plot:
    if not (confusion := merged(result)):
        raise RankerValueError("There is no confusion matrix: that takes classes, and a dev or test split.")
    support = _totals(confusion, 0)
    seen = support + _totals(confusion, 1)
    names = sorted((name for name, _ in seen.most_common(_MOST_CLASSES)), key=lambda name: (name == OUTSIDE, name))
    counts = np.array([[confusion.get((true, given), 0) for given in names] for true in names])
    shares = counts / np.array([[max(support[name], 1)] for name in names])
    labels, is_small = list(map(label, names)), len(names) <= _MOST_WITH_COUNTS
    side = 1.0 + (0.42 if is_small else 0.108) * max(len(names), 5) + 0.055 * max(map(len, labels))
    figure = Plot(side + 0.9, side)
    axes, places = figure.subplots(), range(len(names))
    cells = axes.pcolormesh(places, places, shares, vmin=0, vmax=1, cmap="Blues", rasterized=True)
    for row, column in np.argwhere(counts) if is_small else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(places, labels, rotation=45 if is_small else 90, ha="right", va="center", rotation_mode="anchor")
    axes.set_yticks(places, labels)
    axes.tick_params(labelsize=9 if is_small else 7)
    left_out = f" (the {len(names)} most frequent classes)" if len(names) < len(seen) else ""
    axes.set(xlabel=f"Predicted{left_out}", ylabel="True")
    axes.invert_yaxis()
    figure.colorbar(cells, label="Share of the true class", shrink=min(3 / side, 1), anchor=(0, 1))
    return figure


def _finalists(result: FineTuneResult) -> Plot:
    if not (finalists := [one for one in result.finalists if one.dev_score is not None]):
        raise RankerValueError("There are no finalists to compare. Fine-tune with top_k=3.")
    figure = Plot(WIDE, 0.9 + ROW * len(finalists))
    estimated, real = figure.subplots(1, 2)
    for row, one in enumerate(finalists):
        for axes, value in ((estimated, one.estimate), (real, one.dev_score)):
            axes.plot(value, row, "o", color=BLUE if one.model == result.base_model else GREY)
    list_down(estimated, model_labels([one.model for one in finalists]))
    list_down(real, [""] * len(finalists))
    estimated.set_title("Estimated")
    real.set_title("Real, on dev")
    return figure
