"""Times reading, checking and sampling a generated CSV file at two sizes: python -m benchmarks.reading"""

import argparse
import csv
import random
import string
import tempfile
import time
from pathlib import Path

import flair

from flair_ranker import ModelSelector, load_corpus


def seconds_for(rows: int) -> float:
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "train.csv"
        with path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "text", "label"])
            writer.writerows([row, " ".join(rng.choices(words, k=20)), rng.choice(words[:20])] for row in range(rows))
        start = time.perf_counter()
        ModelSelector(load_corpus(path))
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[100_000, 1_000_000])
    flair.logger.setLevel("WARNING")
    sizes = parser.parse_args().rows
    seconds_for(1000)  # Imports the readers.
    for rows in sizes:
        print(f"{rows:,} rows: {seconds_for(rows):.1f} s", flush=True)


if __name__ == "__main__":
    main()
