"""How well each method's ranking agrees with fine-tuning: python -m benchmarks.agreement DATA

Scores that benchmarks/results/estimates.jsonl lacks are computed first.
"""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import flair
import numpy as np
from scipy import stats

from benchmarks.estimates import DEFAULT, OURS, PARAMETERS, PEERS, complete, read_estimates
from benchmarks.ground_truth import POOL, fine_tuned

Table = dict[str, np.ndarray]  # For each task, a value for each model of the pool.


class Agreement(NamedTuple):
    tau: float
    pearson: float
    regret_1: float
    regret_3: float

    def cells(self) -> list[str]:
        return [f"{self.tau:.2f}", f"{self.pearson:.2f}", f"{self.regret_1:.1f}", f"{self.regret_3:.1f}"]


def agreement(predicted: np.ndarray, real: np.ndarray) -> Agreement:
    """Kendall's tau has hyperbolic weights (Vigna 2015), so the top of the two orders counts most."""
    picks = real[np.argsort(-predicted, kind="stable")]
    tau, pearson = stats.weightedtau(predicted, real).statistic, stats.pearsonr(predicted, real).statistic
    return Agreement(tau, pearson, real.max() - picks[0], real.max() - picks[:3].max())


def mean_of(rows: Sequence[Agreement]) -> Agreement:
    return Agreement(*np.mean(rows, axis=0))


def fixed_order(real: Table, learned_on: Sequence[str]) -> Table:
    """For each task, the models' mean standard score on the others of `learned_on`."""
    return {task: np.mean([stats.zscore(real[t]) for t in learned_on if t != task], axis=0) for task in real}


def predictions(real: Table) -> Iterator[tuple[str, Table]]:
    estimates = read_estimates()

    def of(method: str) -> Table:
        scores = {task: [estimates[task, model][method] for model in POOL] for task in real}
        return {task: np.array(values) for task, values in scores.items() if None not in values}

    yield "**Default**", of(DEFAULT)
    for method in (*OURS, *PEERS):
        yield method, of(method)
    yield "Parameter count", {task: np.log(counts) for task, counts in of(PARAMETERS).items()}
    yield "Fixed order", fixed_order(real, list(real))


def row(name: str, by_task: Mapping[str, Agreement], tasks: Sequence[str]) -> str:
    cells = [" / ".join(by_task[task].cells()) if task in by_task else "-" for task in tasks]
    mean = mean_of(list(by_task.values())).cells() if by_task else ["-"] * 4
    return "| " + " | ".join([name, *mean, *cells]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    by_seed = fine_tuned()
    real, tasks = {task: seeds.mean(axis=0) for task, seeds in by_seed.items()}, list(by_seed)
    complete(args.data, tasks)

    print("| " + " | ".join(["Method", "Tau", "Pearson", "Regret at 1", "Regret at 3", *tasks]) + " |")
    print("| --- " + "| ---: " * 4 + "| --- " * len(tasks) + "|")
    for name, predicted in predictions(real):
        print(row(name, {task: agreement(values, real[task]) for task, values in predicted.items()}, tasks))
    pairs = {task: [agreement(*pair) for pair in permutations(seeds, 2)] for task, seeds in by_seed.items()}
    print(row("One seed against another", {task: mean_of(rows) for task, rows in pairs.items() if rows}, tasks))


if __name__ == "__main__":
    main()
