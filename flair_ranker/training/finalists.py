"""Trains one model of a shortlist, and keeps a record so that it need not be trained again."""

import json
import math
import re
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xxhash

from flair_ranker.cache.keys import add_file, content_of, digest, weights_of
from flair_ranker.disk import write_whole
from flair_ranker.extraction.candidates import resolve
from flair_ranker.tasks.workload import Workload
from flair_ranker.training import handoff

FORMAT, VERSION = "flair-ranker/finalist", 1
_RECORD = "finished.json"


@dataclass(frozen=True, kw_only=True)
class Record:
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
    def load(folder: Path, key: str | None) -> "Record | None":
        try:
            document = json.loads((folder / _RECORD).read_bytes())
            is_ours = (document.pop("format"), document.pop("version")) == (FORMAT, VERSION)
            return Record(**document) if is_ours and key is not None and document["key"] == key else None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None

    def model_in(self, *folders: Path) -> Path | None:
        paths = (folder / self.file for folder in folders)
        return next((path for path in paths if path.is_file() and _checksum(path) == self.checksum), None)


def folder_of(base: Path, name: str) -> Path:
    readable = re.sub(r"[^\w.-]+", "-", name.rstrip("/").rpartition("/")[2], flags=re.ASCII).strip(".-")[:60]
    return base / "finalists" / f"{readable}-{digest(name)[:8]}"


def key_of(pick: handoff.Pick, workload: Workload, options: Mapping[str, Any]) -> str | None:
    if (weights := weights_of(resolve(pick.model, workload, pick.options, pick.revision))) is None:
        return None
    data = [
        [p.label_type, p.classes, {split: content_of(p.task, examples) for split, examples in p.splits.items()}]
        for p in workload.problems
    ]
    settings = json.dumps(options, sort_keys=True, default=_class_name)
    return digest([weights, pick.layers.top_layer, pick.layers.frozen, workload.seed, data, settings])


def _class_name(option: object) -> str:
    """An option that is an object, such as a plugin, counts by its class."""
    return getattr(option, "__name__", type(option).__name__)


def train(folder: Path, pick: handoff.Pick, workload: Workload, options: Mapping[str, Any], key: str | None) -> Record:
    (folder / _RECORD).unlink(missing_ok=True)
    result = handoff.fine_tune(handoff.writable_folder(folder), pick, workload, options)
    if result.interrupted:  # Flair swallows Ctrl-C. Half a run must not be compared with whole ones.
        raise KeyboardInterrupt
    assert result.path is not None
    return Record(
        key=key,
        dev_score=None if result.dev_score is None or math.isnan(result.dev_score) else result.dev_score,
        metric=result.metric,
        learning_rate=result.learning_rate,
        top_layer=result.top_layer,
        frozen=result.frozen,
        file=result.path.name,
        checksum=_checksum(result.path),
    )


def train_elsewhere(*arguments: Any) -> tuple[Record, dict[str, bytes]]:
    """`train` on a machine that may not share the caller's disk. The files come back by name."""
    with tempfile.TemporaryDirectory() as folder:
        record = train(Path(folder), *arguments)
        return record, {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}


def promote(model: Path, folder: Path, base: Path) -> Path:
    """Put a finalist's model and logs where a single run would have left them."""
    for name in ("training.log", "loss.tsv", "dev.tsv"):
        if (folder / name).is_file():
            shutil.copyfile(folder / name, base / name)
    return model.replace(base / model.name)


def _checksum(path: Path) -> str:
    total = xxhash.xxh3_128()
    add_file(total, path)
    return total.hexdigest()
