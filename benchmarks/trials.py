"""What trials add to the pick: python -m benchmarks.trials DATA

Trials at the recipe's own learning rate, other rules for the contenders and other weights are tested beside the
default. A score or a trial that benchmarks/results/trials.jsonl has is not repeated.
"""

import argparse
import json
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import permutations, product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import flair
import numpy as np
from datasets import DatasetDict
from scipy import stats

from benchmarks.agreement import agreement, row
from benchmarks.choice import held_out
from benchmarks.corpora import open_corpus
from benchmarks.ground_truth import (
    HELD_OUT,
    POOL,
    RESULTS,
    TASKS,
    TRAIN,
    add_results,
    fine_tuned,
    open_task,
    read_results,
)
from flair_ranker import ModelSelector
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.execution.local import Backend
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.scoring.options import read_rank_options
from flair_ranker.scoring.prior import as_causal
from flair_ranker.scoring.scores import PairedScore, is_behind
from flair_ranker.search import trials
from flair_ranker.tasks.groups import BLOCKS
from flair_ranker.training import recipe
from flair_ranker.training.trial import run_trial, trial_tasks

TRIALS = RESULTS.with_name("trials.jsonl")
_DEV = 600
HASTE = {"trial": recipe.MOST_HASTE, "trial at the usual rate": 1.0}

Scores = Mapping[str, PairedScore]


def with_dev(data: Path, task: str) -> DatasetDict:
    """The ground truth's train examples, and as dev further ones that it does not test on, if there are any."""
    truth = open_task(data, task)
    tested = {str(example) for example in truth["test"]}
    further = open_corpus(data, task)["train"].shuffle(seed=0).to_list()[TRAIN : TRAIN + HELD_OUT + _DEV]
    dev = [example for example in further if str(example) not in tested][:_DEV]
    return DatasetDict(train=truth["train"], **({"dev": truth["train"].from_list(dev)} if dev else {}))


def measure(data: Path, task: str, model: str, kind: str) -> dict[str, Any]:
    """`kind` is "frozen" or one of `HASTE`. The seconds are those of the CPU."""
    flair.logger.setLevel("ERROR")
    tasks, encoder = ModelSelector(with_dev(data, task))._tasks, Transformer(model).look_up()
    options = read_rank_options().for_backend(Backend(flair.device))
    start = time.process_time()
    if kind in HASTE:
        with patch.object(recipe, "MOST_HASTE", HASTE[kind]):
            found = asdict(run_trial(encoder, trial_tasks(tasks), flair.device, math.inf))
    else:
        score = ModelScorer(tasks, options).score(encoder, 1.0, math.inf, None)[0]
        (own,) = (as_causal(score) if encoder.is_causal else score).tasks.values()
        found = {"score": own.score, "errors": own.errors, "lowered_by": own.lowered_by}
    found["seconds"] = time.process_time() - start
    found = json.loads(json.dumps(found), parse_float=lambda text: float(f"{float(text):.4g}"))
    about = {"has_pairs": tasks.has_pairs, "precision": str(options.precision)}
    return {"task": task, "model": model, "kind": kind} | about | found


def complete(data: Path, tasks: Sequence[str], models: Sequence[str], *, every_setting: bool = False) -> None:
    def add(keys: Iterable[tuple[str, str, str]]) -> None:
        done = {(own["task"], own["model"], own["kind"]) for own in read_results(TRIALS)}
        add_results(TRIALS, measure, [(data, *key) for key in keys if key not in done])

    add(product(tasks, models, ["frozen"]))
    kinds, choose = (list(HASTE), Evidence.widely) if every_setting else (["trial"], Evidence.contenders)
    add((task, model, kind) for kind in kinds for task in tasks for model in choose(Evidence(task, models)))


class Evidence:
    """What was measured on one task. Arrays are in the order of `models`."""

    def __init__(self, task: str, models: Sequence[str], trial: str = "trial") -> None:
        self._models = models
        rows = [own for own in read_results(TRIALS) if own["task"] == task and own["model"] in models]
        self._rows = [own for own in rows if own["kind"] in ("frozen", trial)]
        self.frozen, self.tried = (
            {
                own["model"]: PairedScore(own["score"], np.array(own["errors"]), own.get("lowered_by", 0))
                for own in sorted(self._rows, key=lambda own: -own["score"])
                if own["kind"] == kind
            }
            for kind in ("frozen", trial)
        )

    def contenders(self) -> list[str]:
        return trials.contenders(self.frozen, has_pairs=self._rows[0]["has_pairs"])

    def widely(self) -> list[str]:
        """Also the upper half, and whoever is not clearly behind."""
        names, models = self.contenders(), list(self.frozen.values())
        return [
            name
            for place, (name, model) in enumerate(self.frozen.items())
            if name in names or place < len(models) / 2 or not is_behind(model, models[0], models)
        ]

    def values(self, scores: Scores) -> np.ndarray:
        return np.array([scores[name].score for name in self._models])

    def ranked(self, names: Sequence[str], combine: Callable[[Scores, Scores], Scores] = trials.combined) -> np.ndarray:
        return self.values({**self.frozen, **combine(self.frozen, {name: self.tried[name] for name in names})})

    def seconds(self, names: Sequence[str]) -> float:
        """For all frozen scores, and the trials of these models."""
        return sum(own["seconds"] for own in self._rows if own["kind"] == "frozen" or own["model"] in names)


