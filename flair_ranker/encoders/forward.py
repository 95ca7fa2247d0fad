"""Runs the transformer inside Flair embeddings for training and prediction: in half precision and bounded memory."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from itertools import groupby
from typing import Any

import torch
from flair.embeddings import TransformerEmbeddings
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from flair_ranker.encoders.languages import language_id
from flair_ranker.encoders.runtime.hardware import trim_heap
from flair_ranker.encoders.runtime.learning import TrainingKernels
from flair_ranker.encoders.windows import Layout, pair_limit, subwords_of
from flair_ranker.standalone.pairs import PairLimit
from flair_ranker.standalone.subwords import kept_parts

TOKENS_AT_ONCE = 4096
_TOKENS_IN_A_PART = 1024
_NO_WORD = -100  # Flair's word id for a special token, padding or context.
_MODEL_INPUTS = ("input_ids", "attention_mask", "langs", "bbox", "pixel_values")


def transformers_in(model: torch.nn.Module) -> list[Any]:
    """The transformer embeddings in a Flair model or in embeddings, which may be such themselves."""
    return [module for module in model.modules() if isinstance(module, TransformerEmbeddings)]


def pair_limit_of(model: torch.nn.Module, separator: str) -> PairLimit | None:
    """That of the transformer in a model or in embeddings which reads least. None if none of them cuts a text."""
    cutting = [part for part in transformers_in(model) if part.truncate and not _reads_windows(part)]
    limits = [pair_limit(part.tokenizer, separator) for part in cutting]
    return min(limits, key=lambda limit: limit.room, default=None)


def _reads_windows(embeddings: Any) -> bool:
    return bool(embeddings.allow_long_sentences or _needs_our_windows(embeddings))


def _needs_our_windows(embeddings: Any) -> bool:
    """Flair's windows need a fast tokenizer. With another, such as XLM's, the words past the limit get zero vectors."""
    return bool(embeddings.token_embedding and embeddings.truncate and not embeddings.tokenizer.is_fast)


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
    kernels = TrainingKernels() if is_on_cpu else nullcontext()
    embeddings._forward_tensors = partial(_forward, embeddings, half, kernels)
    embeddings.prepare_tensors = partial(_prepare_tensors, embeddings)
    try:
        yield
    finally:
        del embeddings._forward_tensors, embeddings.prepare_tensors


def _prepare_tensors(embeddings: Any, sentences: list[Any], device: Any = None) -> dict[str, torch.Tensor]:
    tensors = type(embeddings).prepare_tensors(embeddings, sentences, device)
    ids = tensors["input_ids"]
    if _needs_our_windows(embeddings) and ids.shape[1] >= embeddings.tokenizer.model_max_length:
        return {name: tensor.to(ids.device) for name, tensor in _in_windows(embeddings, sentences).items()}
    return tensors


def _in_windows(embeddings: Any, sentences: list[Any]) -> dict[str, torch.Tensor]:
    """The inputs that Flair would make with a fast tokenizer: [windows, subwords], or one value a sentence."""
    tokenizer = embeddings.tokenizer
    layout = Layout(tokenizer)
    windows = []
    words_of_windows = []
    sentence_of_windows = []
    for row, sentence in enumerate(sentences):
        tokens, left_context = embeddings._expand_sentence_with_context(sentence)
        ids, word_ids = next(subwords_of(tokenizer, [[token.text for token in tokens]]))
        words = torch.tensor(word_ids, dtype=torch.long) - left_context
        words[(words < 0) | (words >= len(sentence))] = _NO_WORD
        for number in range(layout.count(ids)):
            windows.append(torch.tensor(layout.window(ids, number)))
            in_window = words[number * layout.step :][: layout.room]
            words_of_windows.append(pad(in_window, (len(layout.before), len(layout.after)), value=_NO_WORD))
            sentence_of_windows.append(row)
    input_ids = pad_sequence(windows, batch_first=True, padding_value=tokenizer.pad_token_id)
    tensors = {
        "input_ids": input_ids,
        "attention_mask": (input_ids != tokenizer.pad_token_id).long(),
        "word_ids": pad_sequence(words_of_windows, batch_first=True, padding_value=_NO_WORD),
        "overflow_to_sample_mapping": torch.tensor(sentence_of_windows),
        "token_lengths": torch.tensor([len(sentence) for sentence in sentences]),
    }
    language = language_id(embeddings)
    if language is not None:
        tensors["langs"] = torch.full_like(input_ids, language)
    return tensors


def _forward(
    embeddings: Any, half: torch.dtype | None, kernels: Any, tensors: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    inputs = {name: tensors[name] for name in _MODEL_INPUTS if name in tensors}
    device = inputs["input_ids"].device
    windows, length = inputs["input_ids"].shape
    torch.set_autocast_enabled(device.type, False)  # Until the end of Flair's autocast block for this batch.

    def states(rows: slice) -> torch.Tensor:
        with torch.autocast(device.type, half, enabled=half is not None), kernels:
            hidden = embeddings.model(**{name: tensor[rows] for name, tensor in inputs.items()})[-1]
        return torch.stack([hidden[layer][:, :length].float() for layer in embeddings.layer_indexes])

    if windows == 1 or windows * length <= TOKENS_AT_ONCE:
        layers = states(slice(None))
    else:  # A very long sentence.
        size = max(_TOKENS_IN_A_PART // length, 1)
        parts = [slice(start, start + size) for start in range(0, windows, size)]
        if torch.is_grad_enabled():
            layers = torch.cat([_computed_twice(states, rows, device) for rows in parts], dim=1)
        else:
            layers = torch.cat([states(rows) for rows in parts], dim=1)
    sentence_of_windows = tensors.get("overflow_to_sample_mapping")
    if sentence_of_windows is not None and windows > int(sentence_of_windows[-1]) + 1:
        layers, tensors = _joined_windows(embeddings, layers, tensors)
    return dict(type(embeddings).forward(_Computed(embeddings, layers), **tensors))


def _joined_windows(
    embeddings: Any, layers: torch.Tensor, tensors: dict[str, torch.Tensor]
) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
    """The states [layers, sentences, subwords, width] and the inputs, as if each sentence had been one window.

    Flair's own joining counts on two special tokens. With fewer, it loses subwords at each seam.
    """
    ids = tensors["input_ids"]
    layout = Layout(embeddings.tokenizer)
    overlap = embeddings.stride if embeddings.allow_long_sentences else layout.overlap
    lengths = (ids != embeddings.tokenizer.pad_token_id).sum(dim=1).tolist()
    places = torch.arange(ids.numel(), device=ids.device).view(ids.shape)
    sentences = []
    for _, group in groupby(range(len(ids)), key=tensors["overflow_to_sample_mapping"].tolist().__getitem__):
        windows = list(group)
        parts = kept_parts([lengths[window] for window in windows], layout.room, overlap, len(layout.before))
        sentences.append(torch.cat([places[window, part] for window, part in zip(windows, parts, strict=True)]))
    index = pad_sequence(sentences, batch_first=True, padding_value=-1)
    joined = {"input_ids": ids.flatten()[index], "sub_token_lengths": (index >= 0).sum(dim=1)}
    if "word_ids" in tensors:
        joined["word_ids"] = tensors["word_ids"].flatten()[index].masked_fill(index < 0, _NO_WORD)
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
        self._embeddings = embeddings
        self.layer_indexes = list(range(len(layers)))
        self.model = lambda *inputs, **options: (layers.unbind(),)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._embeddings, name)
