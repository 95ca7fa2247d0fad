"""What a candidate will cost on this machine, from its configuration and the timing of one random layer."""

import math
import timeit
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import AutoTokenizer, BertConfig, BertModel
from transformers.pytorch_utils import Conv1D

from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.forward import TOKENS_AT_ONCE
from flair_ranker.encoders.hub import bytes_to_download
from flair_ranker.encoders.runtime.hardware import Precision, fastest_precision, heap_kept, install_precision
from flair_ranker.encoders.runtime.learning import TrainingKernels
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.log import log
from flair_ranker.results.plan import PlannedModel
from flair_ranker.scoring.options import RankOptions
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import contrastive, recipe
from flair_ranker.training.head_start import PROBED_EXAMPLES
from flair_ranker.training.method import Method
from flair_ranker.training.options import TrainOptions, splits_trained_on

_SAMPLED_TEXTS = 200
_FLAIRS_CONTEXT = 64  # Words on each side.
_PADDING = 1.12  # Of the batches that we make.
_PROCESS_BYTES = 0.85e9
_LOADED_BYTES_A_SECOND = 1e9
_ACTIVATION_BYTES = 130  # Kept for the backward pass, for each subword, layer and dimension.
_PYTHON_SECONDS_A_WORD = 6e-5  # Flair's objects, in a training step.


class _Rates(NamedTuple):
    """Seconds for one layer."""

    subword: float  # In a ranking's batches.
    exact: float  # Likewise in float32, in which a trained model is evaluated.
    text: float  # For one text on its own.
    step: float  # Of training.


def tokenizer_of(encoder: Any) -> Any:
    """None if it has none that loads. A subword then counts as four characters."""
    try:
        options = {"revision": encoder.revision, "trust_remote_code": encoder.trust_remote_code}
        return AutoTokenizer.from_pretrained(encoder.location, **options)
    except Exception:
        log.debug("There is no tokenizer to count subwords with:", exc_info=True)
        return None


