"""A plain FLERT script beside `fine_tune` with the same options: python -m benchmarks.flert DATA"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import flair
from flair.datasets import ColumnCorpus
from flair.embeddings import TransformerWordEmbeddings
from flair.models import SequenceTagger
from flair.trainers import ModelTrainer

from flair_ranker import ModelSelector

EMBEDDINGS = {"layers": "-1", "subtoken_pooling": "first", "use_context": True}
TAGGER = {"use_crf": False, "use_rnn": False, "reproject_embeddings": False, "tag_format": "BIOES"}
TRAINER = {"mini_batch_size": 4, "max_epochs": 10, "learning_rate": 3e-4}


def plain(corpus: Any, model: str, folder: str, seed: int) -> float:
    flair.set_seed(seed)
    embeddings = TransformerWordEmbeddings(model, transformers_tokenizer_kwargs={"model_max_length": 512}, **EMBEDDINGS)
    tagger = SequenceTagger(embeddings, corpus.make_label_dictionary("ner"), "ner", **TAGGER)
    return float(ModelTrainer(tagger, corpus).fine_tune(folder, **TRAINER)["test_score"])


def ours(corpus: Any, model: str, folder: str, seed: int) -> float:
    options: dict[str, Any] = {"embeddings_options": EMBEDDINGS, "model_options": TAGGER, **TRAINER}
    return ModelSelector(corpus, seed=seed).fine_tune(folder, model, **options).test_score or 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    files = {
        "train_file": "train.txt",
        "test_file": "test.txt",
        "autofind_splits": False,
        "sample_missing_splits": False,
    }
    for seed in args.seeds:
        for train in (plain, ours):
            corpus, start = (
                ColumnCorpus(args.data / "crossner-science", {0: "text", 1: "ner"}, **files),
                time.perf_counter(),
            )
            with tempfile.TemporaryDirectory() as folder:
                score = train(corpus, args.model, folder, seed)
            print(f"| {train.__name__} | {seed} | {score:.3f} | {time.perf_counter() - start:.0f} |", flush=True)


if __name__ == "__main__":
    main()
