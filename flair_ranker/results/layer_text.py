"""A layer analysis as a table, and in plain words."""

from collections.abc import Iterator
from itertools import combinations
from statistics import fmean

from flair_ranker.errors import option
from flair_ranker.results.records import LayerAnalysisRecord
from flair_ranker.results.tables import TextTable, capital

_WEAK_AGREEMENT = 0.5
_CLASSES_NAMED = 12


def table(analysis: LayerAnalysisRecord) -> TextTable:
    return TextTable(title(analysis), columns(analysis), [*verdict(analysis), *remarks(analysis)])


def headings(analysis: LayerAnalysisRecord) -> dict[str, str]:
    """By field of a layer."""
    names = {"hscore": "H-score", "logme": "LogME", "knn": "kNN", "probe": "Probe"}
    names |= {"measure": capital(analysis.metric), "selectivity": "Selectivity", "description_length": "Bits"}
    names |= {"compression": "Compression", "anisotropy": "Anisotropy"}
    return {field: name for field, name in names.items() if getattr(analysis.layers[0], field) is not None}


def columns(analysis: LayerAnalysisRecord) -> dict[str, list[str]]:
    roles = {analysis.layers[-1].layer: "embedding", analysis.best_layer: "best"}
    roles |= {analysis.lowest_tied_layer: "tied"} if analysis.lowest_tied_layer < analysis.best_layer else {}
    table = {"Layer": [str(layer.layer) for layer in analysis.layers]}
    table[""] = [roles.get(layer.layer, "") for layer in analysis.layers]
    return table | {
        name: [f"{getattr(layer, field):.3f}" for layer in analysis.layers]
        for field, name in headings(analysis).items()
    }


def title(analysis: LayerAnalysisRecord) -> str:
    data = analysis.data
    return f"{analysis.model} for {data.task} of {data.label_type!r}, {data.used:,} examples. Layer -1 is the top."


def verdict(analysis: LayerAnalysisRecord) -> list[str]:
    return [_finding(analysis), *(f"Warning: {warning}" for warning in analysis.warnings)]


def _finding(analysis: LayerAnalysisRecord) -> str:
    best = analysis.best_layer
    lowest = analysis.lowest_tied_layer
    depth = len(analysis.layers) - 1
    if lowest > best:
        return "The sample does not tell the layers apart. Keep the whole model."
    tie = "No lower layer ties with it" if lowest == best else f"Layer {lowest} is the lowest that ties with it"
    cut = f": {option('top_layer', lowest)} keeps {depth + lowest + 1} of the {depth} layers" if lowest < -1 else ""
    return f"Layer {best} holds the task best. {tie}{cut}."


def remarks(analysis: LayerAnalysisRecord) -> Iterator[str]:
    pairs = [value for a, b in combinations(analysis.agreement, 2) if (value := analysis.agreement[a][b]) is not None]
    if pairs:
        mean = fmean(pairs)
        words = "agree on" if mean >= _WEAK_AGREEMENT else "disagree on"
        yield f"The scores {words} the order of the layers: Spearman's correlation is {mean:.2f} on average."
    learned = analysis.mix_score
    uniform = analysis.uniform_score
    yield f"On held-out halves, a learned mix scores {learned:.3f} and the uniform mix {uniform:.3f}."
    if 2 < len(analysis.class_layers) <= _CLASSES_NAMED:
        yield "Best layer by class: " + ", ".join(f"{name} {layer}" for name, layer in analysis.class_layers.items())
    yield from (f"Data: {warning}" for warning in analysis.data.warnings)
