"""Times reading, checking and sampling generated files at two sizes: python -m benchmarks.reading"""

import argparse
import csv
import json
import random
import resource
import string
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import flair

from flair_ranker import ModelSelector, load_corpus


def write(path: Path, rows: int) -> None:
    """Texts of 20 words: in a CSV file with a class, and in a doccano export with two spans."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([["id", "text", "label"]] * (path.suffix == ".csv"))
        for row in range(rows):
            own = rng.choices(words, k=20)
            text = " ".join(own)
            if path.suffix == ".csv":
                writer.writerow([row, text, rng.choice(words[:20])])
            else:
                spans = [[0, len(own[0]), "FIRST"], [len(text) - len(own[-1]), len(text), "LAST"]]
                print(json.dumps({"id": row, "text": text, "label": spans, "Comments": []}), file=file)


def measure(name: str, rows: int) -> tuple[float, float]:
    """Seconds, and the MB by which the peak memory grew."""
    flair.logger.setLevel("WARNING")
    with tempfile.TemporaryDirectory() as folder:
        for size in (1000, rows):  # The first imports the readers.
            write(path := Path(folder, name), size)
            before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
            ModelSelector(load_corpus(path))
    return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", type=int, default=[100_000, 1_000_000], help="of the CSV file")
    parser.add_argument("--documents", nargs="*", type=int, default=[10_000, 100_000], help="with character offsets")
    args = parser.parse_args()
    print("| File | Texts | Seconds | Added peak MB |\n| --- | ---: | ---: | ---: |")
    for name, sizes in (("offsets.jsonl", args.documents), ("classes.csv", args.rows)):
        for rows in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                seconds, megabytes = process.submit(measure, name, rows).result()
            print(f"| {name} | {rows:,} | {seconds:.1f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
