"""A head alone beside the fewest steps that a budget trains for: python -m benchmarks.brief DATA"""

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
from flair_ranker.search import allotment, scheduler
from flair_ranker.search.budget import FEWEST_STEPS
from flair_ranker.training import head_start
from flair_ranker.training.schedule import Limit

CORPORA = ["banking77", "goemotions", "tweeteval-irony", "sick", "stsb", "wnut17"]


def score(selector: ModelSelector, model: str, steps: int) -> float:
    """With time to spare, so that the clock plays no part."""

    def allot(pick: Any, price: Any, budget: Any, tasks: Any, *others: Any) -> Any:
        if not steps:
            return allotment.for_head_alone(pick, price, budget, tasks)
        return replace(pick, limit=Limit(steps, budget.deadline, cut_to=steps)), tasks[0].sizes

    with patch.object(scheduler, "allot", allot), tempfile.TemporaryDirectory() as folder:
        found = selector.fine_tune(folder, model, time_budget=1e6).test_score
    return math.nan if found is None else 100 * found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    print(f"| Corpus | A head | {FEWEST_STEPS} steps | From a long run's start |\n| --- |" + " ---: |" * 3)
    for corpus in args.corpora:
        splits = open_corpus(args.data, corpus, train=1000, held_out=700)
        splits.pop("dev", None)
        selector = ModelSelector(splits)
        scores = [score(selector, args.model, steps) for steps in (0, FEWEST_STEPS)]
        with patch.object(head_start, "_BRIEF_STEPS", 0):
            scores.append(score(selector, args.model, FEWEST_STEPS))
        print(f"| {corpus} |", " | ".join(f"{own:.1f}" for own in scores), "|", flush=True)


if __name__ == "__main__":
    main()
