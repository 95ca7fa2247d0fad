"""What fine-tuning returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabulate import tabulate

from flair_ranker.ranking import Ranking
from flair_ranker.reporting.tables import printable


@dataclass(frozen=True, kw_only=True)
class Finalist:
    """One model of a shortlist.

    Attributes:
        model: The name of the pretrained model.
        estimate: Its score in the ranking.
        dev_score: None if its training failed, or its predictions have no correlation.
        learning_rate: That of the run that counted: lower than the first if that one diverged.
        resumed: Whether it was finished by an earlier call.
        failure: Why it could not be trained, or None.
    """

    model: str
    estimate: float
    dev_score: float | None = None
    learning_rate: float | None = None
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
        interrupted: Whether Ctrl-C ended training early. Flair then saves and evaluates the model as it is.
        finalists: With `top_k` above 1, the models that were trained, in the ranking's order.
        ranking: The ranking behind the choice, or None for a model given by name.
    """

    model: Any = field(repr=False)
    base_model: str
    path: Path | None
    metric: str
    dev_score: float | None
    test_score: float | None
    learning_rate: float
    interrupted: bool
    finalists: tuple[Finalist, ...] = ()
    ranking: Ranking | None = field(repr=False)

    def __str__(self) -> str:
        scores = {"dev": self.dev_score, "test": self.test_score}
        lines = [f"{'Interrupted while fine-tuning' if self.interrupted else 'Fine-tuned'} {self.base_model}"]
        lines += [f"  {split} {self.metric}: {score:.4f}" for split, score in scores.items() if score is not None]
        lines += [] if self.path is None else [f"Saved as {self.path}"]
        failed = [f"Failed: {one.model}: {one.failure}" for one in self.finalists if one.failure]
        return "\n".join([*self._table(), *map(printable, failed + lines)])

    def _table(self) -> list[str]:
        rows = [
            (printable(one.model), one.estimate, one.dev_score, one.learning_rate, "earlier" if one.resumed else "now")
            for one in self.finalists
        ]
        headers = ("Finalist", "Estimate", f"Dev {self.metric}", "Learning rate", "Trained")
        formats = ("", ".4f", ".4f", ".1e", "")
        return [tabulate(rows, headers, floatfmt=formats, missingval="-", disable_numparse=[0])] if rows else []