def training_to_ranking() -> float:
    """How many times longer today's recipe takes than a frozen score."""
    frozen = {(own["task"], own["model"]): own["seconds"] for own in read_results(TRIALS) if own["kind"] == "frozen"}
    runs = read_results(RESULTS.with_name("retraining.jsonl"))
    return sum(own["cpu_seconds"] for own in runs) / sum(frozen[own["task"], own["model"]] for own in runs)


def equally(frozen: Scores, tried: Scores) -> Scores:
    own, trial = (np.array([table[name].score for name in tried]) for table in (frozen, tried))
    scores = own.mean() + own.std() * (stats.zscore(own) + stats.zscore(trial)) / 2
    return {name: PairedScore(score, None) for name, score in zip(tried, scores, strict=True)}


def ceiling(evidence: Evidence, seeds: np.ndarray) -> tuple[float, float]:
    """Tau against one seed of fine-tuning: with the trials, and with another seed's whole runs in their place."""
    names, taus = evidence.contenders(), []
    for whole, real in permutations(seeds, 2):
        runs = {name: PairedScore(whole[POOL.index(name)], np.zeros(BLOCKS)) for name in names}
        at_best = evidence.values(trials.combined(evidence.frozen, runs))
        taus.append([agreement(values, real).tau for values in (evidence.ranked(names), at_best)])
    return tuple(np.mean(taus, axis=0))


WEIGHTS = {"by error": trials.combined, "equally": equally}
CONTENDERS: dict[str, Callable[[Evidence], list[str]]] = {
    "the contenders": Evidence.contenders,
    "the top three": lambda evidence: list(evidence.frozen)[:3],
    "the upper half": lambda evidence: list(evidence.frozen)[:5],
    "all that are close": Evidence.widely,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    args = parser.parse_args()
    complete(args.data, args.tasks, POOL, every_setting=True)
    by_seed = fine_tuned()
    real = {task: by_seed[task].mean(axis=0) for task in args.tasks}
    by_kind = {kind: {task: Evidence(task, POOL, kind) for task in real} for kind in HASTE}
    evidence = by_kind["trial"]
    settings = {
        f"A {kind} for {who}, weighed {how}": {t: own.ranked(choose(own), combine) for t, own in by_kind[kind].items()}
        for kind, (who, choose), (how, combine) in product(HASTE, CONTENDERS.items(), WEIGHTS.items())
    }
    methods = {"Frozen features alone": {task: own.values(own.frozen) for task, own in evidence.items()}}
    columns = [list(real), *([task] for task in real)]
    print("| Method | All tasks |", " | ".join(real), "|\n" + "| --- " * (1 + len(columns)) + "|")
    for name, table in (methods | settings).items():
        print(row(name, {task: agreement(table[task], real[task]) for task in real}, columns))
    chosen, found = zip(*held_out(settings, real), strict=True)
    print(row("Chosen without each task", dict(zip(real, found, strict=True)), columns))
    print("\nChosen:", "; ".join(chosen))
    tried, whole = np.mean([ceiling(own, by_seed[task]) for task, own in evidence.items()], axis=0)
    print(f"Tau against one seed: {tried:.2f}, and {whole:.2f} with the other seed's whole runs as the trials")
    frozen, truth = sum(own.seconds([]) for own in evidence.values()), read_results()
    spent = sum(own.seconds(own.contenders()) for own in evidence.values())
    first_runs = sum(own["cpu_seconds"] for own in truth if own["task"] in real and not (own["seed"] or own["longer"]))
    print(
        f"CPU seconds: frozen scores {frozen:.0f}, with trials {spent:.0f}, one seed of the ground truth {first_runs}"
    )
    print(f"Today's recipe, scaled from the models that it was timed on: {frozen * training_to_ranking():.0f}")


if __name__ == "__main__":
    main()
