"""Trains one model of a shortlist, and keeps a record so that it need not be trained again."""

import json
import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from flair_ranker.disk import digest, file_digest, writable_folder, write_whole
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import run
from flair_ranker.training.building import Candidate
from flair_ranker.training.checkpoints import CHECKPOINT
from flair_ranker.training.evaluation import leaks
from flair_ranker.training.retrying import free

FORMAT = "flair-ranker/finalist"
VERSION = 2
_RECORD = "finished.json"


@dataclass(frozen=True, kw_only=True)
class FinalistRecord:
    """Version 1 ends with `checksum`. The fields are as in the result.

    Attributes:
        key: Of the weights, the data, the options and the time budget. None for an embeddings object.
        file: With `checksum`, the model's.
        warnings: Those about its training, and not about its dev score.
        notes: Those of its limit, under a time budget.
    """

    key: str | None
    dev_score: float | None
    metric: str
    learning_rate: float
    top_layer: int
    frozen: int | str | None
    file: str
    checksum: str
    steps: int | None = None
    train_examples: dict[str, int] = field(default_factory=dict)
    resumed: bool = False
    warnings: list[str] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)

    def save(self, folder: Path) -> None:
        write_whole(folder / _RECORD, json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=2))

    @staticmethod
    def load(folder: Path) -> "FinalistRecord | None":
        """None if there is none that can be read. The finalist is then trained again."""
        try:
            document = json.loads((folder / _RECORD).read_bytes())
            is_ours = document.pop("format") == FORMAT and document.pop("version") in (1, VERSION)
            return FinalistRecord(**document) if is_ours else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def model_in(self, *folders: Path) -> Path | None:
        paths = (folder / self.file for folder in folders)
        return next((path for path in paths if path.is_file() and file_digest(path) == self.checksum), None)


def folder_of(base: Path, name: str) -> Path:
    readable = re.sub(r"[^\w.-]+", "-", name.rstrip("/").rpartition("/")[2], flags=re.ASCII).strip(".-")[:60]
    return base / "finalists" / f"{readable}-{digest(name)[:8]}"


def key_of(candidate: Candidate, tasks: TaskSet, options: Mapping[str, Any]) -> str | None:
    weights = candidate.encoder.look_up(needs_words=tasks.needs_words).fingerprint()
    if weights is None:
        return None
    key = run.run_key(candidate, tasks, options, weights)
    return key if candidate.limit is None else digest([key, candidate.limit.budget.total])


def train(
    folder: Path, candidate: Candidate, tasks: TaskSet, options: Mapping[str, Any], key: str | None
) -> FinalistRecord:
    (folder / _RECORD).unlink(missing_ok=True)
    result = run.fine_tune(writable_folder(folder, "base_path"), candidate, tasks, options)
    free(result.model)
    if result.interrupted:  # Flair swallows Ctrl-C. Half a run must not be compared with whole ones.
        raise KeyboardInterrupt
    (folder / CHECKPOINT).unlink(missing_ok=True)
    assert result.path is not None
    held_out = {*(result.evaluation.warnings if result.evaluation else ()), *leaks(tasks, "dev", options)}
    return FinalistRecord(
        key=key,
        dev_score=None if result.dev_score is None or math.isnan(result.dev_score) else result.dev_score,
        metric=result.metric,
        learning_rate=result.learning_rate,
        top_layer=result.top_layer,
        frozen=result.frozen,
        file=result.path.name,
        checksum=file_digest(result.path),
        steps=result.steps,
        train_examples=dict(result.train_examples),
        resumed=result.resumed,
        warnings=[warning for warning in result.warnings if warning not in held_out],
        notes={} if candidate.limit is None else dict(candidate.limit.notes),
    )


def train_elsewhere(*arguments: Any) -> tuple[FinalistRecord, dict[str, bytes]]:
    """`train` on a machine that may not share the caller's disk. The files come back by name."""
    with tempfile.TemporaryDirectory() as folder:
        record = train(Path(folder), *arguments)
        return record, {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
