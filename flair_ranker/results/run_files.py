"""Tells the files that a training run wrote from the user's own."""

import json
import mmap
import re
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from flair_ranker.disk import file_digest, write_whole
from flair_ranker.results.storage import is_ranking

LOG, EARLIER_LOG, RANKING = "training.log", "earlier-training.log", "ranking.json"
FINAL, BEST, INTERRUPTED = "final-model.pt", "best-model.pt", "interrupted-model.pt"
WORK_FOLDER = "unfinished-run"
LOG_MARK = "flair_ranker: fine-tuning"
MANIFEST, FORMAT, VERSION = ".flair-ranker.json", "flair-ranker/base-path", 1
_FLOAT = r"(-?\d+(\.\d+|[.\d]*e[-+]\d+)|nan)"
_PREDICTIONS = (  # As Flair lays them out: for texts, for spans and relations, for words, and for numbers.
    r"\n - Gold: ",
    r'\n - ".* --> .* \([\u2713\u274c]\)\n|\A(\n[^\t\n]+\n)+\Z',
    r"\A((?=.* .* )[^\t\n]+\n+)+\Z",
    rf"\A([^\t]*\t){{1,2}}{_FLOAT}\t{_FLOAT}\n",
)


def read_manifest(folder: Path) -> dict[str, Any]:
    """`files` has the checksums that each of our files may have, and `finished` whether the model's run ended."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return dict(manifest) if manifest["format"] == FORMAT and isinstance(manifest["files"], dict) else {}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_manifest(folder: Path, files: Mapping[str, list[str]], *, finished: bool) -> None:
    write_whole(
        folder / MANIFEST, json.dumps({"format": FORMAT, "version": VERSION, "finished": finished, "files": files})
    )


def is_run_file(path: Path) -> bool:
    """Whether a run wrote it. A name proves nothing, because data is called dev.tsv too.

    The first release kept no manifest, and Flair's trainer keeps none, so their files are told by their content.
    """
    if not path.is_file() or path.name in (LOG, EARLIER_LOG):
        return _holds(path, LOG_MARK)
    manifest = read_manifest(path.parent)
    if (checksums := manifest.get("files", {}).get(path.name)) and file_digest(path) in checksums:
        return True
    logs = [path.with_name(name) for name in (LOG, EARLIER_LOG) if is_run_file(path.with_name(name))]
    if path.name == BEST:  # It may be a copy that the user made of a good model.
        return not manifest and _holds(path, "flair_ranker") and any(_holds(log, "saving best model") for log in logs)
    if path.suffix == ".pt":
        return _holds(path, "flair_ranker") and not checksums and (path.name == FINAL or bool(logs))
    if not (logs or _holds(path.with_name(FINAL), "flair_ranker")):
        return False
    if path.name == "loss.tsv":
        return _start(path)[:6] in ("", "EPOCH\t")
    if re.fullmatch(r"(dev|test|train_sample)\.tsv(_task_.*\.txt)?", path.name):
        # Column format may look like a tagger's predictions. The train file beside it then does too.
        trains = [_start(own) for own in path.parent.glob("*[Tt]rain*") if own.is_file() and own.stem != "train_sample"]
        layouts = [layout for layout in _PREDICTIONS if not any(re.search(layout, train) for train in trains)]
        return not _start(path) or any(re.search(layout, _start(path)) for layout in layouts)
    return path.name == "weights.txt" or (path.name == RANKING and not manifest and is_ranking(path))


def _start(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace") as file:
        return "" if path.suffix == ".log" else "".join(islice(file, 40))


def _holds(path: Path, mark: str) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(mark.encode()) >= 0
    except (OSError, ValueError):  # It is missing, or empty.
        return False
