"""What a ranking would download and run, and for how long."""

from dataclasses import dataclass

from flair_ranker.log import printable
from flair_ranker.results.ranking_text import size
from flair_ranker.results.records import DataReport, Failure
from flair_ranker.results.tables import TextTable


@dataclass(frozen=True, kw_only=True)
class PlannedModel:
    """Times and memory are estimates for this machine, and None for an embeddings object.

    Attributes:
        download_mb: The weights that are not in the hub's cache yet.
        rank_seconds: To load and score it, without the download.
        train_seconds: For the default `fine_tune`, with its evaluation.
        text_seconds: For a text in a ranking. The times rest on it, on `evaluation_seconds` for a text in the final
            evaluation, and on `step_seconds` for one of the `steps` of training.
        rank_mb: With `train_mb`, the peak memory of the process.
    """

    model: str
    parameters: int
    licence: str | None
    download_mb: float
    latency_ms: float | None = None
    rank_seconds: float | None = None
    rank_mb: float | None = None
    train_seconds: float | None = None
    train_mb: float | None = None
    text_seconds: float | None = None
    evaluation_seconds: float | None = None
    step_seconds: float | None = None
    steps: int | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    """It prints as a table. `language` is the corpus's, as given or detected."""

    language: str | None
    candidates: tuple[PlannedModel, ...]
    failures: tuple[Failure, ...]
    warnings: tuple[str, ...]
    precision: str
    device: str
    data: DataReport

    def __repr__(self) -> str:
        return self._table().as_text()

    def _repr_html_(self) -> str:
        return self._table().as_html()

    def _table(self) -> TextTable:
        fields = {
            "Download MB": "download_mb",
            "Latency ms": "latency_ms",
            "Rank s": "rank_seconds",
            "Rank MB": "rank_mb",
        }
        fields |= {"Train s": "train_seconds", "Train MB": "train_mb"}
        models = self.candidates
        columns = {"": [str(n) for n in range(1, len(models) + 1)], "Model": [printable(own.model) for own in models]}
        columns |= {
            "Parameters": [size(own.parameters) for own in models],
            "Licence": [printable(own.licence or "unknown") for own in models],
        }
        for heading, name in fields.items():
            columns[heading] = [_rounded(getattr(own, name)) for own in models]
        seconds = sum(own.rank_seconds or 0 for own in models)
        megabytes = sum(own.download_mb for own in models)
        notes = [
            f"Ranking them all takes {'under 1' if seconds < 1 else f'about {seconds:,.0f}'} s or less, after "
            f"{megabytes:,.0f} MB of downloads. Training is for one model."
            if models
            else "No model can be used."
        ]
        notes += [
            *(f"Warning: {own}" for own in self.warnings),
            *(f"Failed: {own.model}: {own.reason}" for own in self.failures),
        ]
        title = (
            f"{self.data.task} of {self.data.label_type!r}, language {self.language or 'unknown'}: estimates for "
            f"{self.precision} on {self.device}"
        )
        return TextTable(title, columns, notes)


def _rounded(value: float | None) -> str:
    return "-" if value is None else "<1" if 0 < value < 1 else f"{value:,.0f}"
