"""Names a score by everything that it depends on."""

import json
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import xxhash

from flair_ranker.extraction.candidates import Candidate
from flair_ranker.extraction.checkpoints import Checkpoint
from flair_ranker.tasks.base import Example, Task
from flair_ranker.tasks.workload import Workload

if TYPE_CHECKING:
    from flair_ranker.search.settings import Settings

_METHOD = 1  # Raise it whenever the same options come to give another score.
_TRAINER_STATE = re.compile(r"(optimizer|scheduler|rng_state|scaler).*")  # Large, and no part of the model.


class Keys:
    def __init__(self, workload: Workload, settings: "Settings") -> None:
        self._workload, self._settings = workload, settings
        self._weights: dict[str, str | None] = {}

    def of(self, candidate: Candidate | None, fraction: float) -> str | None:
        """None stands for the baseline. An object of the user's has no key: nothing tells if it has changed."""
        settings = self._settings
        if settings.is_own_estimator:
            return None
        if candidate is None:
            return digest([_METHOD, self._data, fraction, settings.aggregator])
        if candidate.name not in self._weights:
            self._weights[candidate.name] = weights_of(candidate)
        if (weights := self._weights[candidate.name]) is None:
            return None
        method = [settings.estimator_name, settings.aggregator, settings.mini_batch_size, settings.robustness]
        return digest([_METHOD, self._data, fraction, weights, *method, settings.precision, settings.device.type])

    @cached_property
    def _data(self) -> str:
        tasks = [[p.label_type, content_of(p.task, p.sample)] for p in self._workload.problems]
        return digest([self._workload.seed, tasks])


def digest(values: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values).encode())


def add_file(total: xxhash.xxh3_128, path: Path) -> None:
    with path.open("rb") as file:
        while block := file.read(2**20):
            total.update(block)


def content_of(task: Task, examples: Iterable[Example]) -> str:
    total = xxhash.xxh3_128(task.name.encode())
    for example in examples:
        target = [task.ranges(example), task.row_targets(example), task.classes(example.target)]
        total.update(json.dumps([example.text.words, example.text.second, *target]).encode())
    return total.hexdigest()


def weights_of(candidate: Candidate) -> str | None:
    """The hub commit or the folder's content, and the options of loading."""
    if not isinstance(candidate, Checkpoint):
        return None
    options = [candidate.options.language, candidate.options.trust_remote_code]
    if re.fullmatch(r"[0-9a-f]{40}", candidate.revision or ""):
        return digest([candidate.location, candidate.revision, options])
    total = xxhash.xxh3_128()
    try:
        for path in sorted(Path(candidate.location).iterdir()):
            if path.is_file() and not _TRAINER_STATE.fullmatch(path.name):
                total.update(json.dumps([path.name, path.stat().st_size]).encode())
                add_file(total, path)
    except OSError:
        return None
    return digest([total.hexdigest(), options])
