"""Successive halving: each stage costs more for a candidate than the one before, and takes only the best so far.

The stages are `FrozenStage`, `TrialStage`, and last `FineTuningStage` or `ShortlistStage`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from flair_ranker.encoders.base import Encoder
from flair_ranker.execution.local import Backend
from flair_ranker.scoring.scores import PairedScore


@dataclass(frozen=True, kw_only=True)
class Round:
    """What one stage found.

    Attributes:
        scores: With their errors, best first. They can be compared with each other, and not with another round's.
        failures: For each candidate that cannot be used at all, why not.
        unfinished: The candidates that the time ran out for.
    """

    scores: dict[str, PairedScore]
    failures: dict[str, str] = field(default_factory=dict)
    unfinished: tuple[str, ...] = ()


class Stage(Protocol):
    def select(self, search: "Search") -> list[str]:
        """The candidates that enter it, in the order in which to start them. With none, it is skipped."""

    def run(self, names: Sequence[str]) -> Round:
        """Score these candidates. One that it has scored before costs nothing."""


class Search:
    """The candidates of one call, and what is known of them so far.

    Attributes:
        encoders: Of the candidates by name, in the order in which they were given, with those that have failed.
        backend: Where the stages run.
        failures: For each model that cannot be used, why not.
        rounds: One for each stage that has run.
        warnings: For the result, of what there was no time for.
    """

    def __init__(self, encoders: Mapping[str, Encoder], backend: Backend) -> None:
        self.encoders = dict(encoders)
        self.backend = backend
        self.failures: dict[str, str] = {}
        self.rounds: list[Round] = []
        self.warnings: list[str] = []

    def standings(self) -> list[str]:
        """The usable candidates: by the last stage that they reached, then by score. The unscored come last."""
        scored = [name for played in reversed(self.rounds) for name in played.scores]
        return [name for name in dict.fromkeys([*scored, *self.encoders]) if name not in self.failures]

    def latest_scores(self) -> dict[str, PairedScore]:
        """Those of the last round that has any."""
        return next((played.scores for played in reversed(self.rounds) if played.scores), {})

    def run(self, stages: Sequence[Stage]) -> None:
        """Run the stages in order. A candidate that fails may have put out others, so they start again without it."""
        earlier = self.rounds
        while True:
            self.rounds = list(earlier)
            failures = self._run_until_a_failure(stages)
            if not failures:
                return
            self.failures |= failures

    def _run_until_a_failure(self, stages: Sequence[Stage]) -> dict[str, str]:
        for stage in stages:
            names = stage.select(self)
            if not names:
                continue
            played = stage.run(names)
            if played.failures:
                return played.failures
            self.rounds.append(played)
        return {}
