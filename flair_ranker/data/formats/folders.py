"""Finds the train, dev and test files in a folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from flair_ranker.data.formats.binary import sheet_names
from flair_ranker.errors import RankerValueError, listing
from flair_ranker.results.run_files import is_run_file

_SPLIT_WORDS = {
    "train": {"train", "training", "trainset"},
    "dev": {"dev", "devel", "development", "val", "valid", "validation", "trial", "eval", "testa", "devset"},
    "test": {"test", "testing", "testb", "testset"},
}
_LABEL_WORDS = {"label", "labels", "tags", "y"}
_NO_DATA = {".md", ".py", ".sh", ".log", ".pt", ".pdf", ".zip", ".bak", ".ipynb"}
_SHARD = re.compile(r"\d+-of-\d+")


@dataclass(frozen=True)
class Part:
    """One file of a split, with the file of its labels if they are kept apart."""

    path: Path
    labels: Path | None = None
    sheet: str | None = None


def find_splits(path: Path) -> tuple[dict[str, list[Part]], list[Path]]:
    """The parts of each split, and the files that belong to none. A single file is train, whatever its name."""
    if not path.is_dir():
        sheets = {split: [Part(path, sheet=name)] for name in sheet_names(path) if (split := _split_of(Path(name)))}
        if len(sheets) > 1 and len(sheets) == len(sheet_names(path)):
            return {split: sheets[split] for split in _SPLIT_WORDS if split in sheets}, []
        return {"train": [Part(path, _labels_beside(path))]}, []
    files = [file for file in _listed(path) if file.suffix.lower() not in _NO_DATA and not is_run_file(file)]
    files = [file for file in files if not file.name.lower().startswith(("readme", "license", "licence"))]
    found: dict[str, list[Path]] = {}
    for file in files:
        if split := _split_of(file):
            found.setdefault(split, []).append(file)
    if not found and len(_parts(files)) == 1:
        found = {"train": files}
    if not found:
        raise RankerValueError(
            f"{path} has no files with train, dev or test in their names"
            + (f", only {listing(file.name for file in files)}" if files else "")
            + ". Rename them, or give the path of one file."
        )
    splits = {split: _parts(found[split]) for split in _SPLIT_WORDS if split in found}
    for split, parts in splits.items():
        if len(parts) > 1 and not all(_SHARD.search(part.path.name) for part in parts):
            raise RankerValueError(
                f"{path} has several {split} files: {listing(part.path.name for part in parts)}. "
                "Give the path of one file, or keep one for each split, with its texts and its labels."
            )
    return splits, [file for file in files if not any(file in used for used in found.values())]


def _listed(folder: Path) -> list[Path]:
    try:
        return sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith((".", "~$")))
    except OSError as error:
        raise RankerValueError(f"{folder} cannot be read: {error.strerror}.") from error


def _words(file: Path) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", file.name).lower())


def _split_of(file: Path) -> str | None:
    """By the last such word in the name, so that `trial_data_train.csv` is train."""
    return next(
        (split for word in reversed(_words(file)) for split, words in _SPLIT_WORDS.items() if word in words), None
    )


def _are_parallel(texts: Path, labels: Path) -> bool:
    """Names that differ in one word, which in the second is a word for labels: train_text.txt, train_labels.txt."""
    first, second = _words(texts), _words(labels)
    only_first, only_second = set(first) - set(second), set(second) - set(first)
    is_plain = not {texts.suffix.lower(), labels.suffix.lower()} & {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx"}
    same_rest = _split_of(texts) == _split_of(labels) and re.findall(r"\d+", texts.name) == re.findall(
        r"\d+", labels.name
    )
    return is_plain and same_rest and len(only_first) <= len(only_second) == 1 and only_second <= _LABEL_WORDS


def _labels_beside(texts: Path) -> Path | None:
    if not set(_words(texts)) & {"text", "texts", "sentences", "words", "tokens", "x"}:  # Not any table.
        return None
    return next((file for file in _listed(texts.parent) if _are_parallel(texts, file)), None)


def _parts(files: list[Path]) -> list[Part]:
    parts = [Part(file, next((other for other in files if _are_parallel(file, other)), None)) for file in files]
    return [part for part in parts if all(part.path != other.labels for other in parts)]
