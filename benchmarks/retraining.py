"""Whether today's recipe trains as well as that of the ground truth: python -m benchmarks.retraining DATA

Four small models are trained on the six tasks with one seed. A run that the results file has is not repeated.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.ground_truth import POOL, RESULTS, TASKS, add_results, read_results, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--results", type=Path, default=RESULTS.with_name("retraining.jsonl"))
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--models", nargs="+", default=[*POOL[:-4:-1], POOL[2]])
    args = parser.parse_args()
    done = {(row["task"], row["model"]) for row in read_results(args.results)}
    left = [(task, model) for model, task in product(args.models, args.tasks) if (task, model) not in done]
    add_results(args.results, run, [(args.data, *key, 0, False) for key in left])
    now = {(row["task"], row["model"]): row["score"] for row in read_results(args.results)}
    first_runs = [row for row in read_results() if not row["longer"]]
    before = {key: fmean(row["score"] for row in first_runs if (row["task"], row["model"]) == key) for key in now}
    print("| Task |", " | ".join(model.rpartition("/")[2] for model in args.models), "| Mean change |")
    print("| --- |" + " ---: |" * (len(args.models) + 1))
    for task in args.tasks:
        keys = [(task, model) for model in args.models]
        cells = [f"{before[key]:.1f} to {now[key]:.1f}" for key in keys]
        print(f"| {task} |", " | ".join(cells), f"| {fmean(now[key] - before[key] for key in keys):+.2f} |")
    print(f"Mean change: {fmean(now[key] - before[key] for key in product(args.tasks, args.models)):+.2f}")


if __name__ == "__main__":
    main()
