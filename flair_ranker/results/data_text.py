"""The data check as text."""

from tabulate import tabulate

from flair_ranker.errors import listing
from flair_ranker.log import printable
from flair_ranker.results.records import DataReport

_MOST_CLASSES = 20


def facts(report: DataReport) -> list[tuple[str, str]]:
    def counted(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"

    near = report.near_duplicates
    pairs = [
        ("Examples", counted(report.examples)),
        ("Skipped in train", counted(report.skipped)),
        ("Repeated in train", f"{report.duplicates:,}" + f", of which {near:,} near-copies" * bool(near)),
        ("Train texts found in", counted({split: count for split, count in report.leaked.items() if count})),
        ("Words in a text", counted(report.words)),
    ]
    if report.labels:
        pairs += [("Classes", f"{len(report.labels):,}"), ("Rare classes", listing(report.rare) or "none")]
    return pairs


def as_text(report: DataReport) -> str:
    blocks = ["\n".join(map(printable, report.detected)), "\n".join(printable(f"{a:<22}{b}") for a, b in facts(report))]
    if report.labels:
        total = sum(report.labels.values())
        rows = [(printable(name), f"{count:,}", f"{count / total:.1%}") for name, count in report.labels.items()]
        if len(rows) > _MOST_CLASSES:
            rows[_MOST_CLASSES - 5 : -5] = [(f"({len(rows) - _MOST_CLASSES:,} more)", "", "")]
        blocks.append(
            tabulate(rows, ("Class", "Train", "Share"), colalign=("left", "right", "right"), disable_numparse=True)
        )
    if report.warnings:
        blocks.append("\n".join(printable(f"Warning: {warning}") for warning in report.warnings))
    return "\n\n".join(blocks)
