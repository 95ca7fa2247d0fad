"""Runs a frozen model over texts, and pools every layer from one forward pass."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from flair_ranker.data.source import Query
from flair_ranker.encoders.base import Batch
from flair_ranker.encoders.failures import is_out_of_memory
from flair_ranker.encoders.fixes import separator
from flair_ranker.encoders.languages import language_id
from flair_ranker.encoders.layers import EveryLayer, LayerSelection
from flair_ranker.encoders.runtime.attention import ShortAttention
from flair_ranker.encoders.runtime.hardware import (
    Precision,
    cpu_has_bfloat16,
    install_precision,
    median_milliseconds,
    trim_heap,
)
from flair_ranker.encoders.runtime.kernels import fuse_activations
from flair_ranker.encoders.windows import Window, make_windows
from flair_ranker.errors import ModelError
from flair_ranker.standalone.subwords import plan_batches

# The batch after a trim pays for fresh pages, so a short run has none.
_FIRST_TRIM = 28
_BATCHES_TO_A_TRIM = 4


class TransformerExtractor:
    """Drives the tokenizer and the model inside Flair embeddings that were built with `layers="all"`.

    It gives the vectors of Flair's `forward`, without its copies of all layers and without storing anything on a
    sentence.
    """

    def __init__(self, embeddings: Any, queries: Sequence[Query], device: torch.device | None = None) -> None:
        """Tokenize the queries.

        Args:
            embeddings: Flair's transformer embeddings, with a length limit.
            queries: What to embed.
            device: The model is moved there when it first runs. By default it stays where it is.
        """
        model = embeddings.model
        tokenizer = embeddings.tokenizer
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.max_length: int = tokenizer.model_max_length
        self._device: torch.device = device or next(model.parameters()).device
        self._model = model.get_encoder() if model.config.is_encoder_decoder else model
        self._pad_id = tokenizer.pad_token_id
        self._accepts = inspect.signature(self._model.forward).parameters
        self.precision = Precision.FLOAT32
        self._tokenizer = tokenizer
        self._separator = separator(embeddings)
        self.ask(queries)
        self._language = language_id(embeddings)
        self.ran_out_of_memory = False

    def ask(self, queries: Sequence[Query]) -> None:
        self._windows, self.texts_cut = make_windows(self._tokenizer, queries, self._separator)

    def latency(self) -> float:
        @torch.inference_mode()
        def run(window: Window) -> None:
            self._hidden_states([window])[-1].flatten()[0].item()  # Waits for a GPU.

        self._model.to(self._device)
        return median_milliseconds(run, self._windows)

    def optimise(self, precision: Precision) -> bool:
        """This spoils the embeddings for any other use."""
        install_precision(self._model, precision, self._device)
        self.precision = precision
        self._model.to(self._device)
        trial = [replace(self._windows[0], ids=self._windows[0].ids[:8])]
        with torch.inference_mode():
            fuse_activations(self._model, lambda: self._hidden_states(trial)[-1], exact=precision is Precision.FLOAT32)
        return True

    def batches(self, selection: LayerSelection | EveryLayer, mini_batch_size: int | None = None) -> Iterator[Batch]:
        """A batch that does not fit in memory is halved."""
        self._model.to(self._device)
        lengths = [len(window) for window in self._windows]
        is_on_cpu = self._device.type == "cpu"
        pending = plan_batches(lengths, is_on_cpu=is_on_cpu, mini_batch_size=mini_batch_size)[::-1]
        total = sum(lengths)
        planned = len(pending)
        while pending:
            done = planned - len(pending)
            if done >= _FIRST_TRIM and done % _BATCHES_TO_A_TRIM == 0:
                trim_heap()
            indices = pending.pop()
            windows = [self._windows[index] for index in indices]
            try:
                features = self._embed(windows, selection)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(indices) == 1:
                    raise
                self.ran_out_of_memory = True
                pending += [indices[len(indices) // 2 :], indices[: len(indices) // 2]]
                continue
            rows = torch.from_numpy(np.concatenate([window.rows for window in windows]))
            yield Batch(rows, features, sum(map(len, windows)) / total)

    @torch.inference_mode()
    def _embed(self, windows: list[Window], selection: LayerSelection | EveryLayer) -> dict[Any, torch.Tensor]:
        layers = self._hidden_states(windows)
        length = layers[0].shape[1]
        starts = np.concatenate([window.starts + row * length for row, window in enumerate(windows)])
        sizes = np.concatenate([window.stops - window.starts for window in windows])
        offsets = sizes.cumsum() - sizes
        positions = np.arange(sizes.sum()) + np.repeat(starts - offsets, sizes)
        device = self._device if self._device.type == "cuda" else "cpu"  # Others may lack embedding_bag.
        bags, bag_starts = (torch.from_numpy(array).to(device) for array in (positions, offsets))
        features = {
            layer: torch.nn.functional.embedding_bag(bags, state.flatten(0, 1).to(device), bag_starts, mode="mean")
            for layer, state in selection.states(layers)
        }
        if not all(pooled.sum().isfinite() for pooled in features.values()):
            raise ModelError(f"The model gives NaN or infinite hidden states in {self.precision}.")
        return features

    def _hidden_states(self, windows: list[Window]) -> Sequence[torch.Tensor]:
        """[windows, length, width] for the embedding layer and each layer above it."""
        lengths = np.array([len(window) for window in windows])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.full(mask.shape, self._pad_id, dtype=np.int64)
        ids[mask] = np.concatenate([window.ids for window in windows])
        optional = {"attention_mask": torch.from_numpy(mask).long().to(self._device), "use_cache": False}
        optional = {name: value for name, value in optional.items() if name in self._accepts}
        if self._language is not None:
            optional["langs"] = torch.full(mask.shape, self._language, device=self._device)
        half = self.precision.is_half
        autocast = torch.autocast(self._device.type, dtype=self.precision.dtype if half else None, enabled=half)
        attention: AbstractContextManager[Any] = nullcontext()
        if half and self._device.type == "cpu":
            attention = ShortAttention(is_native=self.precision is Precision.BFLOAT16 and cpu_has_bfloat16())
        with autocast, attention:
            output = self._model(torch.from_numpy(ids).to(self._device), output_hidden_states=True, **optional)
        return output.hidden_states