def estimate(
    encoder: Encoder, tasks: TaskSet, options: RankOptions, tokenizer: Any, training: TrainOptions | None = None
) -> PlannedModel:
    """Without `training`, for one run of Flair's loop. An embeddings object has no configuration to go by."""
    parameters = encoder.count_parameters()
    known = PlannedModel(model=encoder.name, parameters=parameters, licence=encoder.licence(), download_mb=0.0)
    if not isinstance(encoder, Transformer):
        return known
    if encoder.revision is not None:
        size = bytes_to_download(encoder.location, encoder.revision)
        known = replace(known, download_mb=(4 * parameters if size is None else size) / 1e6)

    # The work.
    lengths, words = _lengths(tokenizer, tasks)
    context = 0 if training is None else _context_words(training, tasks)
    if context:
        added = context * fmean(lengths) / words
        lengths = [round(length + added) for length in lengths]
        words += context
    padded_length = float(np.mean(lengths)) * _PADDING
    given = {} if training is None else training.trainer
    trained_on = splits_trained_on(given)
    train = _examples(tasks, trained_on)
    held_out = _examples(tasks, [name for name in ("dev", "test") if name not in trained_on])
    batch, epochs = recipe.schedule(train, given.get("mini_batch_size"), from_probe=True)
    epochs = given.get("max_epochs", epochs)
    steps = epochs * math.ceil(train / batch)
    forward_passes = min(train, PROBED_EXAMPLES) + epochs * min(held_out, max(train // 10, 100))
    method = Method() if training is None else training.method
    if method.is_contrastive:
        batch, steps = contrastive.schedule(train, len(tasks.report.labels))
        forward_passes = train
    forward_passes += method.folds * train + method.scores_head * (2 * train + held_out)
    loads = 3 + method.folds + method.scores_head

    # The speed.
    weights = _weights_in_products(encoder)
    width = encoder.width
    depth = encoder.depth
    inner = max(round((weights / depth - 4 * width**2) / (2 * width)), 1)
    precision = Precision(options.precision)
    rates = _time_layer(width, inner, round(padded_length), int(np.median(lengths)), batch, precision, options.device)
    loading = 0.4 + 4 * parameters / _LOADED_BYTES_A_SECOND
    per_text = depth * rates.subword * padded_length
    rows = sum(len(data.targets) for data in tasks)
    probe = (4 * rows + 20 * width) * width**2 * rates.subword / (weights / depth)  # As so many more multiplications.
    is_frozen = training is not None and training.layers.frozen is not None
    kept = depth  # The layers that are trained.
    if training is not None and isinstance(training.layers.top_layer, int):
        kept = max(depth + training.layers.top_layer + 1, 1)
    per_kept_text = kept * rates.subword * padded_length
    per_step = batch * per_kept_text if is_frozen else kept * rates.step
    per_step += batch * words * _PYTHON_SECONDS_A_WORD
    per_held_out = kept * rates.exact * padded_length + words * _PYTHON_SECONDS_A_WORD
    for_steps = method.step_factor * steps * per_step
    activations = _ACTIVATION_BYTES * min(batch * max(lengths), TOKENS_AT_ONCE) * width * depth
    return replace(
        known,
        latency_ms=1000 * depth * rates.text,
        rank_seconds=loading + tasks.report.used * per_text + probe,
        rank_mb=(_PROCESS_BYTES + 4 * parameters + 2 * weights) / 1e6,
        train_seconds=loads * loading + for_steps + forward_passes * per_kept_text + held_out * per_held_out,
        text_seconds=per_kept_text,
        evaluation_seconds=per_held_out,
        step_seconds=per_step,
        steps=steps,
        train_mb=(_PROCESS_BYTES + 4 * parameters + 12 * weights + activations) / 1e6,
    )


def _examples(tasks: TaskSet, splits: Sequence[str]) -> int:
    return sum(data.report.examples.get(split, 0) for data in tasks for split in splits)


def _weights_in_products(transformer: Transformer) -> int:
    """Of the linear layers that a subword passes through. ALBERT passes through one layer's many times."""
    model = transformer.skeleton()
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    layers = [
        layer
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear | Conv1D) and "pooler" not in name
    ]
    return int(
        sum(layer.weight.numel() for layer in layers)
        * transformer.depth
        // getattr(model.config, "num_hidden_groups", transformer.depth)
    )


def _context_words(training: TrainOptions, tasks: TaskSet) -> int:
    """That Flair adds around a text. A batch is padded to its longest, so the dropout of context saves little."""
    context = training.flair.embeddings.get("use_context", False)
    few = {"train": 20, "dev": 0, "test": 0}
    if not context or not any(example.place for data in tasks for example in data.parts(few)["train"]):
        return 0
    return 2 * (_FLAIRS_CONTEXT if context is True else int(context))


def _lengths(tokenizer: Any, tasks: TaskSet) -> tuple[list[int], float]:
    """The subwords of some of the texts, and their mean number of words."""
    queries = tasks.queries()
    texts = [
        [*query.text.words, *(query.text.second or ())] for query in queries[:: len(queries) // _SAMPLED_TEXTS + 1]
    ]
    strings = [" ".join(words) for words in texts]
    if tokenizer is None:
        lengths = [2 + len(string) // 4 for string in strings]
    else:
        lengths = list(map(len, tokenizer(strings, truncation=not tasks.needs_words, verbose=False)["input_ids"]))
    return lengths, fmean(map(len, texts))


@cache
def _time_layer(
    width: int, inner: int, length: int, typical: int, batch: int, precision: Precision, device: torch.device
) -> _Rates:
    length = min(length, 512)
    typical = min(typical, 512)
    heads = next(count for count in range(max(width // 64, 1), 0, -1) if width % count == 0)
    config = BertConfig(
        hidden_size=width, intermediate_size=inner, num_attention_heads=heads, num_hidden_layers=1, vocab_size=8
    )
    layer = BertModel(config).encoder.to(device)
    optimizer = torch.optim.AdamW(layer.parameters(), fused=device.type in ("cpu", "cuda"))

    def run(texts: int, subwords: int, half: bool) -> torch.Tensor:
        dtype = precision.dtype if precision.is_half else torch.bfloat16
        with (
            torch.autocast(device.type, dtype, enabled=half),
            TrainingKernels() if device.type == "cpu" else nullcontext(),
        ):
            return layer(torch.ones(texts, subwords, width, device=device))[0].float().square().mean()

    def step() -> float:
        optimizer.zero_grad()
        loss = run(few, length, fastest_precision(device) is Precision.BFLOAT16)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(layer.parameters(), 5.0)
        optimizer.step()
        return float(loss.detach())

    few = min(batch, max(1024 // length, 1))
    many = max((1024 if device.type == "cpu" else 16384) // length, 1)
    with heap_kept():
        seconds = _fastest(step) * batch / few
    layer.eval()
    with torch.inference_mode():
        fewer = max(many // 2, 1)
        exact = _fastest(lambda: float(run(fewer, length, False)), 2) / (fewer * length)
    install_precision(layer, precision, device)
    with torch.inference_mode():
        subword = _fastest(lambda: float(run(many, length, precision.is_half))) / (many * length)
        return _Rates(subword, exact, _fastest(lambda: float(run(1, typical, precision.is_half))), seconds)


def _fastest(run: Callable[[], object], times: int = 4) -> float:
    return min(timeit.repeat(run, number=1, repeat=times))
