"""What a base path remembers of the data that its model was trained on. It stays out of the model file."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean

import xxhash

from flair_ranker.disk import file_digest, write_whole
from flair_ranker.tasks.base import Example
from flair_ranker.tasks.groups import identity
from flair_ranker.tasks.task_data import TaskSet

TRAINING_DATA = ".training-data.json"
FORMAT = "flair-ranker/training-data"
VERSION = 1
_MOST_HASHES = 2000


@dataclass(frozen=True)
class TrainingData:
    """Enough to notice that a model is tested on its train texts, or that its data is about to be overwritten.

    Attributes:
        hashes: By label type, the lowest 32-bit hashes of the texts. A short text can be guessed from its hash.
        files: The paths of the data.
    """

    hashes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    files: Sequence[str] = ()

    @staticmethod
    def of(tasks: TaskSet, splits: Sequence[str]) -> "TrainingData":
        hashes = {}
        for data in tasks:
            examples = (example for split in splits for example in data.splits.get(split, ()))
            hashes[data.label_type] = sorted(set(map(_hash, examples)))[:_MOST_HASHES]
        return TrainingData(hashes, sorted({file for data in tasks for file in data.origin.files}))

    def save_beside(self, model: Path) -> None:
        document = {"format": FORMAT, "version": VERSION, "model": file_digest(model), **asdict(self)}
        write_whole(model.with_name(TRAINING_DATA), json.dumps(document))

    @staticmethod
    def beside(model: Path) -> "TrainingData":
        """Empty unless the model's folder has a record of this very model."""
        try:
            document = json.loads(model.with_name(TRAINING_DATA).read_bytes())
            if (document["format"], document["version"], document["model"]) == (FORMAT, VERSION, file_digest(model)):
                return TrainingData(document["hashes"], document["files"])
        except (OSError, ValueError, KeyError, TypeError):
            pass
        return TrainingData()


def share_trained_on(hashes: Sequence[int], examples: Sequence[Example]) -> float:
    """An estimate, from the examples whose hashes are as low as those that were kept."""
    known = set(hashes)
    highest = max(hashes) if len(hashes) == _MOST_HASHES else math.inf
    return fmean([value in known for value in map(_hash, examples) if value <= highest] or [0])


def _hash(example: Example) -> int:
    return xxhash.xxh32_intdigest(identity(example.text).encode(errors="surrogatepass"))
