"""Tests the ranking on tasks that set nothing in it: python -m benchmarks.unseen DATA

The seven cheapest models are fine-tuned with the default recipe and one seed. Results in benchmarks/results are reused.
"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.agreement import agreement, row
from benchmarks.estimates import ESTIMATES, read_estimates, score_peer
from benchmarks.ground_truth import POOL, RESULTS, add_results, open_task, read_results, run
from benchmarks.trials import Evidence, complete

GROUND_TRUTH = RESULTS.with_name("unseen.jsonl")
TASKS = ["crossner-science", "goemotions", "ag-news"]
MODELS = [POOL[2], *POOL[4:]]
LOGME = "transformer-ranker, LogME"


def peer(data: Path, task: str, model: str) -> dict[str, Any]:
    return {"task": task, "model": model, "scores": score_peer(open_task(data, task)["train"], model)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    args = parser.parse_args()
    keys, done = list(product(TASKS, MODELS)), {(own["task"], own["model"]) for own in read_results(GROUND_TRUTH)}
    add_results(GROUND_TRUTH, run, [(args.data, *key, 0, False) for key in keys if key not in done])
    estimated = read_estimates()
    add_results(ESTIMATES, peer, [(args.data, *key) for key in keys if key not in estimated])
    complete(args.data, TASKS, MODELS)

    runs, estimates = {(own["task"], own["model"]): own for own in read_results(GROUND_TRUTH)}, read_estimates()
    evidence = {task: Evidence(task, MODELS) for task in TASKS}
    methods = {
        "Trials": {task: own.ranked(own.contenders()) for task, own in evidence.items()},
        "Default": {task: own.values(own.frozen) for task, own in evidence.items()},
        LOGME: {task: np.array([estimates[task, model][LOGME] for model in MODELS]) for task in TASKS},
    }
    real = {task: np.array([runs[task, model]["score"] for model in MODELS]) for task in TASKS}
    print("| Method | All tasks |", " | ".join(TASKS), "|\n" + "| --- " * (2 + len(TASKS)) + "|")
    for name, table in methods.items():
        print(row(name, {t: agreement(table[t], real[t]) for t in TASKS}, [TASKS, *([task] for task in TASKS)]))
    for task, own in evidence.items():
        seconds = sum(runs[task, model]["cpu_seconds"] for model in MODELS)
        print(
            f"{task}: fine-tuning all {seconds} s, the default {own.seconds([]):.0f} s, "
            f"with {len(own.contenders())} trials {own.seconds(own.contenders()):.0f} s"
        )


if __name__ == "__main__":
    main()
