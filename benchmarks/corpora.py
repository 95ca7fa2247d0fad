"""Opens the public corpora that the benchmarks use. docs/benchmarks.md lists their files and authors."""

import csv
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from datasets import Dataset, DatasetDict

Rows = list[dict[str, Any]]


def _tagged(path: Path, word: int, tag: int) -> Rows:
    rows = []
    for block in re.split(r"\n\s*\n", path.read_text(encoding="utf-8").strip()):
        lines = [line.split("\t") for line in block.split("\n")]
        if path.suffix == ".conllu":  # Without comments, multiword ranges and empty nodes.
            lines = [fields for fields in lines if fields[0].isdigit()]
        rows.append({"tokens": [fields[word] for fields in lines], "label": [fields[tag] for fields in lines]})
    return rows


def _table(path: Path, **dialect: Any) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, **dialect))


def _bio(path: Path) -> Rows:
    return _tagged(path, 0, 1)


def _upos(path: Path) -> Rows:
    return _tagged(path, 1, 3)


def _banking(path: Path) -> Rows:
    return [{"text": text, "label": label} for text, label in _table(path)[1:]]


def _sick(path: Path) -> Rows:
    rows = _table(path, delimiter="\t", quoting=csv.QUOTE_NONE)[1:]
    return [{"text": first, "text_pair": second, "label": label} for _, first, second, _, label in rows]


def _stsb(path: Path) -> Rows:
    return [{"text": first, "text_pair": second, "label": float(score)} for first, second, score in _table(path)]


# The reader, and the files for train, dev and test. The treebank's dev file serves as train.
CORPORA: dict[str, tuple[Callable[[Path], Rows], tuple[str, str | None, str]]] = {
    "wnut17": (_bio, ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")),
    "crossner-science": (_bio, ("train.txt", "dev.txt", "test.txt")),
    "ud-english-ewt": (_upos, ("en_ewt-ud-dev.conllu", None, "en_ewt-ud-test.conllu")),
    "banking77": (_banking, ("train.csv", None, "test.csv")),
    "sick": (_sick, ("SICK_train.txt", "SICK_trial.txt", "SICK_test_annotated.txt")),
    "stsb": (_stsb, ("stsb-en-train.csv", "stsb-en-dev.csv", "stsb-en-test.csv")),
}


def open_corpus(data: Path, name: str, *, train: int | None = None, held_out: int | None = None) -> DatasetDict:
    """The corpus in `data / name`, cut to a seeded `train` examples, and `held_out` each for dev and test."""
    read, files = CORPORA[name]
    splits = DatasetDict()
    for split, file, limit in zip(("train", "dev", "test"), files, (train, held_out, held_out), strict=True):
        if file is not None:
            rows = Dataset.from_list(read(data / name / file))
            splits[split] = rows if limit is None or limit >= len(rows) else rows.shuffle(seed=0).select(range(limit))
    return splits
