"""Runs the transformer inside Flair embeddings for training and prediction: in half precision and bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import torch
from flair.embeddings import TransformerEmbeddings
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from flair_ranker.encoders.fixes import embed_in_windows_if_needed
from flair_ranker.encoders.runtime.hardware import trim_heap
from flair_ranker.encoders.runtime.learning import TrainingKernels
from flair_ranker.encoders.windows import special_ids
from flair_ranker.standalone.subwords import kept_parts

TOKENS_AT_ONCE = 4096
_TOKENS_IN_A_PART = 1024
_MODEL_INPUTS = ("input_ids", "attention_mask", "langs", "bbox", "pixel_values")


def transformers_in(model: torch.nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, TransformerEmbeddings)]


@contextmanager
def tuned_forward(model: torch.nn.Module, half: torch.dtype | None) -> Iterator[None]:
    """Only the model's transformers take the `half` precision. Pooling and the head stay in float32.

    Flair's pooling fails on half-precision states, and bfloat16 cannot tell a prediction of 2018 from one of 2022.
    """
    with ExitStack() as stack:
        for embeddings in transformers_in(model):
            if type(embeddings).__module__.startswith(("flair.", "flair_ranker.")):  # A user's may work otherwise.
                stack.enter_context(_tuned(embeddings, half))
        yield


@contextmanager
def _tuned(embeddings: Any, half: torch.dtype | None) -> Iterator[None]:
    is_on_cpu = next(embeddings.model.parameters()).device.type == "cpu"
    embeddings._forward_tensors = partial(_forward, embeddings, half, TrainingKernels() if is_on_cpu else nullcontext())
    embeddings._add_embeddings_internal = partial(
        embed_in_windows_if_needed, embeddings, partial(TransformerEmbeddings._add_embeddings_internal, embeddings)
    )
    try:
        yield
    finally:
        del embeddings._forward_tensors, embeddings._add_embeddings_internal


def _forward(
    embeddings: Any, half: torch.dtype | None, kernels: Any, tensors: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    inputs = {name: tensors[name] for name in _MODEL_INPUTS if name in tensors}
    device = inputs["input_ids"].device
    kind = device.type
    windows, length = inputs["input_ids"].shape
    torch.set_autocast_enabled(kind, False)  # Until the end of Flair's autocast block for this batch.

    def states(rows: slice) -> torch.Tensor:
        with torch.autocast(kind, half, enabled=half is not None), kernels:
            hidden = embeddings.model(**{name: own[rows] for name, own in inputs.items()})[-1]
        return torch.stack([hidden[layer][:, :length].float() for layer in embeddings.layer_indexes])

    if windows == 1 or windows * length <= TOKENS_AT_ONCE:
        layers = states(slice(None))
    else:  # A very long sentence.
        size, learns = max(_TOKENS_IN_A_PART // length, 1), torch.is_grad_enabled()
        parts = [slice(start, start + size) for start in range(0, windows, size)]
        layers = torch.cat([_computed_twice(states, rows, device) if learns else states(rows) for rows in parts], dim=1)
    if "overflow_to_sample_mapping" in tensors:
        layers, tensors = _joined_windows(embeddings, layers, tensors)
    return dict(type(embeddings).forward(_Computed(embeddings, layers), **tensors))


def _joined_windows(
    embeddings: Any, layers: torch.Tensor, tensors: dict[str, torch.Tensor]
) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """The states [layers, sentences, subwords, width] and the inputs, as if each sentence had been one window.

    Flair's own joining counts on two special tokens. With fewer, it loses subwords at each seam.
    """
    tokenizer, ids = embeddings.tokenizer, tensors["input_ids"]
    before, after = special_ids(tokenizer)
    room = tokenizer.model_max_length - len(before) - len(after)
    lengths = (ids != tokenizer.pad_token_id).sum(dim=1).tolist()
    places = torch.arange(ids.numel(), device=ids.device).view(ids.shape)
    sentences = []
    for _, group in groupby(range(len(ids)), key=tensors["overflow_to_sample_mapping"].tolist().__getitem__):
        windows = list(group)
        parts = kept_parts([lengths[window] for window in windows], room, embeddings.stride, len(before))
        sentences.append(torch.cat([places[window, part] for window, part in zip(windows, parts, strict=True)]))
    index = pad_sequence(sentences, batch_first=True, padding_value=-1)
    joined = {"input_ids": ids.flatten()[index], "sub_token_lengths": (index >= 0).sum(dim=1)}
    if "word_ids" in tensors:
        joined["word_ids"] = tensors["word_ids"].flatten()[index].masked_fill(index < 0, -100)
        joined["token_lengths"] = tensors["token_lengths"]
    return layers.flatten(1, 2)[:, index], joined


def _computed_twice(states: Callable[[slice], torch.Tensor], rows: slice, device: torch.device) -> torch.Tensor:
    """Keeps nothing for the backward pass, which computes it again. Even a bare graph would pin gigabytes of heap."""

    def run(anchor: torch.Tensor) -> torch.Tensor:
        trim_heap()
        return states(rows)

    # Dropout is replayed from the random state of the anchor's device.
    return checkpoint(run, torch.zeros((), requires_grad=True, device=device), use_reentrant=True)


class _Computed:
    """The embeddings, with a model that has already run. Flair's own pooling is then used as it is."""

    allow_long_sentences = False  # The windows are joined already.

    def __init__(self, embeddings: Any, layers: torch.Tensor) -> None:
        self._embeddings, self.layer_indexes = embeddings, list(range(len(layers)))
        self.model = lambda *inputs, **options: (layers.unbind(),)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._embeddings, name)
