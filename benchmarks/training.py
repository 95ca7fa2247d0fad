"""Times the default `fine_tune` beside stock Flair, and `predict` beside Flair's: python -m benchmarks.training DATA

With --earlier, a checkout of an earlier release is timed too. Each run has its own process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flair
from flair.data import Corpus, Sentence
from flair.embeddings import TransformerDocumentEmbeddings
from flair.models import TextClassifier
from flair.trainers import ModelTrainer

from benchmarks.corpora import open_corpus
from flair_ranker import ModelSelector


def ours(args: argparse.Namespace) -> float:
    corpus = open_corpus(args.data, args.corpus, train=1000, held_out=500)
    return ModelSelector(corpus).fine_tune(args.folder, args.model).test_score or 0.0


def stock(args: argparse.Namespace) -> float:
    """With the batch size, the rate and the seven epochs that the first release chose for it."""
    splits = open_corpus(args.data, args.corpus, train=1000, held_out=500)
    sentences = {
        name: [Sentence(row["text"]).add_label("y", row["label"]) for row in rows] for name, rows in splits.items()
    }
    corpus = Corpus(**sentences, sample_missing_splits=False)
    embeddings = TransformerDocumentEmbeddings(args.model, cls_pooling="mean")
    trainer = ModelTrainer(TextClassifier(embeddings, "y", label_dictionary=corpus.make_label_dictionary("y")), corpus)
    return float(trainer.fine_tune(args.folder, mini_batch_size=16, max_epochs=7, learning_rate=1.4e-4)["test_score"])


def predictions(args: argparse.Namespace) -> None:
    import pandas

    from flair_ranker.cli.main import main as command

    texts = list(open_corpus(args.data, args.corpus)["test"]["text"])
    source, target = args.folder / "texts.csv", args.folder / "out.csv"
    pandas.DataFrame({"text": texts}).to_csv(source, index=False)
    start = time.perf_counter()
    flair.nn.Model.load(args.folder / "final-model.pt").predict(sentences := list(map(Sentence, texts)))
    middle = time.perf_counter()
    command(["predict", str(args.folder), str(source), "--output", str(target), "--quiet"])
    seconds = middle - start, time.perf_counter() - middle
    same = (pandas.read_csv(target)["prediction"] == [sentence.tag for sentence in sentences]).mean()
    print(f"{len(texts):,} texts: Flair {seconds[0]:.1f} s, predict {seconds[1]:.1f} s, {same:.2%} of the labels equal")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--corpus", default="banking77", help="one of single texts")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--no-stock", action="store_true", help="stock Flair takes most of the time")
    parser.add_argument("--run", choices=("ours", "stock"), help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    if args.run:
        start = time.perf_counter()
        score = (ours if args.run == "ours" else stock)(args)
        print(f"{time.perf_counter() - start:.1f} | {score:.3f}")
        return
    here = Path(__file__).parents[1]
    runs = [
        *[("Stock Flair", "stock", here)] * (not args.no_stock),
        *[("Earlier release", "ours", args.earlier)] * bool(args.earlier),
        ("fine_tune", "ours", here),
    ]
    print("| Run | Seconds | Test score |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as scratch:
        for name, run, package in runs:
            args.folder = Path(scratch, name)
            flags = [
                args.data.absolute(),
                "--corpus",
                args.corpus,
                "--model",
                args.model,
                "--run",
                run,
                "--folder",
                args.folder,
            ]
            environment = os.environ | {"PYTHONPATH": str(package)}
            done = subprocess.run(
                [sys.executable, "-P", __file__, *flags], env=environment, capture_output=True, text=True, check=True
            )
            print(f"| {name} | {done.stdout.splitlines()[-1]} |", flush=True)
        predictions(args)


if __name__ == "__main__":
    main()
