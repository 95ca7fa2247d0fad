"""Plots of a layer analysis."""

import numpy as np

from flair_ranker.errors import RankerValueError
from flair_ranker.results.figures import BLUE, GREY, ORANGE, WIDE, Plot, draw, label, layer_ticks
from flair_ranker.results.layer_text import headings
from flair_ranker.results.records import LayerAnalysisRecord

_MOST_CLASSES = 100


def plot(analysis: LayerAnalysisRecord, kind: str) -> Plot:
    return draw({"layers": _curves, "cka": _cka, "mix": _mix, "classes": _classes}, kind, analysis)


def _curves(analysis: LayerAnalysisRecord) -> Plot:
    fields = headings(analysis)
    figure = Plot(WIDE, 5.8)
    (embedding, *inner) = analysis.layers[::-1]
    panels = figure.subplots(3, 3).flatten()
    numbers = [layer.layer for layer in inner]
    for axes, (field, name) in zip(panels, fields.items(), strict=False):
        axes.axvline(analysis.best_layer, color=ORANGE, linewidth=1, label="best layer")
        axes.axhline(getattr(embedding, field), color=GREY, linestyle="--", linewidth=1, label="embedding layer")
        axes.plot(numbers, [getattr(layer, field) for layer in inner], ".-", color=BLUE, markersize=4)
        if field == "probe":
            axes.fill_between(numbers, *np.transpose([layer.interval for layer in inner]), color=BLUE, alpha=0.12)
        axes.set(title=name, xticks=layer_ticks(numbers, 4))
    for axes in panels[len(fields) :]:
        axes.remove()
    figure.supxlabel("Layer (-1 is the top)", size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


def _cka(analysis: LayerAnalysisRecord) -> Plot:
    figure = Plot(4.6, 3.8)
    numbers = [layer.layer for layer in analysis.layers]
    axes = figure.subplots()
    cells = axes.pcolormesh(numbers, numbers, analysis.cka, vmin=0, vmax=1, cmap="Blues", rasterized=True)
    ticks = layer_ticks(numbers, 9)
    axes.set(xticks=ticks, yticks=ticks, xlabel="Layer", ylabel="Layer", aspect="equal")
    figure.colorbar(cells, label="Linear CKA")
    return figure


def _mix(analysis: LayerAnalysisRecord) -> Plot:
    figure = Plot(4.6, 3.8)
    weights = analysis.layer_weights
    axes = figure.subplots()
    axes.bar(list(weights), list(weights.values()), color=BLUE)
    axes.axhline(1 / len(weights), color=ORANGE, linestyle="--", linewidth=1, label="uniform")
    axes.set(xticks=layer_ticks(list(weights), 9), xlabel="Layer", ylabel="Weight in the learned mix")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    return figure


def _classes(analysis: LayerAnalysisRecord) -> Plot:
    if not analysis.class_layers:
        raise RankerValueError("This task has no class with enough rows for a plot. Choose another kind.")
    frequent = sorted(analysis.class_layers, key=lambda name: -analysis.data.labels.get(name, 0))[:_MOST_CLASSES]
    names = sorted(frequent, key=lambda name: (analysis.class_layers[name], name))
    numbers = [layer.layer for layer in analysis.layers]
    scores = np.array([[layer.class_scores[name] for layer in analysis.layers] for name in names])
    figure = Plot(WIDE, 1.1 + 0.19 * max(len(names), 6))
    axes = figure.subplots()
    shortfall = scores[:, :-1].max(axis=1, keepdims=True) - scores
    cells = axes.pcolormesh(numbers, range(len(names)), shortfall, vmin=0, cmap="Blues_r", rasterized=True)
    axes.plot([analysis.class_layers[name] for name in names], range(len(names)), "o", color="white", markersize=3.5)
    axes.set_yticks(range(len(names)), list(map(label, names)))
    left_out = f" (top {len(names)} classes)" if len(names) < len(analysis.class_layers) else ""
    axes.set(xticks=layer_ticks(numbers, 5), xlabel=f"Layer{left_out}")
    axes.invert_yaxis()
    figure.colorbar(cells, label="Score below the best", shrink=min(14 / len(names), 1), anchor=(0, 1))
    return figure
