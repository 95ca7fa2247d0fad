"""How much a trial's score depends on the luck of its run: python -m benchmarks.trial_noise DATA

Each model has trials that differ only in the seed of their training: the batches and the dropout.
"""

import argparse
import math
import tempfile
from dataclasses import asdict
from itertools import combinations, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import flair
import numpy as np

from benchmarks.ground_truth import POOL, TASKS, add_results, read_results
from benchmarks.trials import with_dev
from flair_ranker import ModelSelector
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.isolation import isolated
from flair_ranker.scoring.scores import PairedScore, is_behind
from flair_ranker.search.trials import with_luck
from flair_ranker.training import trial

MODELS, SEEDS = POOL[-3:], range(3)


def measure(data: Path, task: str, model: str, seed: int) -> dict[str, Any]:
    flair.logger.setLevel("ERROR")
    tasks = trial.trial_tasks(ModelSelector(with_dev(data, task))._tasks)
    with patch.object(trial, "isolated", lambda _, device: isolated(seed, device)):
        found = trial.run_trial(Transformer(model).look_up(), tasks, flair.device, math.inf)
    return {"task": task, "model": model} | asdict(found)


def compared(first: dict[str, Any], second: dict[str, Any]) -> list[float]:
    """The variance of a run that sampling leaves unexplained, in sampling variances, and whether one seems ahead."""
    low, high = (
        PairedScore(own["score"], np.array(own["errors"])) for own in sorted((first, second), key=lambda r: r["score"])
    )
    errors = np.array([first["errors"], second["errors"]])
    excess = ((high.score - low.score) ** 2 - np.square(errors[0] - errors[1]).sum()) / np.square(errors).sum()
    lucky = with_luck([low, high])
    return [excess, is_behind(low, high), is_behind(lucky[0], lucky[1])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        add_results(path := Path(folder, "runs.jsonl"), measure, product([args.data], TASKS, MODELS, SEEDS))
        runs = read_results(path)
    print(
        "| Task | Pairs | Luck, in standard errors | Unequal by sampling alone | With luck |\n| --- |" + " ---: |" * 4
    )
    for name, tasks in {**{task: [task] for task in TASKS}, "All": TASKS}.items():
        cells = ([own for own in runs if (own["task"], own["model"]) == key] for key in product(tasks, MODELS))
        pairs = [compared(*pair) for cell in cells for pair in combinations(cell, 2)]
        excess, alone, allowed = np.sum(pairs, axis=0)
        print(f"| {name} | {len(pairs)} | {max(excess / len(pairs), 0) ** 0.5:.2f} | {alone:.0f} | {allowed:.0f} |")


if __name__ == "__main__":
    main()
