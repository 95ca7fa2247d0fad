"""Runs the transformer inside Flair embeddings for training and prediction: in half precision and bounded memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

TOKENS_AT_ONCE = 4096
_TOKENS_IN_A_PART = 1024
_MODEL_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "langs", "bbox", "pixel_values")


@contextmanager
def tuned_forward(embeddings: Any, half: torch.dtype | None) -> Iterator[None]:
    """Only the transformer takes the `half` precision. Pooling and the head stay in float32.

    Flair's pooling fails on half-precision states, and bfloat16 cannot tell a prediction of 2018 from one of 2022.
    """
    embeddings._forward_tensors = partial(_forward, embeddings, half)
    try:
        yield
    finally:
        del embeddings._forward_tensors


def _forward(embeddings: Any, half: torch.dtype | None, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    inputs = {name: tensors[name] for name in _MODEL_INPUTS if name in tensors}
    kind, (windows, length) = inputs["input_ids"].device.type, inputs["input_ids"].shape
    torch.set_autocast_enabled(kind, False)  # Until the end of Flair's autocast block for this batch.

    def states(rows: slice) -> torch.Tensor:
        with torch.autocast(kind, half, enabled=half is not None):
            hidden = embeddings.model(**{name: own[rows] for name, own in inputs.items()})[-1]
        return torch.stack([hidden[layer][:, :length].float() for layer in embeddings.layer_indexes])

    if windows == 1 or windows * length <= TOKENS_AT_ONCE:
        layers = states(slice(None))
    else:  # A very long sentence. Each part's activations are computed again for the backward pass, and not kept.
        size = max(_TOKENS_IN_A_PART // length, 1)
        run = partial(checkpoint, states, use_reentrant=False) if torch.is_grad_enabled() else states
        layers = torch.cat([run(slice(start, start + size)) for start in range(0, windows, size)], dim=1)
    tensors.pop("token_type_ids", None)
    return dict(type(embeddings).forward(_Computed(embeddings, layers), **tensors))


class _Computed:
    """The embeddings, with a model that has already run. Flair's own pooling is then used as it is."""

    def __init__(self, embeddings: Any, layers: torch.Tensor) -> None:
        self._embeddings, self.layer_indexes = embeddings, list(range(len(layers)))
        self.model = lambda *inputs, **options: (layers.unbind(),)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._embeddings, name)
