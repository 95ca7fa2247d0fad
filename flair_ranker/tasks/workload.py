"""One or several tasks that one encoder is to serve."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flair_ranker.data.source import Query, Shape
from flair_ranker.ranking import DataReport
from flair_ranker.tasks.problem import Problem


@dataclass(frozen=True)
class Workload:
    problems: Sequence[Problem]

    @property
    def seed(self) -> int:
        return self.problems[0].seed

    @property
    def needs_words(self) -> bool:
        return any(problem.task.shape in (Shape.WORDS, Shape.RELATIONS) for problem in self.problems)

    @property
    def needs_texts(self) -> bool:
        return any(problem.task.shape in (Shape.TEXT, Shape.PAIR) for problem in self.problems)

    def queries(self) -> list[Query]:
        """What to embed, task after task."""
        return [problem.task.query(example) for problem in self.problems for example in problem.sample]

    @property
    def report(self) -> DataReport:
        return merge_reports([problem.report for problem in self.problems])

    def report_on(self, fraction: float) -> DataReport:
        """For a first part of each sample."""
        return merge_reports([replace(p.report, used=len(p.units.examples(0, fraction))) for p in self.problems])

    def examples(self, fraction: float) -> int:
        return self.report_on(fraction).used

    def detached(self) -> "Workload":
        return Workload([problem.detached() for problem in self.problems])


def merge_reports(parts: Sequence[DataReport]) -> DataReport:
    """For several tasks, the sums over their reports, which are kept whole in `tasks`."""
    if len(parts) == 1:
        return parts[0]

    def summed(field: str) -> dict[str, int]:
        total: Counter[str] = Counter()
        for part in parts:
            total.update(getattr(part, field))
        return dict(total)

    return DataReport(
        task="multitask",
        label_type=" + ".join(part.label_type for part in parts),
        examples=summed("examples"),
        used=sum(part.used for part in parts),
        labels={},
        rare={},
        skipped=summed("skipped"),
        duplicates=sum(part.duplicates for part in parts),
        leaked=summed("leaked"),
        words={},
        seed=parts[0].seed,
        detected=(),
        warnings=tuple(f"{part.label_type}: {warning}" for part in parts for warning in part.warnings),
        tasks=tuple(parts),
    )
