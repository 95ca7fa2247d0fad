"""Ranks, fine-tunes, reloads and predicts on each corpus: python -m benchmarks.end_to_end DATA RESULTS.json

Results are written as they come, and a corpus that is already in the file is not run again.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import flair
from flair.nn import Model

from benchmarks.corpora import CORPORA, open_corpus
from flair_ranker import ModelSelector

DEFAULT_CORPORA = ["wnut17", "crossner-science", "ud-english-ewt", "banking77", "sick", "stsb"]
MODELS = ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2", "distilbert/distilroberta-base"]


def run(corpus: Any, models: list[str], folder: Path, **options: Any) -> dict[str, Any]:
    start = time.perf_counter()
    selector = ModelSelector(corpus)
    ranking = selector.rank(models)
    ranked = time.perf_counter()
    result = selector.fine_tune(folder, ranking, **options)
    trained = time.perf_counter()

    reloaded = Model.load(result.path)
    recipe = reloaded.model_card["training_parameters"]
    evaluation = reloaded.evaluate(
        selector.trainer(ranking).corpus.test,
        gold_label_type=reloaded.label_type,
        main_evaluation_metric=recipe["main_evaluation_metric"],
    )
    return {
        "task": ranking.data.task,
        "examples": ranking.data.examples,
        "scores": {entry.model: round(entry.score, 4) for entry in ranking},
        "winner": result.base_model,
        "epochs": recipe["max_epochs"],
        "metric": result.metric,
        "test_score": result.test_score,
        "reloaded_test_score": float(evaluation.main_score),
        "rank_seconds": round(ranked - start),
        "train_seconds": round(trained - ranked),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("results", type=Path, help="the JSON file to write, or to continue")
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=DEFAULT_CORPORA)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--train", type=int, default=2000, help="use at most this many train examples")
    args = parser.parse_args()

    flair.logger.setLevel("WARNING")
    results = json.loads(args.results.read_text()) if args.results.exists() else {}
    for name in args.corpora:
        if name not in results:
            with tempfile.TemporaryDirectory() as folder:
                results[name] = run(open_corpus(args.data, name, train=args.train), args.models, Path(folder))
            args.results.write_text(json.dumps(results, indent=2) + "\n")
        row = results[name]
        print(
            f"| {name} | {row['task']} | {row['examples']['train']:,} | {row['winner'].split('/')[-1]} | "
            f"{row['epochs']} | {row['metric']} {row['reloaded_test_score']:.3f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
