"""How well rankings agree with fine-tuning: python -m benchmarks.agreement DATA

Rankings that benchmarks/results lacks are computed first. To measure one again, delete its lines there.
"""

import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from datasets import Dataset, DatasetDict
from scipy import stats

from benchmarks.corpora import open_corpus
from benchmarks.ground_truth import (
    CHOSE_THE_DEFAULT,
    HELD_OUT,
    MAIN,
    TASKS,
    TRAIN,
    UNSEEN,
    Study,
    fine_tuned,
    mean_scores,
    open_task,
)
from benchmarks.harness import (
    POOL,
    Row,
    add_result,
    for_peer,
    in_new_process,
    measured,
    open_peer,
    print_header,
    print_row,
    read_results,
    run_parts,
)

if TYPE_CHECKING:
    from flair_ranker import Ranking

# The options of `rank`, by the method's name in results/estimates.jsonl.
OURS: dict[str, Row] = {
    "probe+prior, layermean": {},
    "probe, layermean": {"estimator": "probe"},
    "probe, lastlayer": {"estimator": "probe", "layer_aggregator": "lastlayer"},
    "probe, bestlayer": {"estimator": "probe", "layer_aggregator": "bestlayer"},
    "probe, scalarmix": {"estimator": "probe", "layer_aggregator": "scalarmix"},
    "logme, layermean": {"estimator": "logme"},
    "hscore, layermean": {"estimator": "hscore"},
    "knn, layermean": {"estimator": "knn"},
}
PEER_LOGME = "transformer-ranker, LogME"
PEERS = {"transformer-ranker, H-score": "hscore", PEER_LOGME: "logme"}
TRIAL_DEV = 600
LARGEST_SAMPLE = 4000
RACE_SEEDS = [0, 1, 2]
FRACTIONS = [1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]

Table = dict[str, np.ndarray]  # For each task, a value for each model.


class Agreement(NamedTuple):
    tau: float
    regret_1: float  # The points that the top-ranked model loses to the best one.
    regret_3: float  # The same for the best of the top three.

    def cells(self) -> list[str]:
        return [f"{self.tau:.2f}", f"{self.regret_1:.1f}", f"{self.regret_3:.1f}"]


def agreement(predicted: np.ndarray, real: np.ndarray) -> Agreement:
    """Kendall's tau has hyperbolic weights (Vigna 2015), so the top of the two orders counts most."""
    picks = real[np.argsort(-predicted, kind="stable")]
    tau = stats.weightedtau(predicted, real).statistic
    return Agreement(tau, real.max() - picks[0], real.max() - picks[:3].max())


def by_task(predicted: Table, real: Table) -> dict[str, Agreement]:
    return {task: agreement(values, real[task]) for task, values in predicted.items()}


def mean_of(agreements: Iterable[Agreement]) -> Agreement:
    return Agreement(*np.mean(list(agreements), axis=0))


def order_as_values(order: Sequence[str], models: Sequence[str]) -> np.ndarray:
    """A value for each of `models`, which is higher the earlier it comes in `order`."""
    return np.array([-order.index(model) for model in models], dtype=float)


def names(ranking: "Ranking") -> list[str]:
    if ranking.failures:
        raise RuntimeError(f"The rankings would not compare: {ranking.failures}")
    return [entry.model for entry in ranking]


def stored_or_measured(name: str, tasks: Sequence[str], measure: Callable[..., Row], *arguments: object) -> list[Row]:
    """A row for each task from `results/<name>.jsonl`. `measure(task, *arguments)` gives those that it lacks."""
    rows = {row["task"]: row for row in read_results(name)}
    for task in tasks:
        if task not in rows:
            rows[task] = in_new_process(measure, task, *arguments)
            add_result(name, rows[task])
    return [rows[task] for task in tasks]


