"""The data check: what a corpus holds and what is wrong with it, found before any model loads."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from flair_ranker.data.copies import copies_of
from flair_ranker.data.source import MAX_CLASSES, LabelLevel, Skip, Source, check_length
from flair_ranker.errors import RankerValueError, counted, listing, option
from flair_ranker.results.records import DataReport
from flair_ranker.tasks.base import Task
from flair_ranker.tasks.detection import choose_task, doubts

_RARE_BELOW = 5
_MANY_NEAR_COPIES = 0.2


def usable(source: Source, task: Task, split: str) -> tuple[dict[int, Any], Counter[str]]:
    """The targets by row number, and a count for each reason to skip a row."""
    where = partial(source.where, split)
    targets = task.parse(source.labels(split), where)
    kept = {row: target for row, target in enumerate(targets) if not isinstance(target, Skip)}
    text_stats = source.text_stats(split)
    for row in kept:
        check_length(text_stats[row], where, row, tagged=task.level in (LabelLevel.WORDS, LabelLevel.RELATIONS))
    return kept, Counter(target.value for target in targets if isinstance(target, Skip))


def report_on(source: Source, requested: str | None) -> DataReport:
    task, task_line = choose_task(source, requested)
    report = check_data(source, task, *usable(source, task, "train"), copies_of(source), seed=0)
    return replace(
        report, detected=(*report.detected, task_line), warnings=(*report.warnings, *doubts(task, source, requested))
    )


def check_data(
    source: Source,
    task: Task,
    train: dict[int, Any],
    skipped: Counter[str],
    copies: Mapping[str, Sequence[int]],
    seed: int,
) -> DataReport:
    """Refuse what cannot be ranked, and report the rest. `used` is all of train, until a sample is drawn."""
    if len(train) < 2:
        raise RankerValueError(
            f"Ranking needs at least 2 usable train examples, and {source.label_type!r} has {len(train)}. "
            f"Skipped: {_reasons(skipped) or 'none'}."
        )
    counts = _count(task, train.values())
    _refuse_identifiers(source.label_type, counts)
    all_stats = source.text_stats("train")
    text_stats = [all_stats[row] for row in train]
    keys = {copies["train"][row] for row in train}
    words = [stats.words for stats in text_stats]
    warnings = _train_warnings(task, counts, skipped)
    documents = {id(stats.document): stats.document for stats in text_stats if stats.document}
    wholes = [*documents.values(), *(stats for stats in text_stats if not stats.document)]
    near = len({stats.key for stats in wholes}) - len(keys)
    if near >= _MANY_NEAR_COPIES * len(wholes):
        warnings.append(f"{near:,} train texts are near-copies of others. Each is held out together with its original.")
    leaked: dict[str, int] = {}
    for split in ("dev", "test"):
        if split not in source.sizes:
            continue
        try:
            targets, left_out = usable(source, task, split)
        except RankerValueError as error:
            warnings.append(f"Training will fail on the {split} split. {error}")
            continue
        leaked[split] = sum(copies[split][row] in keys for row in targets)
        if left_out:
            warnings.append(f"Skipped in {split}: {_reasons(left_out)}.")
        unseen = sorted(_count(task, targets.values()).keys() - counts.keys())
        if unseen:
            warnings.append(f"The classes {listing(unseen)} occur in {split} but not in train.")
        if task.regression and len(targets) == 1:
            warnings.append(f"The {split} split is not used: a correlation needs at least 2 examples.")

    quantiles = np.percentile(words, [0, 50, 95, 100], method="higher").tolist()
    return DataReport(
        task=task.name,
        label_type=source.label_type,
        examples=dict(source.sizes),
        used=len(train),
        labels=dict(counts.most_common()),
        rare={name: count for name, count in sorted(counts.items()) if count < _RARE_BELOW},
        skipped=dict(skipped),
        duplicates=len(wholes) - len(keys),
        near_duplicates=near,
        leaked=leaked,
        words=dict(zip(("min", "median", "p95", "max"), quantiles, strict=True)),
        seed=seed,
        detected=tuple(source.detected),
        warnings=(*source.notes, *warnings),
    )


def _count(task: Task, targets: Iterable[Any]) -> Counter[str]:
    return Counter(name for target in targets for name in task.classes(target))


def _refuse_identifiers(label_type: str, counts: Counter[str]) -> None:
    singles = sum(count == 1 for count in counts.values())
    if len(counts) > MAX_CLASSES or (singles > 50 and 2 * singles > counts.total()):
        raise RankerValueError(
            f"{label_type!r} has {len(counts):,} different values in {counts.total():,} labels, such as "
            f"{listing([name[:40] for name in list(counts)[:3]])}, which looks like an id or a measurement rather than "
            f"classes (of which there may be {MAX_CLASSES:,}). Choose other labels, or pass "
            f"{option('task', 'regression')} "
            "for numbers."
        )


def _train_warnings(task: Task, counts: Counter[str], skipped: Counter[str]) -> list[str]:
    messages = [f"Skipped in train: {_reasons(skipped)}."] if skipped else []
    singles = sorted(name for name, count in counts.items() if count == 1)
    if singles:
        messages.append(
            f"Classes with a single example: {listing(singles)}. They are scored, but can sway the scores; "
            "consider merging or removing them."
        )
    spellings = Counter(name.strip().casefold() for name in counts)
    alike = sorted(name for name in counts if spellings[name.strip().casefold()] > 1)
    if alike:
        messages.append(f"The classes {listing(alike)} differ only in case or spaces, and are kept apart.")
    return messages + task.warnings(list(counts))


def _reasons(skipped: Counter[str]) -> str:
    return ", ".join(f"{counted(count, 'row')} ({reason})" for reason, count in skipped.items())
