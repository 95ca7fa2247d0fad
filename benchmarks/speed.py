"""Time and memory of a ranking, beside transformer-ranker: python -m benchmarks.speed DATA

Each run has its own process. A time includes loading the models from the hub's cache, but not importing the library.
"""

import csv
import json
import random
import string
import tempfile
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Dataset, concatenate_datasets

from benchmarks.corpora import open_corpus
from benchmarks.harness import (
    BERT,
    DISTILROBERTA,
    MINILM,
    PEER,
    POOL,
    for_peer,
    in_new_process,
    open_peer,
    peak_megabytes,
    print_header,
    print_row,
    run_parts,
    short_name,
)


class Measurement(NamedTuple):
    seconds: float
    megabytes: float
    winner: str
    score: float  # The winner's.
    precision: str


def train_examples(data: Path, corpus: str, count: int) -> Dataset:
    return for_peer(open_corpus(data, corpus)["train"].shuffle(seed=0).to_list(), count)


def all_examples(data: Path, corpus: str, count: int) -> Dataset:
    """From all splits, because nothing is tested here."""
    rows = concatenate_datasets(list(open_corpus(data, corpus).values()))
    return for_peer(rows.shuffle(seed=0).to_list(), count)


def run_ours(dataset: Dataset, models: Sequence[str], cache: bool | str = False, **options: Any) -> Measurement:
    from flair_ranker import ModelSelector

    start = time.perf_counter()
    ranking = ModelSelector(dataset, max_examples=None).rank(models, cache=cache, **options)
    seconds = time.perf_counter() - start
    if ranking.failures:
        raise RuntimeError(f"The times would not compare: {ranking.failures}")
    return Measurement(seconds, peak_megabytes(), ranking.best.model, ranking.best.score, ranking.precision)


def run_peer(dataset: Dataset, models: Sequence[str], **options: Any) -> Measurement:
    import transformer_ranker  # noqa: F401 (before the clock starts)

    start = time.perf_counter()
    scores = open_peer(dataset).run(list(models), **options).scores
    seconds = time.perf_counter() - start
    winner = max(scores, key=scores.get)
    return Measurement(seconds, peak_megabytes(), winner, scores[winner], "float32")


def warm_up(dataset: Dataset, models: Sequence[str]) -> str:
    """Download the models, and return the default precision."""
    return in_new_process(run_ours, dataset.select(range(20)), models).precision


def defaults(data: Path) -> None:
    models = [MINILM, DISTILROBERTA, BERT]
    print_header("Corpus", "Precision", f"{PEER}, s", "Strategy", "flair_ranker, s", "Speed-up")
    for corpus in ("wnut17", "banking77"):
        dataset = all_examples(data, corpus, 1000)
        default = warm_up(dataset, models)
        precisions = dict.fromkeys(["float32", default, "int8"])
        peer = in_new_process(run_peer, dataset, models).seconds
        for precision, strategy in product(precisions, ("auto", "full")):
            ours = in_new_process(run_ours, dataset, models, precision=precision, strategy=strategy).seconds
            print_row(corpus, precision, f"{peer:.1f}", strategy, f"{ours:.1f}", f"{peer / ours:.1f}")


def hscore(data: Path) -> None:
    """Both tools do the same work here: one model's H-score on the same tagged sentences."""
    dataset = train_examples(data, "wnut17", 1000)
    warm_up(dataset, [BERT])
    runs = {PEER: in_new_process(run_peer, dataset, [BERT], estimator="hscore")}
    for precision in ("float32", "bfloat16", "int8"):
        runs[precision] = in_new_process(run_ours, dataset, [BERT], estimator="hscore", precision=precision)
    print_header("Run", "Seconds", "Peak MB", "H-score")
    for name, run in runs.items():
        print_row(name, f"{run.seconds:.1f}", f"{run.megabytes:,.0f}", f"{run.score:.4f}")


def rounding(data: Path) -> None:
    """A few huge activations rule ModernBERT's features, so bfloat16 moves its score most."""
    model = "answerdotai/ModernBERT-base"
    print_header("Sentences", "Change of the H-score in bfloat16")
    for count in (1000, 400):
        dataset = train_examples(data, "wnut17", count)
        exact = in_new_process(run_ours, dataset, [model], estimator="hscore", precision="float32")
        rounded = in_new_process(run_ours, dataset, [model], estimator="hscore", precision="bfloat16")
        print_row(count, f"{abs(rounded.score / exact.score - 1):.2%}")


def race(data: Path) -> None:
    """On banking77 the models differ clearly, and on tweeteval-irony they are close."""
    models = [*POOL, "FacebookAI/roberta-base"]
    print_header("Corpus", "Run", "Seconds", "Winner")
    for corpus in ("banking77", "tweeteval-irony"):
        dataset = all_examples(data, corpus, 4000)
        warm_up(dataset, models)
        runs = {"default": in_new_process(run_ours, dataset, models)}
        with tempfile.TemporaryDirectory() as cache:
            for name in ("full", "full, from the cache"):
                runs[name] = in_new_process(run_ours, dataset, models, cache, strategy="full")
        for name, run in runs.items():
            print_row(corpus, name, f"{run.seconds:.1f}", short_name(run.winner))


def write_texts(path: Path, rows: int) -> None:
    """Random texts of 20 words: with a class in a CSV file, or else with two spans in a doccano export."""
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(5000)]
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        if path.suffix == ".csv":
            writer.writerow(["id", "text", "label"])
        for row in range(rows):
            words = rng.choices(vocabulary, k=20)
            text = " ".join(words)
            if path.suffix == ".csv":
                writer.writerow([row, text, rng.choice(vocabulary[:20])])
            else:
                spans = [[0, len(words[0]), "FIRST"], [len(text) - len(words[-1]), len(text), "LAST"]]
                print(json.dumps({"id": row, "text": text, "label": spans, "Comments": []}), file=file)


def read_texts(name: str, rows: int) -> tuple[float, float]:
    """The seconds to read, check and sample a generated file, and the MB by which the peak memory grew."""
    from flair_ranker import ModelSelector, load_corpus

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        write_texts(path, 1000)
        ModelSelector(load_corpus(path))  # Imports the readers.
        write_texts(path, rows)
        before = peak_megabytes()
        start = time.perf_counter()
        ModelSelector(load_corpus(path))
        return time.perf_counter() - start, peak_megabytes() - before


def reading(data: Path) -> None:
    print_header("File", "Texts", "Seconds", "Added peak MB")
    for name, rows in (("classes.csv", 100_000), ("classes.csv", 1_000_000), ("doccano.jsonl", 100_000)):
        seconds, megabytes = in_new_process(read_texts, name, rows)
        print_row(name, f"{rows:,}", f"{seconds:.1f}", f"{megabytes:,.0f}")


if __name__ == "__main__":
    run_parts(__doc__, {"defaults": defaults, "hscore": hscore, "rounding": rounding, "race": race, "reading": reading})
