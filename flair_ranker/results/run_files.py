"""Tells the files that a training run wrote from the user's own, by their content."""

import mmap
import re
from itertools import islice
from pathlib import Path

from flair_ranker.results.storage import is_ranking

LOG, EARLIER_LOG, RANKING = "training.log", "earlier-training.log", "ranking.json"
FINAL, BEST, INTERRUPTED = "final-model.pt", "best-model.pt", "interrupted-model.pt"
LOG_MARK, BEST_MARK = "flair_ranker: fine-tuning", "saving best model"
_FLOAT = r"(-?\d+(\.\d+|[.\d]*e[-+]\d+)|nan)"
_PREDICTIONS = (  # As Flair lays them out: for texts, for spans and relations, for words, and for numbers.
    r"\n - Gold: ",
    r'\n - ".* --> .* \([\u2713\u274c]\)\n|\A(\n[^\t\n]+\n)+\Z',
    r"\A((?=.* .* )[^\t\n]+\n+)+\Z",
    rf"\A([^\t]*\t){{1,2}}{_FLOAT}\t{_FLOAT}\n",
)


def is_run_file(path: Path) -> bool:
    """Whether a run of this or an earlier release wrote it. A name alone proves nothing: data is called dev.tsv too."""
    if path.name in (LOG, EARLIER_LOG):
        return _holds(path, LOG_MARK)
    logs = [path.with_name(name) for name in (LOG, EARLIER_LOG) if is_run_file(path.with_name(name))]
    if path.name == BEST:  # It may be a copy that the user made of a good model.
        return _holds(path, "flair_ranker") and (not logs or any(_holds(log, BEST_MARK) for log in logs))
    if path.suffix == ".pt":
        return _holds(path, "flair_ranker") or (path.name == FINAL and bool(logs))
    if not path.is_file() or not (logs or any(_holds(path.with_name(name), "flair_ranker") for name in (FINAL, BEST))):
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        start = "".join(islice(file, 40))
    if path.name == "loss.tsv":
        return not start or start.startswith("EPOCH\t")
    if re.fullmatch(r"(dev|test|train_sample)\.tsv(_task_.*\.txt)?", path.name):
        return not start or any(re.search(layout, start) for layout in _PREDICTIONS)
    return path.name == "weights.txt" or (path.name == RANKING and is_ranking(path))


def _holds(path: Path, mark: str) -> bool:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return content.find(mark.encode()) >= 0
    except (OSError, ValueError):  # It is missing, or empty.
        return False
