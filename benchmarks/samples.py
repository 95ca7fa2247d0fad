"""What a smaller sample, or a race, costs in agreement: python -m benchmarks.samples DATA

Tasks that benchmarks/results/samples.jsonl lacks are computed first.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

import flair
import numpy as np

from benchmarks.agreement import agreement, mean_of
from benchmarks.corpora import CORPORA, open_corpus
from benchmarks.ground_truth import POOL, RESULTS, TASKS, fine_tuned, read_results
from flair_ranker import ModelSelector
from flair_ranker.encoders.base import forward_cost
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.search.rounds import Round, Search

SAMPLES = RESULTS.with_name("samples.jsonl")
LARGEST, FRACTIONS = 4000, [2.0**-halvings for halvings in range(5, -1, -1)]


def measure(data: Path, task: str, cache: str) -> dict[str, Any]:
    """One pass of each model scores every size. The race and the full run then come from the cache."""
    selector = ModelSelector(open_corpus(data, task)["train"], max_examples=LARGEST)
    played: list[Round] = []

    def without_dropouts(search: Search, steps: list[float]) -> list[Round]:
        played.extend(search.run_round(POOL, fraction) for fraction in FRACTIONS)
        return played

    with patch("flair_ranker.search.ranking.race", without_dropouts):
        selector.rank(POOL, strategy="race", cache=cache)
    full, raced = (selector.rank(POOL, strategy=strategy, cache=cache) for strategy in ("full", "race"))
    costs = {model: forward_cost(Transformer(model).look_up()) for model in POOL}
    work = sum(costs[entry.model] * entry.examples for entry in raced) / (sum(costs.values()) * full.data.used)
    return {
        "task": task,
        "examples": full.data.used,
        "scores": [[round(one.leaderboard[model].score, 6) for model in POOL] for one in played],
        "full": [entry.model for entry in full],
        "tied": full.tied,
        "race": [entry.model for entry in raced],
        "work": round(work, 3),
    }


def print_curve(rows: list[dict[str, Any]], real: dict[str, np.ndarray]) -> None:
    print("| Examples, about | Tau with the whole sample | Tau | Pearson | Regret at 1 | Regret at 3 |")
    print("| ---: " * 6 + "|")
    for step, fraction in enumerate(FRACTIONS):
        scores = {row["task"]: (np.array(row["scores"][step]), np.array(row["scores"][-1])) for row in rows}
        whole = mean_of([agreement(*pair) for pair in scores.values()])
        tuned = mean_of([agreement(part, real[task]) for task, (part, _) in scores.items() if task in real])
        examples = fraction * np.mean([row["examples"] for row in rows])
        print("| " + " | ".join([f"{round(examples, -1):,.0f}", whole.cells()[0], *tuned.cells()]) + " |")


def print_races(rows: list[dict[str, Any]], real: dict[str, np.ndarray]) -> None:
    print("| Task | Examples | Work | The race's winner in the full run | Tau, race | Tau, full |")
    print("| --- | ---: | ---: | --- | ---: | ---: |")
    for row in rows:
        winner, taus = row["race"][0], ["-", "-"]
        place = "best" if winner == row["full"][0] else "tied" if winner in row["tied"] else "behind"
        if row["task"] in real:
            orders = ([-row[strategy].index(model) for model in POOL] for strategy in ("race", "full"))
            taus = [agreement(np.array(order), real[row["task"]]).cells()[0] for order in orders]
        print("| " + " | ".join([row["task"], f"{row['examples']:,}", f"{row['work']:.0%}", place, *taus]) + " |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--tasks", nargs="+", choices=CORPORA, default=TASKS)
    parser.add_argument("--results", type=Path, default=SAMPLES, help="the file to continue")
    parser.add_argument("--cache", help="a folder that keeps the scores of an unfinished task")
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    done = {row["task"] for row in read_results(args.results)}
    for task in (task for task in args.tasks if task not in done):
        with tempfile.TemporaryDirectory() as cache, args.results.open("a") as file:
            file.write(json.dumps(measure(args.data, task, args.cache or cache)) + "\n")
    rows = [row for row in read_results(args.results) if row["task"] in args.tasks]
    real = {task: seeds.mean(axis=0) for task, seeds in fine_tuned().items()}
    print_curve(rows, real)
    print()
    print_races(rows, real)


if __name__ == "__main__":
    main()
