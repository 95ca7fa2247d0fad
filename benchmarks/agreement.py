"""How well each method's ranking agrees with fine-tuning: python -m benchmarks.agreement DATA

Scores that benchmarks/results/estimates.jsonl lacks are computed first.
"""

import argparse
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import flair
import numpy as np
from scipy import stats

from benchmarks.estimates import DEFAULT, OURS, PARAMETERS, PEERS, complete, read_estimates
from benchmarks.ground_truth import CHOSE_THE_DEFAULT, POOL, fine_tuned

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


def fixed_order(real: Table) -> Table:
    """For each task, the models' mean standard score on the others."""
    return {task: np.mean([stats.zscore(real[t]) for t in real if t != task], axis=0) for task in real}


def estimated(method: str, tasks: Iterable[str]) -> Table:
    """On those of the tasks that the method can score."""
    estimates = read_estimates()
    scores = {task: [estimates[task, model][method] for model in POOL] for task in tasks}
    return {task: np.array(values) for task, values in scores.items() if None not in values}


def predictions(real: Table) -> Iterator[tuple[str, Table]]:
    yield "**Default**", estimated(DEFAULT, real)
    for method in (*OURS, *PEERS):
        yield method, estimated(method, real)
    yield "Parameter count", {task: np.log(counts) for task, counts in estimated(PARAMETERS, real).items()}
    yield "Fixed order", fixed_order(real)


def row(name: str, by_task: Mapping[str, Agreement], columns: Iterable[Sequence[str]]) -> str:
    """Each column is a mean over its tasks."""
    found = ([by_task[task] for task in tasks if task in by_task] for tasks in columns)
    return "| " + " | ".join([name, *(" / ".join(mean_of(rows).cells()) if rows else "-" for rows in found)]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--again", nargs="+", default=[], metavar="TASK", help="compute the default's scores anew")
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    by_seed = fine_tuned()
    real, tasks = {task: seeds.mean(axis=0) for task, seeds in by_seed.items()}, list(by_seed)
    complete(args.data, tasks, again=[(task, DEFAULT) for task in args.again])

    columns = {"All tasks": tasks, "Held out": [task for task in tasks if task not in CHOSE_THE_DEFAULT]}
    columns |= {task: [task] for task in tasks}
    print("| " + " | ".join(["Method", *columns]) + " |")
    print("| --- " * (1 + len(columns)) + "|")
    for name, predicted in predictions(real):
        print(row(name, {task: agreement(values, real[task]) for task, values in predicted.items()}, columns.values()))
    pairs = {task: [agreement(*pair) for pair in permutations(seeds, 2)] for task, seeds in by_seed.items()}
    ceiling = {task: mean_of(rows) for task, rows in pairs.items() if rows}
    print(row("One seed against another", ceiling, columns.values()))


if __name__ == "__main__":
    main()
