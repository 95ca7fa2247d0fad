"""Plots of a training's results."""

import numpy as np

from flair_ranker.errors import RankerValueError, option
from flair_ranker.results.figures import BLUE, GREY, ROW, WIDE, Plot, draw, label, list_down, model_labels
from flair_ranker.results.records import FineTuneRecord
from flair_ranker.results.training_text import NO_LABEL, class_totals, merged

_MOST_CLASSES = 100
_MOST_WITH_COUNTS = 20


def plot(result: FineTuneRecord, kind: str) -> Plot:
    return draw({"confusion": _confusion, "finalists": _finalists}, kind, result)


def _confusion(result: FineTuneRecord) -> Plot:
    confusion = merged(result.evaluation)
    if not confusion:
        raise RankerValueError("There is no confusion matrix: that takes classes, and a dev or test split.")
    support = class_totals(confusion, 0)
    seen = support + class_totals(confusion, 1)
    names = sorted((name for name, _ in seen.most_common(_MOST_CLASSES)), key=lambda name: (name == NO_LABEL, name))
    counts = np.array([[confusion.get((true, given), 0) for given in names] for true in names])
    shares = counts / np.array([[max(support[name], 1)] for name in names])
    labels = list(map(label, names))
    is_small = len(names) <= _MOST_WITH_COUNTS
    side = 1.0 + (0.42 if is_small else 0.108) * max(len(names), 5) + 0.055 * max(map(len, labels))
    figure = Plot(side + 0.9, side)
    axes = figure.subplots()
    places = range(len(names))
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


def _finalists(result: FineTuneRecord) -> Plot:
    finalists = [one for one in result.finalists if one.dev_score is not None]
    if not finalists:
        raise RankerValueError(f"There are no finalists to compare. Fine-tune with {option('top_k', 3)}.")
    figure = Plot(WIDE, 0.9 + ROW * len(finalists))
    estimated, real = figure.subplots(1, 2)
    for row, one in enumerate(finalists):
        for axes, value in ((estimated, one.estimate), (real, one.dev_score)):
            axes.plot(value, row, "o", color=BLUE if one.model == result.base_model else GREY)
    list_down(estimated, model_labels([one.model for one in finalists]))
    list_down(real, [""] * len(finalists))
    estimated.set_title("Ranking score")
    real.set_title("Real, on dev")
    return figure