def estimate(train: Dataset, model: str, method: str) -> dict[str, float | None]:
    """The method's score of the model, or None if it cannot score the task. Ours also count the parameters."""
    from flair_ranker import ModelSelector

    estimator = PEERS.get(method) or OURS[method].get("estimator")
    is_regression = isinstance(train[0]["label"], float)
    if method in PEERS:
        rows = sorted(train.to_list(), key=lambda row: len(str(row)))  # This spares the peer some padding.
        return {method: float(open_peer(for_peer(rows)).run([model], estimator=estimator).scores[model])}
    if estimator == "hscore" and is_regression:
        return {method: None}
    entry = ModelSelector(train, segment_ids=False).rank(model, precision="float32", cache=False, **OURS[method]).best
    return {method: entry.score, "parameters": entry.parameters}


def estimated(method: str, study: Study, data: Path) -> Table:
    """The method's scores, on those tasks of the study that it can score."""
    known: dict[tuple[str, str], Row] = {}
    for row in read_results("estimates"):
        known.setdefault((row["task"], row["model"]), {}).update(row["scores"])
    table = {}
    for task in study.tasks:
        values = []
        for model in study.models:
            scores = known.get((task, model), {})
            if method not in scores:
                scores = in_new_process(estimate, open_task(data, task)["train"], model, method)
                add_result("estimates", {"task": task, "model": model, "scores": scores})
            values.append(scores[method])
        if None not in values:
            table[task] = np.array(values)
    return table


def methods(data: Path) -> None:
    real = mean_scores(MAIN, data)
    tables = {method: estimated(method, MAIN, data) for method in (*OURS, *PEERS, "parameters")}
    found = {method: by_task(table, real) for method, table in tables.items()}
    found["one seed against another"] = {
        task: mean_of(agreement(first, second) for first, second in permutations(seeds, 2))
        for task, seeds in fine_tuned(MAIN, data).items()
    }
    print_header("Method", "Tau", "Regret at 1", "Regret at 3", "Held out: tau", "Held out: regret at 1", *TASKS)
    for method, tasks in found.items():
        held_out = mean_of(tasks[task] for task in tasks if task not in CHOSE_THE_DEFAULT)
        task_cells = [" / ".join(tasks[task].cells()) if task in tasks else "-" for task in TASKS]
        print_row(method, *mean_of(tasks.values()).cells(), *held_out.cells()[:2], *task_cells)


def with_dev(data: Path, task: str) -> DatasetDict:
    """The ground truth's train examples, and as dev further ones that it does not test on, if there are any."""
    truth = open_task(data, task)
    tested = {str(example) for example in truth["test"]}
    further = open_corpus(data, task)["train"].shuffle(seed=0).to_list()[TRAIN : TRAIN + HELD_OUT + TRIAL_DEV]
    dev = [example for example in further if str(example) not in tested][:TRIAL_DEV]
    splits = DatasetDict(train=truth["train"])
    if dev:
        splits["dev"] = Dataset.from_list(dev)
    return splits


def measure_trials(task: str, data: Path, models: Sequence[str]) -> Row:
    from flair_ranker import ModelSelector

    selector = ModelSelector(with_dev(data, task), segment_ids=False)
    row: Row = {"task": task}
    start = time.process_time()
    with tempfile.TemporaryDirectory() as cache:  # The trials reuse the frozen scores, so their time includes those.
        for strategy in ("full", "trial"):
            ranking = selector.rank(models, strategy=strategy, cache=cache)
            row["precision"] = ranking.precision
            row[strategy] = names(ranking)
            row[f"{strategy}_cpu_seconds"] = round(time.process_time() - start, 1)
    return row


def trials(data: Path) -> None:
    for study in (MAIN, UNSEEN):
        real = mean_scores(study, data)
        rows = stored_or_measured("trials", study.tasks, measure_trials, data, study.models)
        print_header("Ranking", "Tau", "Regret at 1", "Regret at 3", "CPU seconds", *study.tasks)
        for strategy in ("full", "trial"):
            table = {row["task"]: order_as_values(row[strategy], study.models) for row in rows}
            seconds = sum(row[f"{strategy}_cpu_seconds"] for row in rows)
            print_ranking(strategy, by_task(table, real), f"{seconds:,.0f}")
        print_ranking(PEER_LOGME, by_task(estimated(PEER_LOGME, study, data), real), "-")
        print()


