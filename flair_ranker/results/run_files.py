"""Tells the files that a training run wrote from the user's own."""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flair_ranker.disk import file_digest, write_whole

LOG = "training.log"
EARLIER_LOG = "earlier-training.log"
RANKING = "ranking.json"
FINAL = "final-model.pt"
BEST = "best-model.pt"
INTERRUPTED = "interrupted-model.pt"
WORK_FOLDER = "unfinished-run"
LOG_MARK = "flair_ranker: fine-tuning"
MANIFEST = ".flair-ranker.json"
FORMAT = "flair-ranker/base-path"
VERSION = 1


def read_manifest(folder: Path) -> dict[str, Any]:
    """A base path's manifest, or an empty dict if it has none.

    "files" has the checksums that each of our files may have, and "finished" whether the model's run ended.
    """
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return dict(manifest) if manifest["format"] == FORMAT and isinstance(manifest["files"], dict) else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_manifest(folder: Path, files: Mapping[str, list[str]], *, finished: bool) -> None:
    """Record the checksums that each file may have, and whether the run of the folder's model ended."""
    manifest = {"format": FORMAT, "version": VERSION, "finished": finished, "files": files}
    write_whole(folder / MANIFEST, json.dumps(manifest))


def is_run_file(path: Path) -> bool:
    """Whether a run wrote it as it is now. A name proves nothing, because data is called dev.tsv too."""
    if not path.is_file():
        return False
    if path.name in (LOG, EARLIER_LOG):  # A log grows, so it has no checksum.
        return _has_log_mark(path)
    checksums = read_manifest(path.parent).get("files", {}).get(path.name)
    return bool(checksums) and file_digest(path) in checksums


def _has_log_mark(path: Path) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(LOG_MARK.encode()) >= 0
    except (OSError, ValueError):  # It cannot be read, or is empty.
        return False
