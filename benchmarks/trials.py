"""What trials add to the pick: python -m benchmarks.trials DATA

Every model gets a trial on every task, so that any rule for the contenders can be tested on the results afterwards. A
trial that benchmarks/results/trials.jsonl has is not repeated.
"""

import argparse
import json
import math
from dataclasses import asdict
from pathlib import Path

import flair
import numpy as np

from benchmarks.agreement import agreement, mean_of
from benchmarks.ground_truth import POOL, RESULTS, TASKS, fine_tuned, open_task, read_results
from flair_ranker import ModelSelector
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.execution.local import Backend
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.scoring.options import read_rank_options
from flair_ranker.scoring.prior import as_causal
from flair_ranker.scoring.scores import PairedScore
from flair_ranker.search import trials
from flair_ranker.training.trial import run_trial, trial_tasks

TRIALS = RESULTS.with_name("trials.jsonl")


def complete(data: Path, task: str, models: list[str]) -> None:
    done = {row["model"] for row in read_results(TRIALS) if row["task"] == task}
    tasks = ModelSelector(open_task(data, task)["train"])._tasks
    options = read_rank_options().for_backend(Backend(flair.device))
    for model in [model for model in models if model not in done]:
        encoder = Transformer(model).look_up()
        score = ModelScorer(tasks, options).score(encoder, 1.0, math.inf, None)[0]
        (frozen,) = (as_causal(score) if encoder.is_causal else score).tasks.values()
        trial = run_trial(encoder, trial_tasks(tasks), flair.device, math.inf)
        row = {"task": task, "model": model, "has_pairs": tasks.has_pairs, "trial": asdict(trial)}
        row["frozen"] = {
            "score": frozen.score,
            "errors": frozen.errors,
            "lowered_by": frozen.lowered_by,
            "seconds": score.seconds,
        }
        with TRIALS.open("a") as file:
            file.write(
                json.dumps(json.loads(json.dumps(row), parse_float=lambda text: float(f"{float(text):.4g}"))) + "\n"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--tasks", nargs="+", default=TASKS)
    parser.add_argument("--models", nargs="+", choices=POOL, default=POOL[::-1])
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    print(
        "| Task | Frozen | Trial alone | Both, all models | Both, the contenders | Contenders |\n| --- |" + " --- |" * 5
    )
    found = []
    for task in args.tasks:
        complete(args.data, task, args.models)
        rows = {
            row["model"]: row for row in read_results(TRIALS) if row["task"] == task and row["model"] in args.models
        }
        frozen, tried = (
            {
                name: PairedScore(row[kind]["score"], np.array(row[kind]["errors"]), row[kind].get("lowered_by", 0))
                for name, row in rows.items()
            }
            for kind in ("frozen", "trial")
        )
        frozen = dict(sorted(frozen.items(), key=lambda item: -item[1].score))
        names = trials.contenders(frozen, has_pairs=next(iter(rows.values()))["has_pairs"])
        tables = [
            frozen,
            tried,
            trials.combined(frozen, tried),
            frozen | trials.combined(frozen, {n: tried[n] for n in names}),
        ]
        real = fine_tuned()[task].mean(axis=0)[[POOL.index(name) for name in rows]]
        found.append([agreement(np.array([table[name].score for name in rows]), real) for table in tables])
        print(f"| {task} |", " | ".join(" / ".join(own.cells()) for own in found[-1]), f"| {len(names)} |", flush=True)
    print("| Mean |", " | ".join(" / ".join(mean_of(column).cells()) for column in zip(*found, strict=True)), "| |")


if __name__ == "__main__":
    main()
