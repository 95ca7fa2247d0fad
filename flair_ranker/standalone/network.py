"""A transformer and its linear head as one torch module. `Predictor` runs it, and an ONNX export is its trace."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from flair_ranker.standalone.subwords import Encoding


def segment_ids(ids: torch.Tensor, separator: int) -> torch.Tensor:
    """For ids [inputs, subwords]: 0 up to and including the first separator, and 1 after it."""
    is_separator = (ids == separator).long()
    separators_before = is_separator.cumsum(dim=1) - is_separator
    return separators_before.clamp(max=1)


class Network(torch.nn.Module):
    def __init__(
        self,
        encoder: Any,
        head: torch.nn.Linear,
        encoding: Encoding,
        *,
        layers: Sequence[int] = (-1,),
        layer_mean: bool = False,
        offset: float = 0.0,
        is_causal: bool = False,
    ) -> None:
        """Join the parts, without copying them.

        Args:
            encoder: A `transformers` model without a head.
            head: The output layer.
            encoding: Tells how a text is pooled.
            layers: The hidden states that the head reads.
            layer_mean: Whether it reads their mean. Otherwise they stand side by side.
            offset: The bias of a regressor whose targets lie far from zero. It is added in float64.
            is_causal: Whether a subword sees only those before it.
        """
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.half_precision: torch.dtype | None = None  # For the encoder. Pooling and the head stay in float32.
        self._encoding = encoding
        self._layers = layers
        self._layer_mean = layer_mean
        self._offset = offset
        self._is_causal = is_causal

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """From [inputs, subwords] to logits: [inputs, subwords, labels] for a tagger, otherwise [inputs, labels].

        A model that reads whole texts in windows gives both, so that the caller can pool over all windows.
        """
        states = self._states(input_ids, attention_mask)
        if self._encoding.by_word:
            return (self._logits(states),)
        of_texts = self._logits(self._pooled(states, attention_mask[..., None].float()))
        if self._encoding.windows:
            return of_texts, self._logits(states)
        return (of_texts,)

    def features(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """What the head of a model of whole texts reads: [inputs, width]."""
        return self._pooled(self._states(input_ids, attention_mask), attention_mask[..., None].float())

    @torch.inference_mode()
    def run(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """A `RunNetwork`."""
        device = self.head.weight.device
        outputs = self(torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device))
        return outputs[-1].cpu().numpy()

    def _states(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self._is_causal and torch.jit.is_tracing():  # transformers builds this mask in a way that cannot be traced.
            places = torch.ones_like(ids).cumsum(dim=1)
            is_seen = mask[:, None, None] * (places[:, None, None] <= places[:, None, :, None])
            mask = (1 - is_seen) * -1e30
        inputs = {"attention_mask": mask}
        if self._encoding.segment_end is not None:
            inputs["token_type_ids"] = segment_ids(ids, self._encoding.segment_end)
        with torch.autocast(ids.device.type, self.half_precision, enabled=self.half_precision is not None):
            hidden = self.encoder(ids, **inputs, output_hidden_states=True).hidden_states
        layers = [hidden[layer].float() for layer in self._layers]
        return torch.stack(layers).mean(dim=0) if self._layer_mean else torch.cat(layers, dim=-1)

    def _pooled(self, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self._encoding.pooling == "max":
            return states.masked_fill(mask == 0, -1e30).amax(dim=1)
        counted = mask.cumsum(dim=1)
        is_pooled = {"mean": mask, "cls": counted == 1, "last": counted == counted[:, -1:]}[self._encoding.pooling]
        weights = mask * is_pooled
        return (states * weights).sum(dim=1) / weights.sum(dim=1)

    def _logits(self, features: torch.Tensor) -> torch.Tensor:
        if not self._offset:
            return self.head(features)
        differences = torch.nn.functional.linear(features, self.head.weight).to("cpu", torch.float64)
        return differences + torch.tensor(self._offset, dtype=torch.float64)
