"""Fine-tunes every model on every task, to judge rankings by: python -m benchmarks.ground_truth DATA

Each run is a line of a file in benchmarks/results, and a run that is already there is not repeated.
"""

import csv
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from datasets import DatasetDict, concatenate_datasets

from benchmarks.corpora import open_corpus
from benchmarks.harness import (
    DISTILROBERTA,
    POOL,
    Row,
    add_result,
    in_new_process,
    print_header,
    print_row,
    read_results,
    run_parts,
    short_name,
)

TASKS = ["banking77", "wnut17", "tweeteval-irony", "sick", "stsb", "germeval2018"]
CHOSE_THE_DEFAULT = TASKS[:3]  # The others test it, and must not be used to change it.
TRAIN = 1072  # 67 full batches.
HELD_OUT = 2000
# A slow starter ends with more than this share of its first epoch's loss, and gets a second, longer run.
UNCONVERGED = 1 / 8
LONGER_EPOCHS = 12


@dataclass(frozen=True)
class Study:
    """A grid of fine-tuning runs, stored in `results/<name>.jsonl`."""

    name: str
    tasks: list[str]
    models: list[str]
    seeds: list[int]
    repeats_slow_starters: bool = False


MAIN = Study("ground_truth", TASKS, POOL, [0, 1], repeats_slow_starters=True)
UNSEEN = Study("unseen", ["crossner-science", "goemotions", "ag-news"], [DISTILROBERTA, *POOL[4:]], [0])
# The stored runs of MAIN trained a random head for six epochs. These show that the default recipe scores alike.
RETRAINING = Study("retraining", TASKS, [DISTILROBERTA, *POOL[-3:]], [0])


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


def fine_tune(data: Path, task: str, model: str, seed: int, longer: bool) -> Row:
    import flair

    from flair_ranker import ModelSelector

    start = time.process_time()
    selector = ModelSelector(open_task(data, task), seed=seed, segment_ids=False)
    options: Row = {"max_epochs": LONGER_EPOCHS} if longer else {}
    with tempfile.TemporaryDirectory() as folder:
        result = selector.fine_tune(folder, model, save_final_model=False, **options)
        with Path(folder, "loss.tsv").open() as file:
            losses = [float(epoch["TRAIN_LOSS"]) for epoch in csv.DictReader(file, delimiter="\t")]
    if result.interrupted or result.test_score is None:
        raise RuntimeError(f"The run of {model} on {task} did not finish.")
    used = result.model.model_card["training_parameters"]
    return {
        "task": task,
        "model": model,
        "seed": seed,
        "longer": longer,
        "score": round(100 * result.test_score, 2),
        "metric": result.metric,
        "losses": losses,
        "learning_rate": round(used["learning_rate"], 7),
        "mixed_precision": used["use_amp"],
        "device": flair.device.type,
        "cpu_seconds": round(time.process_time() - start),
    }


def stored_runs(study: Study) -> dict[tuple[str, str, int, bool], Row]:
    """By task, model, seed, and whether it is the longer run."""
    return {(row["task"], row["model"], row["seed"], row["longer"]): row for row in read_results(study.name)}


def fine_tuned(study: Study, data: Path) -> dict[str, np.ndarray]:
    """For each task, the scores [seeds, models]. Runs that are not stored are made first."""
    runs = stored_runs(study)

    def run(task: str, model: str, seed: int, longer: bool) -> Row:
        if (task, model, seed, longer) in runs:
            return runs[task, model, seed, longer]
        row = in_new_process(fine_tune, data, task, model, seed, longer)
        add_result(study.name, row)
        return row

    def score(task: str, model: str, seed: int) -> float:
        row = run(task, model, seed, longer=False)
        if study.repeats_slow_starters and row["losses"][-1] > UNCONVERGED * row["losses"][0]:
            row = run(task, model, seed, longer=True)
        return float(row["score"])

    return {
        task: np.array([[score(task, model, seed) for model in study.models] for seed in study.seeds])
        for task in study.tasks
    }


def mean_scores(study: Study, data: Path) -> dict[str, np.ndarray]:
    """For each task, the scores [models] as a mean over the seeds."""
    return {task: seeds.mean(axis=0) for task, seeds in fine_tuned(study, data).items()}


def print_scores(study: Study, data: Path) -> None:
    scores = mean_scores(study, data)
    print_header("Model", *study.tasks)
    for place, model in enumerate(study.models):
        print_row(short_name(model), *(f"{scores[task][place]:.1f}" for task in study.tasks))


def compare_recipes(data: Path) -> None:
    print_scores(RETRAINING, data)
    main_runs = stored_runs(MAIN)
    default_runs = stored_runs(RETRAINING)
    gains = []
    for task, model in product(RETRAINING.tasks, RETRAINING.models):
        first_runs = [main_runs[task, model, seed, False]["score"] for seed in MAIN.seeds]
        gains.append(default_runs[task, model, 0, False]["score"] - np.mean(first_runs))
    print(f"\nThe default recipe against the first runs of the ground truth: {np.mean(gains):+.2f} points")


if __name__ == "__main__":
    run_parts(
        __doc__,
        {"main": partial(print_scores, MAIN), "unseen": partial(print_scores, UNSEEN), "recipe": compare_recipes},
    )
