"""Fine-tunes a text encoder so that the texts of one class lie together, and those of different classes apart.

The loss is SetFit's (Tunstall et al. 2022), but over all pairs in a batch, so that a text is embedded once a step.
"""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from flair_ranker.encoders.forward import TOKENS_AT_ONCE
from flair_ranker.encoders.runtime.learning import TrainingKernels
from flair_ranker.inference.networks import PlainModel
from flair_ranker.standalone.subwords import SubwordModel, plan_batches
from flair_ranker.standalone.words import Words
from flair_ranker.training.divergence import DivergedError

BATCH_SIZE = 64
STEPS = 30
_WARM_UP = 0.1
_EXAMPLES_FOR_THE_USUAL_RATE = 400


def rate_for(examples: int, usual: float) -> float:
    """From the model's `usual` learning rate. At that one, very few examples are learned by heart in a few steps."""
    return usual * min(math.sqrt(examples / _EXAMPLES_FOR_THE_USUAL_RATE), 1.0)


def pair_loss(vectors: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The squared error of the cosines, which should be 1 within a class and 0 between. Both kinds weigh the same.

    Args:
        vectors: [texts, width].
        labels: [texts].
    """
    unit = functional.normalize(vectors, dim=1)
    is_same = labels[:, None] == labels[None, :]
    errors = (unit @ unit.T - is_same.float()).square()
    within = is_same & ~torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    return torch.stack([errors[pairs].mean() for pairs in (within, ~is_same) if pairs.any()]).mean()


class TextEncoder:
    """A classifier's transformer and some texts for it. It is tuned in place, and can go back to its first weights."""

    def __init__(self, plain: PlainModel, texts: Sequence[Words], half: torch.dtype | None) -> None:
        """`half` is the transformer's precision."""
        self._network = plain.network
        self._half = half
        self._device = self._network.head.weight.device
        self._subwords = SubwordModel(plain.encoding, plain.tokenizer_json, self._network.run)
        self._ids = [self._subwords.first_window(words) for words in texts]
        self._kernels = TrainingKernels() if self._device.type == "cpu" else nullcontext()
        # So few texts have few of the words. Moving those would only part them from their synonyms.
        self._table = self._network.encoder.get_input_embeddings().weight
        self._weights = [weight for weight in self._network.encoder.parameters() if weight is not self._table]
        self._first_weights = [weight.detach().to("cpu", copy=True) for weight in self._weights]

    @torch.no_grad()
    def reset(self) -> None:
        for weight, first in zip(self._weights, self._first_weights, strict=True):
            weight.copy_(first)

    @torch.no_grad()
    def features(self, rows: Sequence[int]) -> torch.Tensor:
        """What the head reads for these texts: [rows, width], on the CPU."""
        self._network.eval()
        return self._embedded(rows).cpu()

    def tune(
        self, rows: Sequence[int], labels: np.ndarray, learning_rate: float, seed: int, on_step: Callable[[], object]
    ) -> None:
        """Train on these texts. `labels` has the class number of every text."""
        rng = random.Random(seed)
        by_class: dict[int, list[int]] = {}
        for row in rows:
            by_class.setdefault(labels[row], []).append(row)
        warm_up = round(_WARM_UP * STEPS)
        optimizer = torch.optim.AdamW(self._weights, learning_rate, fused=self._device.type in ("cpu", "cuda"))
        self._network.train()
        self._table.requires_grad_(False)
        try:
            for step in range(STEPS):
                factor = min((step + 1) / warm_up, (STEPS - step) / (STEPS - warm_up))
                optimizer.param_groups[0]["lr"] = learning_rate * factor
                batch = _balanced_batch(list(by_class.values()), rng)
                loss = pair_loss(self._embedded(batch), torch.from_numpy(labels[batch]).to(self._device))
                if not loss.isfinite():
                    raise DivergedError(f"the loss is {float(loss)} at step {step + 1}.")
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                on_step()
        finally:
            self._table.requires_grad_(True)
            self._network.eval()

    def _embedded(self, rows: Sequence[int]) -> torch.Tensor:
        """The loss needs all vectors at once. Long texts are therefore computed again for the backward pass."""
        lengths = [len(self._ids[row]) for row in rows]
        recomputes = torch.is_grad_enabled() and sum(lengths) > TOKENS_AT_ONCE
        passes = plan_batches(lengths, is_on_cpu=self._device.type == "cpu")
        vectors = []
        for places in passes:
            arrays = self._subwords.padded([self._ids[rows[place]] for place in places])
            ids, mask = (torch.from_numpy(array).to(self._device) for array in arrays)
            vectors.append(
                checkpoint(self._pass, ids, mask, use_reentrant=False) if recomputes else self._pass(ids, mask)
            )
        order = torch.tensor([place for places in passes for place in places])
        return torch.cat(vectors)[order.argsort()]

    def _pass(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        self._network.half_precision = self._half
        with self._kernels:
            return self._network.features(ids, mask)


def _balanced_batch(classes: Sequence[list[int]], rng: random.Random) -> list[int]:
    """All rows if they fit. Otherwise equally many of each class, and a small class leaves the others more."""
    batch: list[int] = []
    for number, rows in enumerate(sorted(classes, key=len)):
        share = (BATCH_SIZE - len(batch)) // (len(classes) - number)
        batch += rng.sample(rows, min(len(rows), share))
    return batch
