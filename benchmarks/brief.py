"""The choices of a short budget: python -m benchmarks.brief DATA head trial

"head" compares a head alone with the fewest steps that a budget trains for. "trial" compares going on from a trial with
starting afresh.
"""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import flair

from benchmarks.corpora import open_corpus
from flair_ranker import ModelSelector
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.search import allotment, scheduler
from flair_ranker.search.budget import FEWEST_STEPS
from flair_ranker.training import head_start
from flair_ranker.training.schedule import Limit
from flair_ranker.training.trial import STEPS, run_trial, trial_tasks

CORPORA = ["banking77", "goemotions", "tweeteval-irony", "sick", "stsb", "wnut17"]


def score(selector: ModelSelector, model: str, steps: int, start: Path | None = None) -> float:
    """With time to spare, so that the clock plays no part. `start` has the weights of a trial."""

    def allot(pick: Any, price: Any, budget: Any, tasks: Any, *others: Any) -> Any:
        if not steps:
            return allotment.for_head_alone(pick, price, budget, tasks)
        limit = Limit(steps, budget.deadline, cut_to=steps + STEPS * (start is not None))
        return replace(pick, limit=limit, start=start), tasks[0].sizes

    with patch.object(scheduler, "allot", allot), tempfile.TemporaryDirectory() as folder:
        found = selector.fine_tune(folder, model, time_budget=1e6).test_score
    return math.nan if found is None else 100 * found


def head_or_steps(selector: ModelSelector, model: str) -> dict[str, float]:
    scores = {"A head": score(selector, model, 0), f"{FEWEST_STEPS} steps": score(selector, model, FEWEST_STEPS)}
    with patch.object(head_start, "_BRIEF_STEPS", 0):
        return scores | {"From a long run's start": score(selector, model, FEWEST_STEPS)}


def trial_or_afresh(selector: ModelSelector, model: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "trial.pt")
        run_trial(Transformer(model).look_up(), trial_tasks(selector._tasks), flair.device, math.inf, weights)
        return {
            f"{steps} steps {name}": score(selector, model, steps, start)
            for steps in (50, 150)
            for name, start in (("afresh", None), ("from the trial", weights))
        }


TABLES = {"head": head_or_steps, "trial": trial_or_afresh}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("tables", nargs="+", choices=TABLES)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    for table in args.tables:
        for corpus in args.corpora:
            splits = open_corpus(args.data, corpus, train=1000, held_out=700)
            splits.pop("dev", None)
            scores = TABLES[table](ModelSelector(splits), args.model)
            if corpus == args.corpora[0]:
                print("\n| Corpus |", " | ".join(scores), "|\n| --- |" + " ---: |" * len(scores))
            print(f"| {corpus} |", " | ".join(f"{own:.1f}" for own in scores.values()), "|", flush=True)


if __name__ == "__main__":
    main()
