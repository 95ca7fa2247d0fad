"""`fine_tune` beside plain Flair, on a cut model, and beside its plan: python -m benchmarks.training DATA"""

import tempfile
import time
from pathlib import Path
from typing import Any

import flair
from datasets import DatasetDict
from flair.data import Corpus, Sentence
from flair.datasets import ColumnCorpus
from flair.embeddings import TransformerDocumentEmbeddings, TransformerWordEmbeddings
from flair.models import SequenceTagger, TextClassifier
from flair.trainers import ModelTrainer

from benchmarks.corpora import open_corpus
from benchmarks.ground_truth import open_task
from benchmarks.harness import (
    BERT,
    BERT_TINY,
    DISTILROBERTA,
    MINILM,
    in_new_process,
    peak_megabytes,
    print_header,
    print_row,
    run_parts,
    short_name,
)
from flair_ranker import ModelSelector

FLERT_EMBEDDINGS = {"layers": "-1", "subtoken_pooling": "first", "use_context": True}
FLERT_TAGGER = {"use_crf": False, "use_rnn": False, "reproject_embeddings": False, "tag_format": "BIOES"}
FLERT_TRAINER: dict[str, Any] = {"mini_batch_size": 4, "max_epochs": 10, "learning_rate": 3e-4}


def plain_classifier(splits: DatasetDict, folder: str) -> tuple[float, float]:
    """The seconds and the test score of Flair, with the recipe's batch size, rate and epochs for a random head."""
    start = time.perf_counter()
    sentences = {}
    for name, rows in splits.items():
        sentences[name] = [Sentence(row["text"]).add_label("y", row["label"]) for row in rows]
    corpus = Corpus(**sentences, sample_missing_splits=False)
    embeddings = TransformerDocumentEmbeddings(MINILM, cls_pooling="mean")
    model = TextClassifier(embeddings, "y", label_dictionary=corpus.make_label_dictionary("y"))
    found = ModelTrainer(model, corpus).fine_tune(folder, mini_batch_size=16, max_epochs=7, learning_rate=1.4e-4)
    return time.perf_counter() - start, found["test_score"]


def our_classifier(splits: DatasetDict, folder: str) -> tuple[float, float | None]:
    start = time.perf_counter()
    result = ModelSelector(splits).fine_tune(folder, MINILM)
    return time.perf_counter() - start, result.test_score


def classifier(data: Path) -> None:
    splits = open_corpus(data, "banking77", train=1000, held_out=500)
    print_header("Run", "Seconds", "Accuracy")
    for name, train in (("Plain Flair", plain_classifier), ("fine_tune", our_classifier)):
        with tempfile.TemporaryDirectory() as folder:
            seconds, score = in_new_process(train, splits, folder)
        print_row(name, f"{seconds:.1f}", f"{score:.3f}")


def open_crossner(data: Path) -> Corpus:
    return ColumnCorpus(
        data / "crossner-science",
        {0: "text", 1: "ner"},
        train_file="train.txt",
        test_file="test.txt",
        autofind_splits=False,
        sample_missing_splits=False,
    )


def plain_flert(data: Path, folder: str, seed: int) -> float | None:
    corpus = open_crossner(data)
    flair.set_seed(seed)
    tokenizer = {"model_max_length": 512}
    embeddings = TransformerWordEmbeddings(BERT_TINY, transformers_tokenizer_kwargs=tokenizer, **FLERT_EMBEDDINGS)
    tagger = SequenceTagger(embeddings, corpus.make_label_dictionary("ner"), "ner", **FLERT_TAGGER)
    return float(ModelTrainer(tagger, corpus).fine_tune(folder, **FLERT_TRAINER)["test_score"])


def our_flert(data: Path, folder: str, seed: int) -> float | None:
    selector = ModelSelector(open_crossner(data), seed=seed)
    result = selector.fine_tune(
        folder, BERT_TINY, embeddings_options=FLERT_EMBEDDINGS, model_options=FLERT_TAGGER, **FLERT_TRAINER
    )
    return result.test_score


def flert(data: Path) -> None:
    print_header("Run", "Seed", "Span F1")
    for name, train in (("Plain Flair", plain_flert), ("fine_tune", our_flert)):
        for seed in (0, 1):
            with tempfile.TemporaryDirectory() as folder:
                print_row(name, seed, f"{in_new_process(train, data, folder, seed):.3f}")


def train_up_to(data: Path, top_layer: int | str) -> list[str]:
    selector = ModelSelector(open_task(data, "wnut17"))
    with tempfile.TemporaryDirectory() as folder:
        result = selector.fine_tune(folder, BERT, top_layer=top_layer)
        model = flair.nn.Model.load(result.path)
    sentences = list(selector.trainer(BERT).corpus.test)[::10]
    start = time.process_time()
    model.predict(sentences)
    rate = len(sentences) / (time.process_time() - start)
    parameters = sum(weight.numel() for weight in model.parameters())
    return [str(result.top_layer), f"{parameters / 1e6:.0f}M", f"{rate:.1f}", f"{result.test_score:.3f}"]


def cut(data: Path) -> None:
    print_header("top_layer", "Parameters", "Sentences a CPU second", "Span F1")
    for top_layer in ("lowest_tied", -1):
        print_row(*in_new_process(train_up_to, data, top_layer))


def planned_and_measured(data: Path, model: str) -> list[tuple[Any, Any]]:
    selector = ModelSelector(open_corpus(data, "banking77", train=1000, held_out=200))
    (planned,) = selector.plan(model).candidates
    entry = selector.rank(model, cache=False).best
    rank_megabytes = peak_megabytes()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        selector.fine_tune(folder, model)
    return [
        (planned.latency_ms, entry.latency_ms),
        (planned.rank_seconds, entry.seconds),
        (planned.rank_mb, rank_megabytes),
        (planned.train_seconds, time.perf_counter() - start),
        (planned.train_mb, peak_megabytes()),
    ]


def plans(data: Path) -> None:
    print_header("Planned, measured", "Latency, ms", "Ranking, s", "Ranking, MB", "Training, s", "Training, MB")
    for model in (BERT_TINY, MINILM, DISTILROBERTA):
        pairs = in_new_process(planned_and_measured, data, model)
        print_row(short_name(model), *(f"{planned:.1f}, {measured:.1f}" for planned, measured in pairs))


if __name__ == "__main__":
    run_parts(__doc__, {"classifier": classifier, "flert": flert, "cut": cut, "plans": plans})
