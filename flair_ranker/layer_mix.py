"""Flair embeddings whose output is a mix of a frozen transformer's layers.

Saved models name this module and its `Mixer`, so that loading one registers the classes with Flair. Neither may move.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import flair
import torch
from flair.embeddings import TransformerDocumentEmbeddings, TransformerWordEmbeddings
from flair.embeddings.base import register_embeddings

from flair_ranker.encoders.fixes import FixedEmbeddings
from flair_ranker.errors import RankerError

VERSION = 1
FIXED, TRAINABLE, DYNAMIC = KINDS = ("fixed_mix", "trainable_mix", "dynamic_mix")
_HIDDEN = 32


class Mixer(torch.nn.Module):
    """Softmax weights over normalised layers. A dynamic mix shifts them for each token, by a small network."""

    def __init__(self, kind: str, weights: Sequence[float], width: int) -> None:
        """`weights` are from the top layer down."""
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor(weights).clamp(min=1e-6).log(), requires_grad=kind != FIXED)
        self._shape = (width,)
        self.network = None
        if kind == DYNAMIC:
            output = torch.nn.Linear(_HIDDEN, len(weights), bias=False)
            torch.nn.init.zeros_(output.weight)
            self.network = torch.nn.Sequential(torch.nn.Linear(width, _HIDDEN), torch.nn.Tanh(), output)

    @property
    def layer_weights(self) -> dict[int, float]:
        """By layer, -1 being the top. For a dynamic mix, before each token's shift."""
        return {-number: weight for number, weight in enumerate(self.logits.softmax(dim=0).tolist(), start=1)}

    def forward(self, hidden: Sequence[torch.Tensor]) -> torch.Tensor:
        states = torch.stack(list(hidden[:0:-1]), dim=-2).float()
        states = torch.nn.functional.layer_norm(states, self._shape, eps=1e-12)
        logits = self.logits
        if self.network is not None:  # Scaled to length 1, so that a step is as gentle whatever the width.
            logits = logits + self.network(states.mean(dim=-2) / states.shape[-1] ** 0.5)
        return (logits.softmax(dim=-1).unsqueeze(-1) * states).sum(dim=-2)


class _Mixed(FixedEmbeddings):
    def _mix(self, mix: Mapping[str, Any]) -> None:
        if mix["version"] != VERSION:
            raise RankerError(f"This layer mix has format version {mix['version']!r}. Upgrade flair-ranker.")
        self._settings = dict(mix)
        self.mixer = Mixer(mix["kind"], mix["weights"], self.model.config.hidden_size).to(flair.device)
        self.model.requires_grad_(False)
        encoder = self.model.get_encoder() if self.model.config.is_encoder_decoder else self.model
        encoder.register_forward_hook(self._replace_top_layer)

    def _replace_top_layer(self, encoder: torch.nn.Module, inputs: Any, output: Any) -> Any:
        output["hidden_states"] = (*output["hidden_states"][:-1], self.mixer(output["hidden_states"]))
        return output

    def train(self, mode: bool = True) -> "_Mixed":
        super().train(mode)
        if hasattr(self, "model"):
            self.model.eval()  # Frozen features have no dropout.
        return self

    def to_params(self) -> dict[str, Any]:
        return {**super().to_params(), "mix": self._settings}


@register_embeddings
class LayerMixWordEmbeddings(TransformerWordEmbeddings, _Mixed):
    def __init__(self, model: str, *, mix: Mapping[str, Any], **options: Any) -> None:
        super().__init__(model, **options)
        self._mix(mix)


@register_embeddings
class LayerMixDocumentEmbeddings(TransformerDocumentEmbeddings, _Mixed):
    def __init__(self, model: str, *, mix: Mapping[str, Any], **options: Any) -> None:
        super().__init__(model, **options)
        self._mix(mix)


def mix_settings(kind: str, layer_weights: Mapping[int, float]) -> dict[str, Any]:
    weights = [layer_weights[layer] for layer in sorted(layer_weights, reverse=True)]
    return {"version": VERSION, "kind": kind, "weights": weights, "needs": Mixer}
