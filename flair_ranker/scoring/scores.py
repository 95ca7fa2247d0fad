"""What scoring a model gives, its interval, and which scores of one sample are too close to call."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean, pstdev

import numpy as np
from scipy import stats

from flair_ranker.tasks.groups import BLOCKS

ONE_SIDE = 0.975
_RESAMPLES = 4000
_NEGLIGIBLE = 0.01  # Of the probe's score. Fine-tuning moves models against each other by several times as much.


@dataclass(frozen=True)
class TaskScore:
    score: float
    layer_scores: dict[int, float]
    errors: list[float] | None  # Each block's part in the sampling error, or None if that is not known.
    measure: float | None  # The task's own measure, from the probe.
    layer_weights: dict[int, float] = field(default_factory=dict)
    uniform_score: float | None = None
    robustness: dict[str, float] = field(default_factory=dict)
    lowered_by: float = 0.0  # What a prior has taken from the score.

    @property
    def is_of_the_probe(self) -> bool:
        """Only the probe has a measure, a level of chance, and a scale that is the same for every task."""
        return self.measure is not None


@dataclass(frozen=True, kw_only=True)
class ModelScore:
    tasks: dict[str, TaskScore]  # By label type.
    parameters: int
    seconds: float
    precision: str
    truncated: float
    notes: tuple[str, ...]
    cached: bool = False
    latency_ms: float | None = None
    machine: str | None = None  # Where the latency was measured.


@dataclass(frozen=True)
class PairedScore:
    """A score, and each block's part in its sampling error. All models saw the same blocks."""

    score: float
    errors: np.ndarray | None
    lowered_by: float = 0.0
    negligible: float = 0.0  # A difference that is too small to matter.

    @staticmethod
    def of(task: TaskScore) -> "PairedScore":
        errors = None if task.errors is None else np.array(task.errors)
        return PairedScore(task.score, errors, task.lowered_by, _NEGLIGIBLE if task.is_of_the_probe else 0.0)

    @property
    def interval(self) -> tuple[float, float] | None:
        if self.errors is None:
            return None
        margin = _quantile(self.errors) * float(np.linalg.norm(self.errors))
        return self.score - margin, self.score + margin


CHANCE = PairedScore(0.0, np.zeros(BLOCKS))  # Of the probe.


def paired_scores(scores: Mapping[str, ModelScore], at_chance: Container[str]) -> dict[str, PairedScore]:
    """Best first. Several tasks count by their standard scores among these models, so that no task's scale rules."""
    names = list(next(iter(scores.values())).tasks)
    # Standard scores would blow up the noise of a task that no model learns.
    counted = [name for name in names if name not in at_chance] or names
    tasks = [[PairedScore.of(result.tasks[name]) for result in scores.values()] for name in counted]
    combined = tasks[0] if len(names) == 1 else map(_mean, zip(*map(_standardised, tasks), strict=True))
    return dict(sorted(zip(scores, combined, strict=True), key=lambda item: -item[1].score))


def any_beats(bar: PairedScore, scores: Sequence[TaskScore]) -> bool:
    models = list(map(PairedScore.of, scores))
    return any(is_behind(bar, model, models) for model in models)


def is_at_chance(scores: Sequence[TaskScore]) -> bool:
    """For all models on one task."""
    return scores[0].is_of_the_probe and not any_beats(CHANCE, scores)


def is_behind(model: PairedScore, leader: PairedScore, rivals: Sequence[PairedScore] = ()) -> bool:
    """Whether the gap is more than luck in the sample would give.

    Models err on the same texts, so the blocks are resampled for all at once. The leader may be the luckiest of
    many, so the gap is held against the largest that any of the `rivals` gets by luck (Hsu's comparison with the best).
    """
    if model.errors is None or leader.errors is None:
        return False
    gap = leader.errors - model.errors
    critical = _quantile(gap)
    others = [rival.errors - model.errors for rival in rivals if rival.errors is not None]
    directions = [other / norm for other in others if (norm := np.linalg.norm(other))]
    if len(directions) > 1:
        luck = _draws(len(gap)) @ np.transpose(directions)
        critical *= max(np.quantile(luck.max(axis=1), ONE_SIDE) / stats.norm.ppf(ONE_SIDE), 1.0)
    # A prior is a tendency. It orders the models, but the data alone must show that one is behind.
    lead = leader.score - model.score - max(model.lowered_by - leader.lowered_by, 0.0)
    # Equal models on different hardware, or in different batches, differ by rounding.
    return bool(lead > critical * np.linalg.norm(gap) + 1e-6 * abs(leader.score))


@lru_cache(maxsize=1)
def _draws(blocks: int) -> np.ndarray:
    """A weight for each block in each resample. Every comparison gets the same."""
    return np.random.default_rng(0).standard_normal((_RESAMPLES, blocks))


def _quantile(errors: np.ndarray) -> float:
    return float(stats.t.ppf(ONE_SIDE, max(np.count_nonzero(errors) - 1, 1)))


def _standardised(models: Sequence[PairedScore]) -> list[PairedScore]:
    scores = [model.score for model in models]
    centre = fmean(scores)
    unit = pstdev(scores) or np.inf

    def standardised(model: PairedScore) -> PairedScore:
        errors = None if model.errors is None else model.errors / unit
        return PairedScore((model.score - centre) / unit, errors, model.lowered_by / unit, model.negligible / unit)

    return list(map(standardised, models))


def _mean(tasks: Sequence[PairedScore]) -> PairedScore:
    errors = [task.errors for task in tasks if task.errors is not None]
    known = np.mean(errors, axis=0) if len(errors) == len(tasks) else None
    lowered_by = fmean(task.lowered_by for task in tasks)
    negligible = fmean(task.negligible for task in tasks)
    return PairedScore(fmean(task.score for task in tasks), known, lowered_by, negligible)