def print_ranking(name: str, tasks: Mapping[str, Agreement], seconds: str) -> None:
    print_row(name, *mean_of(tasks.values()).cells(), seconds, *(f"{found.tau:.2f}" for found in tasks.values()))


def measure_race(data: Path, task: str, models: Sequence[str], seed: int, precision: str) -> Row:
    """The seed decides which examples come first. The work is the share of a full ranking's multiplications."""
    from transformers import AutoConfig

    from flair_ranker import ModelSelector

    selector = ModelSelector(open_task(data, task)["train"], segment_ids=False, seed=seed)
    ranking = selector.rank(models, precision=precision, cache=False)
    configs = {model: AutoConfig.from_pretrained(model) for model in models}
    costs = {model: config.num_hidden_layers * config.hidden_size**2 for model, config in configs.items()}
    work = sum(costs[entry.model] * entry.examples for entry in ranking) / (sum(costs.values()) * selector.data.used)
    return {"order": names(ranking), "examples": [entry.examples for entry in ranking], "work": round(work, 3)}


def race(data: Path, precision: str = "float32") -> None:
    """The default call beside a full ranking in float32."""
    print_header("Task", "Work", "Same pick", "Tau", "Regret at 1", "Regret at 3", "Full: tau", "At 1", "At 3")
    means: dict[str, list[list[float]]] = {}
    for study in (MAIN, UNSEEN):
        real = mean_scores(study, data)
        for task, full in estimated("probe+prior, layermean", study, data).items():
            rows = []
            for seed in RACE_SEEDS:
                measure = partial(in_new_process, measure_race, data, task, study.models, seed, precision)
                run = measured("race", {"task": task, "seed": seed, "precision": precision}, measure)
                order = order_as_values(run["order"], study.models)
                rows.append([run["work"], order.argmax() == full.argmax(), *agreement(order, real[task])])
            row = [*np.mean(rows, axis=0), *agreement(full, real[task])]
            print_row(task, *(f"{value:.2f}" for value in row))
            for group in (study.name, "all"):
                means.setdefault(group, []).append(row)
    for group, rows in means.items():
        print_row(f"Mean of {group}", *(f"{value:.3f}" for value in np.mean(rows, axis=0)))


def rounding(data: Path) -> None:
    """The races in the lower precisions that "auto" takes on a CPU."""
    for precision in ("bfloat16", "int8"):
        print(f"{precision}\n")
        race(data, precision)
        print()


def measure_samples(task: str, data: Path) -> Row:
    from flair_ranker import ModelSelector

    train = open_corpus(data, task)["train"]
    examples = min(len(train), LARGEST_SAMPLE)
    scores = []
    for fraction in FRACTIONS:
        selector = ModelSelector(train, max_examples=round(fraction * examples), segment_ids=False)
        by_model = {entry.model: round(entry.score, 6) for entry in selector.rank(POOL, strategy="full", cache=False)}
        scores.append([by_model[model] for model in POOL])
    return {"task": task, "examples": examples, "scores": scores}


def samples(data: Path) -> None:
    real = mean_scores(MAIN, data)
    rows = stored_or_measured("samples", TASKS, measure_samples, data)
    print_header("Examples, about", "Tau", "Regret at 1", "Regret at 3")
    for step, fraction in enumerate(FRACTIONS):
        table = {row["task"]: np.array(row["scores"][step]) for row in rows}
        examples = fraction * np.mean([row["examples"] for row in rows])
        print_row(f"{round(examples, -1):,.0f}", *mean_of(by_task(table, real).values()).cells())


if __name__ == "__main__":
    run_parts(__doc__, {"methods": methods, "race": race, "rounding": rounding, "trials": trials, "samples": samples})
