"""Scores the pool on the train examples of the ground truth, with every method that is compared."""

import json
import tempfile
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence

from benchmarks.ground_truth import POOL, RESULTS, open_task, read_results
from benchmarks.peer import for_peer, open_peer
from flair_ranker import ModelSelector
from flair_ranker.encoders import transformer
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.fixes import release
from flair_ranker.encoders.layers import LayerAggregator
from flair_ranker.encoders.runtime.hardware import Precision
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.encoders.windows import Window

ESTIMATES = RESULTS.with_name("estimates.jsonl")
DEFAULT, PARAMETERS = "default", "parameters"
OURS = {
    f"{estimator}, {aggregator}": {"estimator": estimator, "layer_aggregator": aggregator.value}
    for estimator, aggregator in product(["probe", "logme", "hscore", "knn"], LayerAggregator)
}
PEERS = {"transformer-ranker, H-score": "hscore", "transformer-ranker, LogME": "logme"}

Scores = dict[str, float | None]  # By method. None where the method cannot score the task or the model.


@contextmanager
def one_forward_pass() -> Iterator[None]:
    """Within it, all rankings are of one model, which is loaded once and reads each input once."""
    load = Transformer.load
    loaded: list[Any] = []
    states: dict[bytes, torch.Tensor] = {}

    def load_once(*arguments: Any, **options: Any) -> Any:
        loaded.append(loaded[0] if loaded else load(*arguments, **options))
        return loaded[0]

    class Replay(TransformerExtractor):
        def optimise(self, precision: Precision) -> bool:
            if len(loaded) == 1:
                super().optimise(precision)
            self.precision, self._hidden_states = precision, self._replayed  # type: ignore[method-assign]
            return True

        def _replayed(self, windows: list[Window]) -> Sequence[torch.Tensor]:
            if new := [window for window in windows if window.ids.tobytes() not in states]:
                layers = torch.stack([layer.float() for layer in super()._hidden_states(new)], dim=2)
                states.update({w.ids.tobytes(): own[: len(w)] for w, own in zip(new, layers, strict=True)})
            return pad_sequence([states[window.ids.tobytes()] for window in windows], batch_first=True).unbind(2)

    with (
        patch.object(Transformer, "load", load_once),
        patch.multiple(transformer, release=id, TransformerExtractor=Replay),
    ):
        yield
    states.clear()
    if loaded:  # Not if every score came from the cache.
        release(loaded[0])


def score_ours(selector: ModelSelector, model: str, methods: Sequence[str], cache: str) -> Scores:
    scores: Scores = {}
    with one_forward_pass():
        for method in methods:
            options: dict[str, Any] = OURS.get(method, {})
            if options.get("estimator") == "hscore" and selector.data.task.endswith("regression"):
                scores[method] = None
                continue
            entry = selector.rank(model, cache=cache, **options).best
            scores[method] = entry.score
            if method == DEFAULT:  # It comes first, while the model still has its own layers to count.
                scores[PARAMETERS] = entry.parameters
    return scores


def score_peer(train: Dataset, model: str) -> Scores:
    """With its defaults. Sorted rows spare it some padding, and one pass serves both estimators."""
    ranker, scores = open_peer(for_peer(sorted(train.to_list(), key=lambda row: len(str(row))))), dict.fromkeys(PEERS)
    metrics = dict(ranker.transferability_metrics)

    class Both:
        def __init__(self, regression: bool) -> None:
            self._names = {method: name for method, name in PEERS.items() if name != "hscore" or not regression}
            self._regression = regression

        def fit(self, embeddings: torch.Tensor, labels: torch.Tensor) -> float:
            for method, name in self._names.items():
                scores[method] = float(metrics[name](regression=self._regression).fit(embeddings.clone(), labels))
            return 0.0

    ranker.transferability_metrics["both"] = Both
    ranker.run([model], estimator="both")
    return scores


def read_estimates(path: Path = ESTIMATES) -> dict[tuple[str, str], Scores]:
    """By task and model."""
    estimates: dict[tuple[str, str], Scores] = {}
    for row in read_results(path):
        estimates.setdefault((row["task"], row["model"]), {}).update(row["scores"])
    return estimates


def complete(data: Path, tasks: Sequence[str], path: Path = ESTIMATES, again: Container[tuple[str, str]] = ()) -> None:
    """Add the scores that the file lacks, and those of each (task, method) in `again`."""
    known = read_estimates(path)

    def note(task: str, model: str, scores: Scores) -> None:
        with path.open("a") as file:
            rounded = {method: score and round(score, 6) for method, score in scores.items()}
            file.write(json.dumps({"task": task, "model": model, "scores": rounded}) + "\n")

    for task in tasks:
        train = open_task(data, task)["train"]
        selector = ModelSelector(train)
        with tempfile.TemporaryDirectory() as cache:
            for model in POOL:
                have = known.get((task, model), {})
                if missing := [method for method in (DEFAULT, *OURS) if method not in have or (task, method) in again]:
                    note(task, model, score_ours(selector, model, missing, cache))
                if not have.keys() >= PEERS.keys():
                    note(task, model, score_peer(train, model))
