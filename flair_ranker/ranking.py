"""The results of a ranking, as plain frozen data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from flair_ranker.layer_analysis import LayerAnalysis
    from flair_ranker.training.results import FineTuneResult


@dataclass(frozen=True, kw_only=True)
class DataReport:
    """What was read, used and skipped.

    Attributes:
        task: The task, such as "span_tagging".
        label_type: The label type that was ranked for, and that a trained model predicts.
        examples: Rows in each split, skipped ones included.
        used: Train examples in the sample that every model was scored on.
        labels: The count of each class in train. A span counts once. Empty for regression.
        rare: The classes with fewer than five examples in train.
        skipped: Train rows left out, by reason.
        duplicates: Train examples whose text repeats an earlier one, apart from case, spacing and punctuation.
        leaked: For dev and test, the examples whose text is also in train.
        words: The "min", "median", "p95" and "max" length of the train texts, counted at spaces.
        seed: The seed of the sample.
        detected: How the input was read.
        warnings: What deserves a look in the data.
        tasks: With several tasks, the report of each. The counts above are then their sums.
    """

    task: str
    label_type: str
    examples: dict[str, int] = field(hash=False)
    used: int
    labels: dict[str, int] = field(hash=False)
    rare: dict[str, int] = field(hash=False)
    skipped: dict[str, int] = field(hash=False)
    duplicates: int
    leaked: dict[str, int] = field(hash=False)
    words: dict[str, int] = field(hash=False)
    seed: int
    detected: tuple[str, ...]
    warnings: tuple[str, ...]
    tasks: tuple["DataReport", ...] = ()


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One model's result.

    Attributes:
        model: The name as it was given.
        score: Higher is better. Comparable only within one ranking, between entries with the same `examples`.
        interval: The 95% interval of the score, for the luck of the sample. None if the user's own estimator fails on
            parts of the sample.
        measure: From the probe, the task's own measure, such as accuracy or span F1. Otherwise None.
        examples: The examples behind the score. In a race, those of the last round that the model reached.
        layer_scores: The score of each layer that was scored alone; -1 is the top layer.
        best_layer: The layer that gave the score with "bestlayer", otherwise None.
        layer_weights: With "scalarmix", the learned weight of each layer.
        uniform_score: With "scalarmix", the score of equal weights on the same held-out folds.
        robustness: On request, the probe's measure on held-out text that is "clean", "lowercase" and with "typos".
        task_scores: With several tasks, the score of each by label type. `score` then combines them.
        task_measures: With several tasks, the `measure` of each.
        task_layer_scores: With several tasks, the `layer_scores` of each.
        parameters: The number of weights.
        seconds: Time to load, embed and score.
        cached: Whether the score came from the cache. `seconds` is then that of the first time.
        precision: The precision that gave the score.
        revision: The hub commit of the weights, or None for a local folder.
        truncated: The share of the sample's texts that were cut at the model's length limit.
        notes: Anything unusual that happened.
    """

    model: str
    score: float
    interval: tuple[float, float] | None
    measure: float | None
    examples: int
    layer_scores: dict[int, float] = field(hash=False)
    best_layer: int | None
    layer_weights: dict[int, float] = field(hash=False)
    uniform_score: float | None
    robustness: dict[str, float] = field(hash=False)
    task_scores: dict[str, float] = field(hash=False)
    task_measures: dict[str, float] = field(hash=False)
    task_layer_scores: dict[str, dict[int, float]] = field(hash=False)
    parameters: int
    seconds: float
    cached: bool = field(compare=False)
    precision: str
    revision: str | None
    truncated: float
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A model that could not be scored, and why."""

    model: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """What the probe reaches on a bag of words. `metric` names what `measure` is, here and in the entries."""

    label_type: str
    score: float
    metric: str
    measure: float


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking(Sequence[Entry]):
    """A sequence of entries, best first, with the settings and data behind them.

    Attributes:
        tied: The other models that are too close to the best to call.
        baselines: With the probe, one for each task.
        warnings: Reasons to doubt the order, and what a time limit left undone.
    """

    entries: tuple[Entry, ...]
    failures: tuple[Failure, ...]
    tied: tuple[str, ...]
    baselines: tuple[Baseline, ...]
    warnings: tuple[str, ...]
    estimator: str
    layer_aggregator: str
    strategy: str
    precision: str
    device: str
    data: DataReport
    versions: dict[str, str] = field(hash=False)

    @property
    def best(self) -> Entry:
        """The first entry."""
        return self.entries[0]

    @overload
    def __getitem__(self, index: int) -> Entry: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Entry, ...]: ...
    def __getitem__(self, index: int | slice) -> Entry | tuple[Entry, ...]:
        return self.entries[index]

    def __len__(self) -> int:
        return len(self.entries)

    # The reporting modules import this one, so they are imported on use.

    def save(self, path: str | PathLike[str]) -> None:
        """Write the ranking as versioned JSON."""
        from flair_ranker.reporting import storage

        storage.save(self, path)

    @staticmethod
    def load(path: str | PathLike[str]) -> "Ranking":
        """Read a ranking that this or an earlier release saved."""
        from flair_ranker.reporting import storage

        return storage.load(path)

    def to_pandas(self) -> "pandas.DataFrame":
        """One row for each entry, best first."""
        from flair_ranker.reporting import tables

        return tables.as_frame(self)

    def plot(self, kind: str = "scores") -> "Figure":
        """A matplotlib figure: "scores", "size", "speed", "layers" or "robustness"."""
        from flair_ranker.reporting import plots

        return plots.plot(self, kind)

    def report(
        self,
        path: str | PathLike[str],
        *,
        result: "FineTuneResult | None" = None,
        analysis: "LayerAnalysis | None" = None,
    ) -> None:
        """Write one HTML file that works offline, with a training's results and a layer analysis if they are given."""
        from flair_ranker.reporting import page

        page.write(path, self, result, analysis)

    def __repr__(self) -> str:
        from flair_ranker.reporting import tables

        return tables.as_text(self)

    def _repr_html_(self) -> str:
        from flair_ranker.reporting import tables

        return tables.as_html(self)
