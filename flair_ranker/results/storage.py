"""The JSON form of a ranking. Any change to it needs a new version, a migration and a fixture."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from flair_ranker.disk import writable_folder, write_whole
from flair_ranker.errors import RankerError, RankerValueError, option
from flair_ranker.results.records import Baseline, DataReport, Entry, Failure, RankingRecord

FORMAT = "flair-ranker/ranking"
VERSION = 3  # Earlier ones lack only fields that have defaults.


def to_document(ranking: RankingRecord) -> dict[str, Any]:
    """Only dicts, lists, strings and numbers, so that it can also go into a model that plain Flair loads."""
    return json.loads(json.dumps({"format": FORMAT, "version": VERSION, **asdict(ranking)}, allow_nan=False))


def save(ranking: RankingRecord, path: str | os.PathLike[str]) -> None:
    """Write the JSON file. An earlier one stays until the new one is whole."""
    try:
        write_whole(Path(path).expanduser(), json.dumps(to_document(ranking), indent=2) + "\n")
    except OSError as error:
        raise RankerError(
            f"Cannot save the ranking to {str(path)!r}: {error.strerror}. Choose another file."
        ) from error


def is_ranking(path: Path) -> bool:
    """Whether the file starts as `save` writes it."""
    try:
        with path.open("rb") as file:
            return FORMAT.encode() in file.read(200)
    except OSError:
        return False


def load(path: str | os.PathLike[str]) -> RankingRecord:
    """Read a file that `save` wrote, in this release or an earlier one.

    Raises:
        RankerError: It cannot be read, is no ranking, is damaged, or is of a later release.
    """
    name = repr(str(path))
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise RankerError(f"Cannot read a ranking from {name}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise RankerValueError(f"{name} is not valid JSON ({error}). Give a file from Ranking.save.") from error
    if not isinstance(document, dict) or document.pop("format", None) != FORMAT:
        raise RankerValueError(f"{name} is not a saved ranking. Give a file from Ranking.save.")
    version = document.pop("version", None)
    if version not in range(1, VERSION + 1):
        raise RankerValueError(
            f"{name} has format version {version!r}, and this release reads up to version {VERSION}. Upgrade "
            "flair-ranker."
        )
    try:
        return _from_document(document)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise RankerValueError(f"The ranking in {name} is damaged ({error!r}). Rank again and save it.") from error


def _from_document(document: dict[str, Any]) -> RankingRecord:
    if not document["entries"]:
        raise ValueError("no entries")
    parts: dict[str, Any] = {
        "entries": tuple(map(_entry, document["entries"])),
        "failures": tuple(Failure(**failure) for failure in document["failures"]),
        "baselines": tuple(Baseline(**baseline) for baseline in document["baselines"]),
        "tied": tuple(document["tied"]),
        "warnings": tuple(document["warnings"]),
        "data": _report(document["data"]),
    }
    return RankingRecord(**document | parts)


def _entry(entry: dict[str, Any]) -> Entry:
    parts: dict[str, Any] = {
        "score": float(entry["score"]),
        "interval": entry["interval"] and tuple(map(float, entry["interval"])),
        "layer_scores": _by_layer(entry["layer_scores"]),
        "layer_weights": _by_layer(entry["layer_weights"]),
        "task_layer_scores": {task: _by_layer(scores) for task, scores in entry["task_layer_scores"].items()},
        "notes": tuple(entry["notes"]),
    }
    return Entry(**entry | parts)


def _by_layer(scores: dict[str, float]) -> dict[int, float]:
    return {int(layer): float(score) for layer, score in scores.items()}


def _report(data: dict[str, Any]) -> DataReport:
    parts: dict[str, Any] = {name: tuple(data[name]) for name in ("detected", "warnings")}
    parts["tasks"] = tuple(map(_report, data["tasks"]))
    return DataReport(**data | parts)


def checked_ranking_file(path: str | os.PathLike[str], name: str) -> Path:
    """Before the long work: the file of the option `name` can be written, and replaces nothing but a ranking."""
    target = Path(path).expanduser()
    writable_folder(target.parent, name)
    if target.is_dir() or (target.is_file() and target.stat().st_size and not is_ranking(target)):
        raise RankerValueError(f"{str(target)!r} exists and is not a saved ranking. Give another {option(name)}.")
    return target
