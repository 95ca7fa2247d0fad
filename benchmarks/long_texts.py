"""Time and memory on very long input: python -m benchmarks.long_texts"""

import random
import resource
import tempfile
import time

import flair
from datasets import Dataset

from flair_ranker import ModelSelector
from flair_ranker.demo import support_tickets

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def run(name: str, columns: dict[str, list[object]]) -> None:
    table = Dataset.from_dict(columns)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        ModelSelector(table).fine_tune(folder, [MODEL], max_epochs=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {name} | {time.perf_counter() - start:.1f} | {peak:,.0f} |", flush=True)


def main() -> None:
    flair.logger.setLevel("ERROR")
    rng, words = random.Random(0), [token.text for sentence in support_tickets().train for token in sentence]
    print("| Ranking and one epoch | Seconds | Peak MB so far |\n| --- | ---: | ---: |")
    sentences = [rng.choices(words, k=length) for length in (20_000, *[20] * 7)]
    for name, rows in (
        ("8 tagged sentences of 20 words", [words[:20], *sentences[1:]]),
        ("One of them of 20,000", sentences),
    ):
        run(name, {"tokens": [*rows], "tags": [["B-X" if word.istitle() else "O" for word in row] for row in rows]})
    for length in (500, 20_000):
        texts: list[object] = [" ".join(rng.choices(words, k=length)) for _ in range(24)]
        run(f"24 documents of {length:,} words", {"text": texts, "label": ["a", "b"] * 12})


if __name__ == "__main__":
    main()
