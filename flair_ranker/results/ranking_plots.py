"""Plots of a ranking."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from flair_ranker.errors import RankerValueError, option
from flair_ranker.results.figures import BLUE, GREY, LIGHT_BLUE, ORANGE, ROW, WIDE, Plot, draw, list_down, model_labels
from flair_ranker.results.records import Entry, RankingRecord, comparable_groups

_MOST_CURVES = 6


def plot(ranking: RankingRecord, kind: str) -> Plot:
    return draw(_KINDS, kind, ranking)


def kinds_for(ranking: RankingRecord) -> list[str]:
    has = {"layers": bool(_curve(ranking.best)), "robustness": bool(ranking.best.robustness)}
    return [kind for kind in _KINDS if has.get(kind, kind == "scores" or len(_comparable(ranking)) > 1)]


def _comparable(ranking: RankingRecord) -> list[Entry]:
    return comparable_groups(ranking)[0]


def _colour(ranking: RankingRecord, entry: Entry) -> str:
    return BLUE if entry is ranking.best else LIGHT_BLUE if entry.model in ranking.tied else GREY


def _scores(ranking: RankingRecord) -> Plot:
    names = dict(zip(ranking, model_labels([entry.model for entry in ranking]), strict=True))
    rounds = comparable_groups(ranking)
    figure = Plot(WIDE, 0.6 + 0.6 * len(rounds) + ROW * len(ranking))
    panels = figure.subplots(len(rounds), squeeze=False, height_ratios=[len(own) + 0.2 for own in rounds])[:, 0]
    for axes, entries in zip(panels, rounds, strict=True):
        for row, entry in enumerate(entries):
            colour = _colour(ranking, entry)
            axes.plot(entry.interval or (), [row, row] if entry.interval else (), color=colour, linewidth=2)
            axes.plot(entry.score, row, "o", color=colour)
        list_down(axes, [names[entry] for entry in entries])
        sizes = sorted({entry.examples for entry in entries})
        span = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
        axes.set_title(f"{'On' if entries is rounds[0] else 'Out at'} {span} examples")
    if len(ranking.baselines) == 1:
        panels[0].axvline(ranking.baselines[0].score, color=ORANGE, linestyle="--", label="bag of words")
        figure.legend(loc="outside upper left")
    panels[-1].set_xlabel("Score, with its 95% interval")
    return figure


def _against(heading: str, cost: Callable[[Entry], float], ranking: RankingRecord) -> Plot:
    """The points are numbered by rank: fifty names would not fit."""
    entries = _comparable(ranking)
    figure = Plot(4.6, 3.4)
    axes = figure.subplots()
    front = [e for e in entries if not any(cost(o) <= cost(e) and o.score > e.score for o in entries)]
    axes.step([cost(e) for e in front[::-1]], [e.score for e in front[::-1]], where="post", color=GREY, linewidth=0.8)
    for rank, entry in reversed(list(enumerate(entries, start=1))):
        point = (cost(entry), entry.score)
        layer = 3 + len(entries) - rank
        axes.plot(*point, "o", color=_colour(ranking, entry), markersize=14, markeredgecolor="white", zorder=layer)
        axes.annotate(str(rank), point, ha="center", va="center_baseline", color="white", size=7.5, zorder=layer + 0.5)
    axes.set(xscale="log", xlabel=heading, ylabel="Score")
    _plain_log_ticks(axes)
    axes.margins(0.1)
    axes.grid()
    return figure


def _speed(ranking: RankingRecord) -> Plot:
    if all(entry.latency_ms for entry in _comparable(ranking)):
        return _against("Milliseconds for one text", lambda entry: entry.latency_ms or 0.0, ranking)
    return _against("Seconds to score, with loading and any download", lambda entry: entry.seconds, ranking)


def _plain_log_ticks(axes: Any) -> None:
    low, high = axes.get_xlim()
    axes.xaxis.set_major_locator(LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 5 * low else "all"))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _curve(entry: Entry) -> dict[int, float]:
    curve = entry.layer_weights or entry.layer_scores
    return curve if len(curve) > 1 else {}


def _layers(ranking: RankingRecord) -> Plot:
    if not _curve(ranking.best):
        raise RankerValueError(
            f"This ranking has no layer curves. Rank one task with {option('layer_aggregator', 'bestlayer')}."
        )
    entries = [entry for entry in _comparable(ranking) if _curve(entry)]
    figure = Plot(WIDE, 3.2 + 0.2 * min(len(ranking), _MOST_CURVES))
    axes = figure.subplots()
    lines = []
    names = model_labels([entry.model for entry in entries])[:_MOST_CURVES]
    for place, entry in enumerate(entries):
        curve = _curve(entry)
        layers = sorted(curve)
        depths = [100 * (len(layers) + layer + 1) / len(layers) for layer in layers]
        style: dict[str, Any] = (
            {"marker": ".", "zorder": 3} if place < _MOST_CURVES else {"color": "#d5d8dc", "lw": 0.8}
        )
        lines += axes.plot(depths, [curve[layer] for layer in layers], **style)
    axes.set(xlabel="Depth, in % of the model's layers", ylabel="Weight" if ranking.best.layer_weights else "Score")
    axes.grid()
    figure.legend(lines[:_MOST_CURVES], names, loc="outside lower left")
    return figure


def _robustness(ranking: RankingRecord) -> Plot:
    entries = [entry for entry in ranking if entry.robustness]
    if not entries:
        raise RankerValueError(f"This ranking has no test of robustness. Rank with {option('robustness', True)}.")
    figure = Plot(WIDE, 1.05 + ROW * len(entries))
    axes = figure.subplots()
    for row, entry in enumerate(entries):
        axes.plot([min(entry.robustness.values()), max(entry.robustness.values())], [row, row], color="#d5d8dc")
    for variant, marker, colour in (("clean", "o", BLUE), ("lowercase", "x", "black"), ("typos", "D", ORANGE)):
        values = [entry.robustness[variant] for entry in entries]
        axes.plot(values, range(len(entries)), marker, color=colour, label=variant, markersize=5.5)
    list_down(axes, model_labels([entry.model for entry in entries]))
    axes.set_xlabel("Measure on held-out text")
    figure.legend(loc="outside upper right", ncols=3)
    return figure


_KINDS: dict[str, Callable[[RankingRecord], Plot]] = {
    "scores": _scores,
    "size": partial(_against, "Million parameters", lambda entry: max(entry.parameters, 1) / 1e6),
    "speed": _speed,
    "layers": _layers,
    "robustness": _robustness,
}
