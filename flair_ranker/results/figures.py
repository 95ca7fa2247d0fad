"""What all plots share. pyplot is not used, so that nothing changes the caller's backend or opens a window."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from flair_ranker.errors import not_one_of
from flair_ranker.log import printable

BLUE = "#1f5fa8"
LIGHT_BLUE = "#7fb0e0"
ORANGE = "#c8570f"
GREY = "#8a9099"
WIDE = 8.5  # Inches across a plot that fills a line.
ROW = 0.24  # Inches for each line of a list.
_STYLE = {
    "font.size": 9,
    "text.parse_math": False,  # A dollar sign in a label is text.
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.axisbelow": True,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser draws the text, in any script.
}
_LONGEST_LABEL = 36


class Plot(Figure):
    """A figure that a notebook shows without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_svg_(self) -> str:
        output = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            self.savefig(output, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return output.getvalue()[output.getvalue().index("<svg") :]


def draw(kinds: Mapping[str, Callable[[Any], Plot]], kind: str, subject: Any) -> Plot:
    if kind not in kinds:
        raise not_one_of("kind", kind, kinds)
    with matplotlib.rc_context(_STYLE):
        return kinds[kind](subject)


def label(text: str) -> str:
    text = printable(text)
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}\u2026{text[-half:]}"


def model_labels(names: Sequence[str]) -> list[str]:
    """Without the publisher or the parent folder, where that leaves them different."""
    short = [name.rstrip("/").rpartition("/")[2] for name in names]
    return [label(own if short.count(own) == 1 else name) for own, name in zip(short, names, strict=True)]


def list_down(axes: Any, labels: Sequence[str]) -> None:
    """One line for each label, the first on top."""
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")


def layer_ticks(layers: Sequence[int], most: int) -> list[int]:
    """From the top layer down, thinned out."""
    return sorted(layers, reverse=True)[:: -(-len(layers) // most)]
