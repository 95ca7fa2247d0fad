"""What fine-tuning returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

from flair_ranker.layer_analysis import LayerAnalysis
from flair_ranker.ranking import DataReport, Ranking
from flair_ranker.reporting.tables import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Finalist:
    """One model of a shortlist.

    Attributes:
        model: The name of the pretrained model.
        estimate: Its score in the ranking.
        dev_score: None if its training failed, or its predictions have no correlation.
        learning_rate: That of the run that counted: lower than the first if that one diverged.
        top_layer: With `frozen`, as in the result.
        resumed: Whether it was finished by an earlier call.
        failure: Why it could not be trained, or None.
    """

    model: str
    estimate: float
    dev_score: float | None = None
    learning_rate: float | None = None
    top_layer: int = -1
    frozen: int | str | None = None
    resumed: bool = False
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class FineTuneResult:
    """The outcome of a training run. It prints as a summary.

    Attributes:
        model: The trained Flair model.
        base_model: The name of the pretrained model that it started from.
        path: The saved model, or None if saving was turned off.
        metric: What the two scores measure.
        dev_score: None if there is no dev split, or it was trained on.
        test_score: None if there is no test split, or it was trained on.
        learning_rate: That of the run that counted: lower than the first if that one diverged.
        top_layer: The layer above which the model was cut off. -1 is the whole model.
        frozen: The layer or the kind of mix on which only a head was trained, or None.
        confusion: By label type, the count of each (true, predicted) class on test, or else on dev. "O" is no label.
        interrupted: Whether Ctrl-C ended training early. Flair then saves and evaluates the model as it is.
        finalists: With `top_k` above 1, the models that were trained, in the ranking's order.
        ranking: The ranking behind the choice, or None for a model given by name.
        analysis: The layer analysis that was given or made, if any.
    """

    model: Any = field(repr=False)
    base_model: str
    path: Path | None
    metric: str
    dev_score: float | None
    test_score: float | None
    learning_rate: float
    top_layer: int
    frozen: int | str | None
    confusion: Mapping[str, Mapping[tuple[str, str], int]] = field(repr=False)
    interrupted: bool
    finalists: tuple[Finalist, ...] = ()
    ranking: Ranking | None = field(repr=False)
    analysis: LayerAnalysis | None = field(repr=False)
    data: DataReport = field(repr=False)
    versions: dict[str, str] = field(repr=False)

    def plot(self, kind: str = "confusion") -> "Figure":
        """A matplotlib figure: "confusion", or "finalists" for estimated against real scores."""
        from flair_ranker.reporting import training_plots

        return training_plots.plot(self, kind)

    def report(self, path: str | PathLike[str]) -> None:
        """Write one HTML file that works offline, with the ranking behind the choice."""
        from flair_ranker.reporting import page

        page.write(path, self.ranking, self, self.analysis)

    def __str__(self) -> str:
        scores = {"dev": self.dev_score, "test": self.test_score}
        verb = "Interrupted while training" if self.interrupted else "Fine-tuned" if self.frozen is None else "Trained"
        lines = [f"{verb} {with_layers(self.base_model, self.top_layer, self.frozen)}"]
        lines += [f"  {split} {self.metric}: {score:.4f}" for split, score in scores.items() if score is not None]
        lines += [] if self.path is None else [f"Saved as {self.path}"]
        table = [tabulate(finalist_columns(self), "keys", disable_numparse=True)] if self.finalists else []
        failed = [f"Failed: {one.model}: {one.failure}" for one in self.finalists if one.failure]
        return "\n".join([*table, *map(printable, failed + lines)])


def with_layers(model: str, top_layer: int, frozen: int | str | None) -> str:
    """The model's name, and what of it was used."""
    if frozen is not None:
        return f"{model} (a head on {f'frozen layer {frozen}' if isinstance(frozen, int) else f'a {frozen}'})"
    return model if top_layer == -1 else f"{model} (cut off above layer {top_layer})"


def finalist_columns(result: FineTuneResult) -> dict[str, list[str]]:
    finalists = result.finalists
    return {
        "Finalist": [printable(with_layers(one.model, one.top_layer, one.frozen)) for one in finalists],
        "Estimate": [f"{one.estimate:.4f}" for one in finalists],
        f"Dev {result.metric}": ["-" if one.dev_score is None else f"{one.dev_score:.4f}" for one in finalists],
        "Learning rate": ["-" if one.learning_rate is None else f"{one.learning_rate:.2g}" for one in finalists],
        "Trained": ["failed" if one.failure else "earlier" if one.resumed else "now" for one in finalists],
    }
