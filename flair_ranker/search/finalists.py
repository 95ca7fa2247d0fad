"""Trains one model of a shortlist, and keeps a record so that it need not be trained again."""

import json
import math
import re
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from flair_ranker.disk import digest, file_digest, writable_folder, write_whole
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import run
from flair_ranker.training.building import Pick
from flair_ranker.training.checkpoints import CHECKPOINT
from flair_ranker.training.evaluation import leaks
from flair_ranker.training.retrying import free

FORMAT, VERSION = "flair-ranker/finalist", 1
_RECORD, _NOTES = "finished.json", "notes.json"


@dataclass(frozen=True, kw_only=True)
class FinalistRecord:
    key: str | None  # Of the weights, the data and the options. None for an embeddings object.
    dev_score: float | None
    metric: str
    learning_rate: float
    top_layer: int
    frozen: int | str | None
    file: str
    checksum: str

    def save(self, folder: Path) -> None:
        write_whole(folder / _RECORD, json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=2))

    @staticmethod
    def load(folder: Path, key: str | None) -> "FinalistRecord | None":
        try:
            document = json.loads((folder / _RECORD).read_bytes())
            is_ours = (document.pop("format"), document.pop("version")) == (FORMAT, VERSION)
            return FinalistRecord(**document) if is_ours and key is not None and document["key"] == key else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def model_in(self, *folders: Path) -> Path | None:
        paths = (folder / self.file for folder in folders)
        return next((path for path in paths if path.is_file() and file_digest(path) == self.checksum), None)


def folder_of(base: Path, name: str) -> Path:
    readable = re.sub(r"[^\w.-]+", "-", name.rstrip("/").rpartition("/")[2], flags=re.ASCII).strip(".-")[:60]
    return base / "finalists" / f"{readable}-{digest(name)[:8]}"


def key_of(pick: Pick, tasks: TaskSet, options: Mapping[str, Any]) -> str | None:
    weights = pick.encoder.look_up(needs_words=tasks.needs_words).fingerprint()
    return None if weights is None else run.run_key(pick, tasks, options, weights)


def train(folder: Path, pick: Pick, tasks: TaskSet, options: Mapping[str, Any], key: str | None) -> FinalistRecord:
    (folder / _RECORD).unlink(missing_ok=True)
    result = run.fine_tune(writable_folder(folder, "base_path"), pick, tasks, options)
    free(result.model)
    if result.interrupted:  # Flair swallows Ctrl-C. Half a run must not be compared with whole ones.
        raise KeyboardInterrupt
    (folder / CHECKPOINT).unlink(missing_ok=True)
    assert result.path is not None
    held_out = {*(result.evaluation.warnings if result.evaluation else ()), *leaks(tasks, "dev", options)}
    doubts = [warning for warning in result.warnings if warning not in held_out]
    write_whole(folder / _NOTES, json.dumps({"resumed": result.resumed, "doubts": doubts}))
    return FinalistRecord(
        key=key,
        dev_score=None if result.dev_score is None or math.isnan(result.dev_score) else result.dev_score,
        metric=result.metric,
        learning_rate=result.learning_rate,
        top_layer=result.top_layer,
        frozen=result.frozen,
        file=result.path.name,
        checksum=file_digest(result.path),
    )


def train_elsewhere(*arguments: Any) -> tuple[FinalistRecord, dict[str, bytes]]:
    """`train` on a machine that may not share the caller's disk. The files come back by name."""
    with tempfile.TemporaryDirectory() as folder:
        record = train(Path(folder), *arguments)
        return record, {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def notes_of(folder: Path) -> tuple[bool, tuple[str, ...]]:
    """Whether a finalist went on from a checkpoint, and the doubts about its training. Earlier releases kept none."""
    try:
        notes = json.loads((folder / _NOTES).read_bytes())
        return bool(notes["resumed"]), tuple(notes["doubts"])
    except (OSError, ValueError, KeyError, TypeError):
        return False, ()
