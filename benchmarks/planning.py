"""The estimates of `plan` beside what happens: python -m benchmarks.planning DATA"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import flair

from benchmarks.corpora import open_corpus
from benchmarks.speed import in_new_process, peak_megabytes
from flair_ranker import ModelSelector

MODELS = [
    "google/bert_uncased_L-2_H-128_A-2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilroberta-base",
]


def measure(args: argparse.Namespace, model: str) -> list[tuple[Any, Any]]:
    flair.logger.setLevel("ERROR")
    selector = ModelSelector(open_corpus(args.data, args.corpus, train=args.examples, held_out=200))
    (planned,), entry = selector.plan(model).candidates, selector.rank(model, cache=False).best
    pairs = [
        (planned.latency_ms, entry.latency_ms),
        (planned.rank_seconds, entry.seconds),
        (planned.rank_mb, peak_megabytes()),
    ]
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        selector.fine_tune(folder, model)
    return [*pairs, (planned.train_seconds, time.perf_counter() - start), (planned.train_mb, peak_megabytes())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--corpus", default="banking77")
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--models", nargs="+", default=MODELS)
    args = parser.parse_args()
    print("| Planned, measured | Latency ms | Rank s | Rank MB | Train s | Train MB |\n| --- |" + " ---: |" * 5)
    for model in args.models:
        cells = [
            f"{planned:.3g}, {real:.3g}" if real < 100 else f"{planned:.0f}, {real:.0f}"
            for planned, real in in_new_process(measure, args, model)
        ]
        print(f"| {model.rpartition('/')[2]} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
