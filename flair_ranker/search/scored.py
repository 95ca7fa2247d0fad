"""What scoring one model on one sample gives, before it is compared with others. Plain data, as the cache keeps it."""

from dataclasses import dataclass, field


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


@dataclass(frozen=True, kw_only=True)
class Scored:
    tasks: dict[str, TaskScore]  # By label type.
    parameters: int
    seconds: float
    precision: str
    truncated: float
    notes: tuple[str, ...]
    cached: bool = False
