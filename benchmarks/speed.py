"""Times flair_ranker and transformer-ranker on the same examples and models: python -m benchmarks.speed DATA"""

import argparse
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.peer import PEER, for_peer, open_peer

CASES = {"ner": "wnut17", "pos": "ud-english-ewt", "texts": "banking77", "pairs": "sick"}


@dataclass(frozen=True)
class Job:
    data: Path
    case: str
    examples: int
    model: str
    aggregator: str


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float
    score: float
    forward_seconds: float | None = None


def examples(job: Job) -> Any:
    """Rows that both tools read alike."""
    from benchmarks.corpora import open_corpus

    return for_peer(open_corpus(job.data, CASES[job.case])["train"].shuffle(seed=0).to_list(), job.examples)


def run_peer(job: Job) -> Measurement:
    import transformer_ranker  # noqa: F401 (before the clock starts)

    dataset = examples(job)
    start = time.perf_counter()
    result = open_peer(dataset).run([job.model], estimator="hscore", layer_aggregator=job.aggregator)
    seconds = time.perf_counter() - start
    return Measurement(seconds, peak_megabytes(), result.scores[job.model])


def run_ours(job: Job, precision: str) -> Measurement:
    from flair_ranker import ModelSelector
    from flair_ranker.encoders.extractor import TransformerExtractor

    forward, passes = TransformerExtractor._hidden_states, []

    def timed(self: TransformerExtractor, windows: Any) -> Any:
        start = time.perf_counter()
        states = forward(self, windows)
        states[-1].flatten()[0].item()  # Waits for a GPU.
        passes.append(time.perf_counter() - start)
        return states

    TransformerExtractor._hidden_states = timed  # type: ignore[method-assign]
    dataset = examples(job)
    start = time.perf_counter()
    selector = ModelSelector(dataset, max_examples=None)
    ranking = selector.rank(
        [job.model], estimator="hscore", layer_aggregator=job.aggregator, precision=precision, cache=False
    )
    return Measurement(time.perf_counter() - start, peak_megabytes(), ranking.best.score, sum(passes))


def useful_gigaflops(job: Job) -> float:
    """The work in the model's linear layers, without padding. Loading also fills the caches for both tools."""
    import torch
    from transformers.pytorch_utils import Conv1D

    from flair_ranker.data.any_source import open_source
    from flair_ranker.data.source import Query
    from flair_ranker.encoders.fixes import separator
    from flair_ranker.encoders.transformer import Transformer
    from flair_ranker.encoders.windows import make_windows

    source = open_source(examples(job), None)
    texts = source.texts("train", range(source.sizes["train"]))
    queries = list(map(Query, texts))
    embeddings = Transformer(job.model).look_up().load(queries, layers="all", fine_tune=False)
    windows, _ = make_windows(embeddings.tokenizer, queries, separator(embeddings))
    layers = [(n, m) for n, m in embeddings.model.named_modules() if isinstance(m, torch.nn.Linear | Conv1D)]
    weights = sum(layer.weight.numel() for name, layer in layers if "pooler" not in name)
    return 2 * weights * sum(map(len, windows)) / 1e9


def machine_rates() -> dict[str, float]:
    """GFLOP/s of a 2048 x 768 x 3072 product on the best kernel, in float32 and in the default precision."""
    import torch

    from flair_ranker.encoders.runtime.hardware import Precision, choose_device, fastest_precision
    from flair_ranker.encoders.runtime.kernels import Kernel, fastest_cpu_kernel

    device, rates = choose_device(None), {}
    for precision in dict.fromkeys([Precision.FLOAT32, fastest_precision(device)]):
        x, weight = torch.randn(2048, 768, device=device).to(precision.dtype), torch.randn(3072, 768, device=device)
        times = []
        kernels: set[type[Kernel]] = {Kernel, fastest_cpu_kernel(precision.dtype)} if device.type == "cpu" else {Kernel}
        for kernel in kernels:
            layer = kernel(weight, None, precision.dtype)
            deadline = time.perf_counter() + 1.5
            while time.perf_counter() < deadline:
                start = time.perf_counter()
                layer(x)[0, 0].item()
                times.append(time.perf_counter() - start)
        rates[precision.value] = 2 * 2048 * 768 * 3072 / min(times) / 1e9
    return rates


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def silence() -> None:
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115 (open for the life of the process)


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=silence)


def in_new_process(function: Any, *arguments: Any) -> Any:
    """Each measurement has its own peak memory, and inherits nothing that another one loaded."""
    with new_process() as pool:
        return pool.submit(function, *arguments).result()


def compare(job: Job, work: float, more_precisions: list[str], meter: ProcessPoolExecutor) -> None:
    # A shared machine's speed drifts, so its rate is the best that is seen before, between and after the runs.
    samples = [meter.submit(machine_rates).result()]
    peer = in_new_process(run_peer, job)
    runs = [(PEER, "float32", peer)]
    for precision in dict.fromkeys([*samples[0], *more_precisions]):
        samples.append(meter.submit(machine_rates).result())
        runs.append((f"flair_ranker, {precision}", precision, in_new_process(run_ours, job, precision)))
    samples.append(meter.submit(machine_rates).result())
    for tool, precision, run in runs:
        rate = max(sample.get(precision, 0) for sample in samples)
        share = f"{work / run.forward_seconds / rate:.0%} of {rate:.0f}" if rate and run.forward_seconds else "-"
        print(
            f"| {job.model.split('/')[-1]} | {job.case} | {job.aggregator} | {tool} | {run.seconds:.1f} | "
            f"{peer.seconds / run.seconds:.2f} | {run.megabytes:,.0f} | {share} | {run.score:.4f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the corpora")
    parser.add_argument("--models", nargs="+", default=["google-bert/bert-base-cased"])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["ner", "texts", "pairs"])
    aggregators = ["layermean", "bestlayer"]
    parser.add_argument("--aggregators", nargs="+", choices=aggregators, default=aggregators)
    parser.add_argument("--examples", type=int, default=1000)
    parser.add_argument("--precisions", nargs="+", default=[], help="more precisions than float32 and the default")
    args = parser.parse_args()
    if find_spec("transformer_ranker") is None:
        parser.error('transformer-ranker is not installed. Run: pip install ".[bench]"')
    if missing := [CASES[case] for case in args.cases if not (args.data / CASES[case]).is_dir()]:
        parser.error(f"{args.data} lacks {', '.join(missing)}. docs/benchmarks.md lists the corpora.")

    print("| Model | Case | Layers | Tool | Seconds | Speed-up | Peak MB | Forward pass, of GFLOP/s | H-score |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: | ---: | ---: |", flush=True)
    with new_process() as meter:
        for model, case in product(args.models, args.cases):
            jobs = [Job(args.data, case, args.examples, model, aggregator) for aggregator in args.aggregators]
            work = in_new_process(useful_gigaflops, jobs[0])
            for job in jobs:
                compare(job, work, args.precisions, meter)


if __name__ == "__main__":
    main()
