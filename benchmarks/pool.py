"""Times a large pool, and a large corpus: python -m benchmarks.pool DATA default race growth"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flair
import numpy as np
from datasets import Dataset, concatenate_datasets

from benchmarks.agreement import agreement
from benchmarks.corpora import CORPORA, open_corpus
from benchmarks.ground_truth import POOL, fine_tuned
from benchmarks.peer import PEER, for_peer, open_peer
from benchmarks.speed import in_new_process, peak_megabytes
from flair_ranker import ModelSelector, Ranking
from flair_ranker.encoders.runtime.hardware import fastest_precision

THREE = ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilroberta-base", "google-bert/bert-base-cased"]
MODELS = [*POOL, "FacebookAI/roberta-base"]


class Run(NamedTuple):
    seconds: float
    megabytes: float
    winner: str
    ranking: Ranking | None = None


def examples(data: Path, corpus: str, count: int) -> Dataset:
    """From all splits, because nothing is tested here."""
    rows = concatenate_datasets(list(open_corpus(data, corpus).values())).shuffle(seed=0).to_list()
    return for_peer(rows, count)


def run_ours(dataset: Dataset, models: Sequence[str], options: dict[str, Any]) -> Run:
    flair.logger.setLevel("ERROR")
    start = time.perf_counter()
    ranking = ModelSelector(dataset, max_examples=None).rank(models, **options)
    seconds = time.perf_counter() - start
    if ranking.failures:
        raise RuntimeError(f"The times would not compare: {ranking.failures}")
    return Run(seconds, peak_megabytes(), ranking.best.model, ranking)


def run_peer(dataset: Dataset, models: Sequence[str]) -> Run:
    """With its default estimator, where that can score the task."""
    import transformer_ranker  # noqa: F401 (before the clock starts)

    start, estimator = time.perf_counter(), "logme" if isinstance(dataset[0]["label"], float) else "hscore"
    scores = open_peer(dataset).run(list(models), estimator=estimator).scores
    return Run(time.perf_counter() - start, peak_megabytes(), max(scores, key=scores.get))


def tau(ranking: Ranking | None, corpus: str) -> str:
    """With the ground truth, for the models that it has."""
    order, real = [entry.model for entry in ranking or ()], fine_tuned()
    if corpus not in real or not set(POOL) <= set(order):
        return "-"
    return f"{agreement(-np.array(list(map(order.index, POOL)), dtype=float), real[corpus].mean(axis=0)).tau:.2f}"


def race(args: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Corpus", "Run", "Seconds", "Of the full run", "Winner", "In the full run", "Tau"]
    for number, corpus in enumerate(args.corpora):
        dataset = examples(args.data, corpus, args.examples)
        if number == 0:  # Downloads the models.
            in_new_process(run_ours, dataset.select(range(20)), args.models, {"cache": False})
        with tempfile.TemporaryDirectory() as cache:
            runs = {
                name: in_new_process(run_ours, dataset, args.models, {"strategy": strategy, "cache": folder})
                for name, strategy, folder in [
                    ("full", "full", cache),
                    ("full, from the cache", "full", cache),
                    ("race", "race", False),
                ]
            }
        if not args.no_peer:
            runs[PEER] = in_new_process(run_peer, dataset, args.models)
        full = runs["full"]
        for name, run in runs.items():
            place = "best" if run.winner == full.winner else "tied" if run.winner in full.ranking.tied else "behind"
            share = f"{run.seconds / full.seconds:.1%}"
            yield [
                corpus,
                name,
                f"{run.seconds:,.1f}",
                share,
                run.winner.split("/")[-1],
                place,
                tau(run.ranking, corpus),
            ]


def default(args: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Corpus", "Precision", PEER, "flair_ranker", "Speed-up"]
    for number, corpus in enumerate(args.corpora):
        dataset = examples(args.data, corpus, 1000)
        if number == 0:
            in_new_process(run_ours, dataset.select(range(20)), THREE, {"cache": False})
        peer = in_new_process(run_peer, dataset, THREE).seconds
        for precision in dict.fromkeys(["float32", fastest_precision(flair.device).value]):
            ours = in_new_process(run_ours, dataset, THREE, {"cache": False, "precision": precision}).seconds
            yield [corpus, precision, f"{peer:.1f}", f"{ours:.1f}", f"{peer / ours:.1f}"]


def growth(args: argparse.Namespace) -> Iterator[list[str]]:
    yield ["Corpus", "Layers", "Examples", "Seconds", "Ratio", "Peak MB", "Ratio"]
    for corpus in args.corpora:
        large = examples(args.data, corpus, args.examples)
        sizes = [large.select(range(len(large) // 10)), large]
        in_new_process(run_ours, large.select(range(20)), [args.model], {"cache": False})
        for aggregator in ("layermean", "bestlayer"):
            options = {"layer_aggregator": aggregator, "cache": False}
            few, many = (in_new_process(run_ours, dataset, [args.model], options) for dataset in sizes)
            yield [
                *(corpus, aggregator, f"{len(sizes[0]):,} and {len(large):,}"),
                *(f"{few.seconds:.1f} and {many.seconds:.1f}", f"{many.seconds / few.seconds:.1f}"),
                *(f"{few.megabytes:,.0f} and {many.megabytes:,.0f}", f"{many.megabytes / few.megabytes:.2f}"),
            ]


def main() -> None:
    parts = {"default": default, "race": race, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=["wnut17"])
    parser.add_argument("--examples", type=int, default=4000)
    parser.add_argument("--models", nargs="+", default=MODELS, help="for race")
    parser.add_argument("--no-peer", action="store_true", help="for race; the peer takes most of its time")
    parser.add_argument("--model", default="google-bert/bert-base-cased", help="for growth")
    args = parser.parse_args()
    for part in args.parts:
        for number, cells in enumerate(parts[part](args)):
            print(
                "| " + " | ".join(cells) + " |" + ("\n" + "| --- " * len(cells) + "|" if number == 0 else ""),
                flush=True,
            )


if __name__ == "__main__":
    main()
