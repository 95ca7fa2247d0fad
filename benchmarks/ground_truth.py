"""Fine-tunes every model of the pool on every task: python -m benchmarks.ground_truth DATA

Each run is one line of the results file, and a run that is already there is not repeated.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, as_completed, wait
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import flair
import numpy as np
import torch
from datasets import DatasetDict, concatenate_datasets
from flair.trainers.plugins import MetricRecord, TrainerPlugin

from benchmarks.corpora import CORPORA, open_corpus
from flair_ranker import ModelSelector, RankerError
from flair_ranker.encoders.runtime.hardware import Precision, fastest_precision
from flair_ranker.encoders.runtime.kernels import install_kernels

RESULTS = Path(__file__).parent / "results" / "ground_truth.jsonl"
TASKS = ["banking77", "wnut17", "tweeteval-irony", "sick", "stsb", "germeval2018"]
CHOSE_THE_DEFAULT = TASKS[:3]  # The others test it, and must not be used to change it.
POOL = [
    "answerdotai/ModernBERT-base",
    "google-bert/bert-base-cased",
    "distilbert/distilroberta-base",
    "distilbert/distilgpt2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
    "google-t5/t5-small",
    "sentence-transformers/all-MiniLM-L6-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "google/bert_uncased_L-2_H-128_A-2",
]
TRAIN, HELD_OUT = 1072, 2000  # 67 full batches, which the recipe of the ground truth went through six times.
# A slow starter ends with more than this share of its first epoch's loss, and gets a second, longer run.
UNCONVERGED, LONGER = 1 / 8, 12

Run = tuple[str, str, int, bool]  # The task, the model, the seed, and whether it is the longer run.


def open_task(data: Path, task: str) -> DatasetDict:
    """Nothing is chosen on dev, so it joins test. A corpus with train alone gives up the rows that are not used."""
    splits = open_corpus(data, task)
    train = splits.pop("train").shuffle(seed=0)
    rest = concatenate_datasets(list(splits.values())) if splits else train.select(range(TRAIN, len(train)))
    rest = rest.shuffle(seed=0).select(range(min(HELD_OUT, len(rest))))
    lengths = [len(str(row)) for row in rest]  # Sorted, so that evaluation spends little on padding.
    return DatasetDict(
        train=train.select(range(min(TRAIN, len(train)))),
        test=rest.select(sorted(range(len(rest)), key=lengths.__getitem__)),
    )


class Observer(TrainerPlugin):
    """Keeps each epoch's loss, and runs the test in the precision of training."""

    def __init__(self) -> None:
        super().__init__()
        self.losses: list[float] = []

    @TrainerPlugin.hook
    def after_setup(self, **parameters: Any) -> None:
        self.losses = []  # A run that diverged starts again.

    @TrainerPlugin.hook
    def metric_recorded(self, record: MetricRecord) -> None:
        if tuple(record.name) == ("train", "loss"):
            self.losses.append(round(float(record.value), 4))

    @TrainerPlugin.hook
    def after_training_loop(self) -> None:
        if fastest_precision(flair.device) is not Precision.BFLOAT16:
            return
        encoder = self.model.embeddings.model
        install_kernels(encoder, torch.bfloat16, flair.device)
        forward = torch.autocast(flair.device.type, torch.bfloat16)(encoder.forward)

        def in_float32(*inputs: Any, **options: Any) -> Any:
            output = forward(*inputs, **options)
            output["hidden_states"] = tuple(state.float() for state in output["hidden_states"])
            return output

        encoder.forward = in_float32


def run(data: Path, task: str, model: str, seed: int, longer: bool) -> dict[str, Any]:
    flair.logger.setLevel("ERROR")
    start, observer = time.process_time(), Observer()
    selector = ModelSelector(open_task(data, task), seed=seed)
    as_without_plugins = patch("flair_ranker.training.attempt.needs_whole_table", return_value=False)
    with tempfile.TemporaryDirectory() as folder, as_without_plugins:
        epochs: dict[str, Any] = {"max_epochs": LONGER} if longer else {}
        result = selector.fine_tune(folder, model, save_final_model=False, plugins=[observer], **epochs)
    if result.interrupted or result.test_score is None:
        raise RankerError("The run did not finish.")
    options = result.model.model_card["training_parameters"]
    return {
        "task": task,
        "model": model,
        "seed": seed,
        "longer": longer,
        "score": round(100 * result.test_score, 2),
        "metric": result.metric,
        "losses": observer.losses,
        "learning_rate": round(options["learning_rate"], 7),
        "mixed_precision": options["use_amp"],
        "device": flair.device.type,
        "cpu_seconds": round(time.process_time() - start),
    }


def read_results(path: Path = RESULTS) -> list[dict[str, Any]]:
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def add_results(path: Path, measure: Callable[..., dict[str, Any]], calls: Iterable[tuple[Any, ...]]) -> None:
    """Make the calls with one core each, and write each result as a line as soon as it is there."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        for future in as_completed([pool.submit(measure, *arguments) for arguments in calls]):
            with path.open("a") as file:
                file.write(json.dumps(future.result()) + "\n")


def runs_left(wanted: Iterable[tuple[str, str, int]], results: Path) -> Iterator[Run]:
    losses = {(row["task"], row["model"], row["seed"], row["longer"]): row["losses"] for row in read_results(results)}
    for key in wanted:
        if (first := losses.get((*key, False))) is None:
            yield (*key, False)
        elif first[-1] > UNCONVERGED * first[0] and (*key, True) not in losses:
            yield (*key, True)


def fine_tuned(results: Path = RESULTS) -> dict[str, np.ndarray]:
    """For each task, the scores [seeds, models] of the seeds that are complete. A longer run replaces the first."""
    rows = sorted(read_results(results), key=lambda row: row["longer"])
    scores = {(row["task"], row["model"], row["seed"]): row["score"] for row in rows}
    by_task: dict[str, list[list[float]]] = {}
    for task, seed in dict.fromkeys((row["task"], row["seed"]) for row in rows):
        if not any(runs_left([(task, model, seed) for model in POOL], results)):
            by_task.setdefault(task, []).append([scores[task, model, seed] for model in POOL])
    return {task: np.array(seeds) for task, seeds in by_task.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--results", type=Path, default=RESULTS, help="the file to continue")
    parser.add_argument("--tasks", nargs="+", choices=CORPORA, default=TASKS)
    parser.add_argument("--models", nargs="+", default=POOL)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--workers", type=int, default=2, help="runs at a time, which share the cores")
    args = parser.parse_args()

    wanted = [(task, model, seed) for seed, task, model in product(args.seeds, args.tasks, args.models)]
    os.environ["OMP_NUM_THREADS"] = str(max((os.cpu_count() or 1) // args.workers, 1))
    # glibc otherwise maps and unmaps each large gradient in every step, which takes an eighth of the time.
    os.environ |= {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**34), "THP_MEM_ALLOC_ENABLE": "1"}
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        started: set[Run] = set()
        running: dict[Future[dict[str, Any]], Run] = {}
        while True:
            for key in [key for key in runs_left(wanted, args.results) if key not in started][
                : args.workers - len(running)
            ]:
                started.add(key)
                running[pool.submit(run, args.data, *key)] = key
            if not running:
                break
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, error = running.pop(future), future.exception()
                print(*key, f"failed: {error!r}" if error else future.result()["score"], flush=True)
                if error is None:
                    with args.results.open("a") as file:
                        file.write(json.dumps(future.result()) + "\n")


if __name__ == "__main__":
    main()
