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


def _germeval(path: Path) -> Rows:
    """The tweets of up to 140 characters. English tokenizers make the longer ones costly."""
    rows = _table(path, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [{"text": text, "label": label} for text, label, _ in rows if len(text) <= 140]


def _irony(path: Path) -> Rows:
    files = (path, path.with_name(path.name.replace("text", "labels")))
    texts, labels = (file.read_text(encoding="utf-8").removesuffix("\n").split("\n") for file in files)
    return [{"text": text.strip(), "label": f"irony={label}"} for text, label in zip(texts, labels, strict=True)]


def _headlines(path: Path) -> Rows:
    return [{"text": title, "label": f"topic {topic}"} for topic, title, _ in _table(path)]


def _emotions(path: Path) -> Rows:
    """The comments with exactly one emotion. 27 is "neutral"."""
    rows = _table(path, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [{"text": text, "label": f"emotion {ids}"} for text, ids, _ in rows if "," not in ids and ids != "27"]


# The reader, and the files for train, dev and test. The treebank's dev file serves as train.
CORPORA: dict[str, tuple[Callable[[Path], Rows], tuple[str, str | None, str | None]]] = {
    "wnut17": (_bio, ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")),
    "crossner-science": (_bio, ("train.txt", "dev.txt", "test.txt")),
    "ud-english-ewt": (_upos, ("en_ewt-ud-dev.conllu", None, "en_ewt-ud-test.conllu")),
    "banking77": (_banking, ("train.csv", None, "test.csv")),
    "sick": (_sick, ("SICK_train.txt", "SICK_trial.txt", "SICK_test_annotated.txt")),
    "stsb": (_stsb, ("stsb-en-train.csv", "stsb-en-dev.csv", "stsb-en-test.csv")),
    "germeval2018": (_germeval, ("germeval2018.training.txt", None, "germeval2018.test.txt")),
    "tweeteval-irony": (_irony, ("train_text.txt", "val_text.txt", "test_text.txt")),
    "ag-news": (_headlines, ("test.csv", None, None)),
    "goemotions": (_emotions, ("train.tsv", "dev.tsv", "test.tsv")),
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
