"""The results of a layer analysis, as plain frozen data."""

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING

from flair_ranker.ranking import DataReport

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One layer's results. Higher is better, except for `description_length` and `anisotropy`.

    Attributes:
        layer: -1 is the top. In a model of N layers, -N-1 is the embedding layer.
        hscore: None for regression.
        interval: The 95% interval of `probe`.
        measure: The task's own measure, from the probe.
        selectivity: The probe's score less its score on a control task, which gives each word type a random label.
        description_length: Bits for each label, in an online code that learns from this layer.
        compression: How many times shorter that code is than one that learns only the labels' frequencies.
        anisotropy: The mean cosine between vectors from different texts.
        class_scores: The probe's score for each class with at least five rows.
    """

    layer: int
    hscore: float | None
    logme: float
    knn: float
    probe: float
    interval: tuple[float, float]
    measure: float
    selectivity: float
    description_length: float
    compression: float
    anisotropy: float
    class_scores: dict[str, float] = field(hash=False)


@dataclass(frozen=True, kw_only=True, repr=False)
class LayerAnalysis:
    """Where in a model a task lives. It prints as a table in a terminal and in a notebook.

    Attributes:
        layers: From the top down to the embedding layer.
        metric: What each layer's `measure` is.
        best_layer: By the probe. The embedding layer is a baseline, and is never chosen.
        lowest_tied_layer: The lowest layer that is too close to the best to call, or the best itself. It is -1 if no
            layer beats chance.
        class_layers: The best layer for each class.
        agreement: Spearman's correlation over the layers between each two scores. None if one is constant.
        cka: Linear centred kernel alignment between each two layers, in the order of `layers`.
        layer_weights: The scalar mix that suits the task.
        mix_score: The probe's score with learned weights, on halves of the sample that they were not learned on.
        uniform_score: The same with equal weights.
    """

    model: str
    revision: str | None
    layers: tuple[Layer, ...]
    metric: str
    best_layer: int
    lowest_tied_layer: int
    class_layers: dict[str, int] = field(hash=False)
    agreement: dict[str, dict[str, float | None]] = field(hash=False)
    cka: tuple[tuple[float, ...], ...]
    layer_weights: dict[int, float] = field(hash=False)
    mix_score: float
    uniform_score: float
    warnings: tuple[str, ...]
    precision: str
    device: str
    seconds: float
    data: DataReport
    versions: dict[str, str] = field(hash=False)

    # The reporting modules import this one, so they are imported on use.

    def to_pandas(self) -> "pandas.DataFrame":
        """One row for each layer, from the top down."""
        from flair_ranker.reporting import layer_tables

        return layer_tables.as_frame(self)

    def plot(self, kind: str = "layers") -> "Figure":
        """A matplotlib figure: "layers", "cka", "classes" or "mix"."""
        from flair_ranker.reporting import layer_plots

        return layer_plots.plot(self, kind)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that works offline."""
        from flair_ranker.reporting import page

        page.write(path, analysis=self)

    def __repr__(self) -> str:
        from flair_ranker.reporting import layer_tables

        return layer_tables.as_text(self)

    def _repr_html_(self) -> str:
        from flair_ranker.reporting import layer_tables

        return layer_tables.as_html(self)
