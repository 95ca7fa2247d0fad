"""Checks the layer analysis: python -m benchmarks.layers DATA probes speed cut"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import flair
import numpy as np
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import speed
from benchmarks.corpora import open_corpus
from benchmarks.ground_truth import open_task
from flair_ranker import ModelSelector
from flair_ranker.encoders.layers import LayerAggregator, LayerSelection
from flair_ranker.encoders.runtime.hardware import fastest_precision
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.estimators import HScore

MODELS = ["google-bert/bert-base-cased", "FacebookAI/roberta-base"]


def vectors(selector: ModelSelector, model: str) -> tuple[dict[int, np.ndarray], list[str]]:
    """Each layer's word vectors, and the words' classes."""
    tasks = selector._tasks
    with Transformer(model).look_up().extractor(tasks.queries(), tasks.queries()) as extractor:
        extractor.optimise(fastest_precision(flair.device))
        batches = list(extractor.batches(LayerSelection(LayerAggregator.BEST)))
    order, (data,) = torch.cat([batch.rows for batch in batches]).argsort(), tasks
    layers = {n: torch.cat([batch.features[n] for batch in batches])[order].cpu().numpy() for n in batches[0].features}
    return layers, [name for example in data.sample for name in data.task.row_targets(example)]


def probes(data: Path) -> None:

    print("| Corpus | Model | The probe's measure | Its range | Pearson | Spearman | Best layer | By H-score |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: | ---: |")
    for corpus in ("wnut17", "ud-english-ewt"):
        rows = open_corpus(data, corpus, train=1500)["train"]
        for model in MODELS:
            (x, y), (new_x, new_y) = (
                vectors(ModelSelector(rows.select(r)), model) for r in (range(1000), range(1000, 1500))
            )
            hscores = [HScore().score(x[layer], np.unique(y, return_inverse=True)[1]) for layer in x]
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=300))
            predictions = [probe.fit(x[layer], y).predict(new_x[layer]) for layer in x]
            labels = sorted(set(y) - {"O"})
            for average in ("micro", "macro"):
                f1 = [f1_score(new_y, own, labels=labels, average=average, zero_division=0) for own in predictions]
                print(
                    f"| {corpus} | {model.split('/')[-1]} | {average} F1 | {min(f1):.3f} to {max(f1):.3f} | "
                    f"{stats.pearsonr(hscores, f1).statistic:.2f} | {stats.spearmanr(hscores, f1).statistic:.2f} | "
                    f"{-1 - np.argmax(f1)} | {-1 - np.argmax(hscores)} |",
                    flush=True,
                )


def time_analysis(job: speed.Job) -> speed.Measurement:
    flair.logger.setLevel("ERROR")
    dataset, start = speed.examples(job), time.perf_counter()
    analysis = ModelSelector(dataset).analyze_layers(job.model)
    best = max(layer.hscore or 0.0 for layer in analysis.layers[:-1])
    return speed.Measurement(time.perf_counter() - start, speed.peak_megabytes(), best)


def timing(data: Path) -> None:
    job = speed.Job(data, "ner", 1000, MODELS[0], "bestlayer")
    speed.in_new_process(speed.useful_gigaflops, job)  # Fills the caches.
    print("| Run | Seconds | Peak MB | Best H-score |\n| --- | ---: | ---: | ---: |")
    for name, run in ((f"{speed.PEER}, `bestlayer`", speed.run_peer), ("`analyze_layers`", time_analysis)):
        result = speed.in_new_process(run, job)
        print(f"| {name} | {result.seconds:.1f} | {result.megabytes:,.0f} | {result.score:.4f} |", flush=True)


def cut(data: Path) -> None:
    selector = ModelSelector(open_task(data, "wnut17"))
    lowest = selector.analyze_layers(MODELS[0]).lowest_tied_layer
    print(
        "| `top_layer` | Parameters | File MB | Sentences a CPU second | Span F1 |\n| --- | ---: | ---: | ---: | ---: |"
    )
    for layer in dict.fromkeys([lowest, -1]):
        with tempfile.TemporaryDirectory() as folder:
            result = selector.fine_tune(folder, MODELS[0], top_layer=layer)
            megabytes, model = (Path(folder) / "final-model.pt").stat().st_size / 1e6, flair.nn.Model.load(result.path)
        sentences: list[Any] = list(selector.trainer(MODELS[0]).corpus.test)[::10]
        start = time.process_time()
        model.predict(sentences)
        rate, size = (
            len(sentences) / (time.process_time() - start),
            sum(weight.numel() for weight in model.parameters()),
        )
        print(f"| {layer} | {size / 1e6:.0f}M | {megabytes:.0f} | {rate:.1f} | {result.test_score:.3f} |", flush=True)


def main() -> None:
    parts = {"probes": probes, "speed": timing, "cut": cut}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("parts", nargs="+", choices=parts)
    args = parser.parse_args()
    flair.logger.setLevel("ERROR")
    for part in args.parts:
        parts[part](args.data)


if __name__ == "__main__":
    main()
