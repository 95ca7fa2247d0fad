"""What a time budget buys: python -m benchmarks.budget DATA

Beside it runs plain Flair for the same time. Each run has its own process, and one that benchmarks/results/budget.jsonl
has is not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

import flair
from datasets import DatasetDict
from flair.data import Corpus, DataPair, Sentence, get_spans_from_bio
from flair.embeddings import TransformerDocumentEmbeddings, TransformerWordEmbeddings
from flair.models import SequenceTagger, TextClassifier, TextPairClassifier
from flair.trainers import ModelTrainer
from flair.trainers.plugins import TrainerPlugin, TrainingInterrupt

from benchmarks.corpora import open_corpus
from flair_ranker import ModelSelector

HERE = Path(__file__).parents[1]
RESULTS = HERE / "benchmarks" / "results" / "budget.jsonl"
CORPORA = ["banking77", "wnut17", "sick", "germeval2018"]
PLAIN_MODEL = "distilbert/distilroberta-base"


class Timer(TrainerPlugin):
    """Lets the rate rise for a tenth of the time and fall to zero at its end, as Flair's does with the steps."""

    def __init__(self, deadline: float, rate: float) -> None:
        super().__init__()
        self._start, self._deadline, self._rate = time.perf_counter(), deadline, rate

    @TrainerPlugin.hook
    def before_training_batch(self, **batch: Any) -> None:
        if (spent := (time.perf_counter() - self._start) / (self._deadline - self._start)) >= 1:
            raise TrainingInterrupt("The time is up")
        for group in self.trainer.optimizer.param_groups:
            group["lr"] = self._rate * min(spent / 0.1, (1 - spent) / 0.9)


def data_point(example: dict[str, Any], label_type: str = "y") -> Any:
    if "tokens" in example:
        sentence = Sentence(example["tokens"])
        for words, _, label in get_spans_from_bio(list(example["label"])):
            sentence[words[0] : words[-1] + 1].add_label(label_type, label)
        return sentence
    point: Any = Sentence(example["text"])
    point = DataPair(point, Sentence(example["text_pair"])) if "text_pair" in example else point
    return point.add_label(label_type, example["label"])


def plain(splits: DatasetDict, folder: str, seconds: float) -> dict[str, Any]:
    """It trains for the whole time. Saving and testing come on top."""
    deadline, example = time.perf_counter() + seconds, splits["train"][0]
    flair.set_seed(0)
    corpus = Corpus(**{name: list(map(data_point, rows)) for name, rows in splits.items()}, sample_missing_splits=False)
    labels = corpus.make_label_dictionary("y", add_unk=False)
    if "tokens" in example:
        linear = {"use_crf": False, "use_rnn": False, "reproject_embeddings": False}
        model: Any = SequenceTagger(TransformerWordEmbeddings(PLAIN_MODEL), labels, "y", **linear)
    else:
        kind = TextPairClassifier if "text_pair" in example else TextClassifier
        model = kind(TransformerDocumentEmbeddings(PLAIN_MODEL), "y", label_dictionary=labels)
    options = {"mini_batch_size": 16, "max_epochs": 100, "attach_default_scheduler": False}
    found = ModelTrainer(model, corpus).fine_tune(folder, plugins=[Timer(deadline, 5e-5)], **options)
    return {"model": PLAIN_MODEL, "score": found["test_score"]}


def one_run(data: Path, corpus: str, kind: str, seconds: float) -> dict[str, Any]:
    splits = open_corpus(data, corpus, train=1000, held_out=1000)
    splits.pop("dev", None)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        if kind == "plain":
            found = plain(splits, folder, seconds)
            took = time.perf_counter() - start
        else:
            selector = ModelSelector(splits)
            result = selector.fine_tune(folder, time_budget=seconds - (time.perf_counter() - start))
            took = time.perf_counter() - start
            found = {
                "model": result.base_model,
                "score": result.predictor.evaluate(splits["test"]).score,  # The run may have tested on a part.
                "seconds": {name: round(spent, 1) for name, spent in result.seconds.items()},
                "steps": result.steps,
                "ranked": len(result.ranking or ()),
            }
    return found | {"score": round(100 * found["score"], 2), "took": round(took, 1)}


def results() -> dict[tuple[str, str, float], dict[str, Any]]:
    rows = map(json.loads, RESULTS.read_text().splitlines()) if RESULTS.exists() else ()
    return {(row["corpus"], row["run"], row["budget"]): row for row in rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--corpora", nargs="+", default=CORPORA)
    parser.add_argument("--budgets", nargs="+", type=int, default=[40, 180], metavar="SECONDS")
    parser.add_argument("--run", choices=("budget", "plain"), help=argparse.SUPPRESS)
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    if args.run:
        print(json.dumps(one_run(args.data, args.corpora[0], args.run, args.budgets[0])))
        return
    runs = list(product(["budget", "plain"], args.budgets))
    for corpus, (kind, seconds) in product(args.corpora, runs):
        if (corpus, kind, seconds) in results():
            continue
        flags = [args.data.absolute(), "--run", kind, "--corpora", corpus, "--budgets", str(seconds)]
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"PYTHONPATH": str(HERE), "FLAIR_RANKER_CACHE": cache}
            output = subprocess.check_output([sys.executable, "-P", __file__, *flags], env=environment, text=True)
        with RESULTS.open("a") as file:
            found = {"corpus": corpus, "run": kind, "budget": seconds} | json.loads(output.splitlines()[-1])
            file.write(json.dumps(found) + "\n")
    print("| Run |", " | ".join(args.corpora), "| Mean |\n| --- |" + " ---: |" * (len(args.corpora) + 1))
    for kind, seconds in runs:
        rows = [results()[corpus, kind, seconds] for corpus in args.corpora]
        rows.append({name: fmean(row[name] for row in rows) for name in ("score", "took")})
        cells = [f"{row['score']:.1f} in {row['took']:.0f} s" for row in rows]
        print(f"| {kind}, {seconds} s |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
