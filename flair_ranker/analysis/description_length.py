"""Online description length (Voita and Titov 2020): the bits to send the labels to someone who has the features.

The rows come in blocks that double. Each is sent with a probe that was fitted, and calibrated, on those before it.
"""

import math
from itertools import pairwise, product

import torch

from flair_ranker.estimators.base import FeatureRows
from flair_ranker.estimators.inputs import TargetKind, Targets
from flair_ranker.estimators.moments import MomentAccumulator
from flair_ranker.estimators.probe import HeldOutRidge, best_penalty

_FIRST_GROUPS = 8
_MOST_BLOCKS = 6
# Least-squares outputs become probabilities when raised to a power and mixed with the labels' frequencies.
_CALIBRATIONS = list(product((1, 1.5, 2, 3, 5), (0.003, 0.03, 0.2, 0.5, 1)))
_STEP = 0.1  # Numbers are sent to a tenth of their standard deviation.


def description_length(kept: FeatureRows, targets: Targets) -> tuple[float, float]:
    """Bits for each row: with the features, and with the labels' frequencies alone. Groups are sent in order."""
    y = targets.of_rows(kept.rows)
    if y.kind is TargetKind.REGRESSION:
        y = Targets(y.kind, (y.values - targets.values.mean(dim=0)) / targets.values.std(dim=0), y.columns)
    places = kept.groups.unique(return_inverse=True)[1]
    stops = [int(places.max()) + 1]
    while stops[0] >= 2 * _FIRST_GROUPS and len(stops) < _MOST_BLOCKS:
        stops.insert(0, stops[0] // 2)

    informed = blind = 0.0
    accumulator = MomentAccumulator(y)
    for start, stop in pairwise([0, *stops]):
        past, block = (mask.nonzero()[:, 0] for mask in (places < start, (places >= start) & (places < stop)))
        code = (_Numbers if y.kind is TargetKind.REGRESSION else _Labels)(y.dense(past), y.kind)
        blind += (bits := code.blind(y.dense(block)))
        if y.of_rows(past).varies:
            moments = accumulator.result()
            ridge = HeldOutRidge(moments, FeatureRows(kept.features[past], past, kept.groups[past]))
            penalty = best_penalty(ridge)[0]
            outputs = y.dense(past[:1]).repeat(len(block), 1)  # For the columns that have not varied yet.
            outputs[:, moments.varies] = ridge.predict(kept.features[block], penalty)
            bits = code.informed(ridge.outputs(ridge.residuals(penalty)), outputs, y.dense(block))
        informed += bits
        accumulator.add(kept.features[block], block)
    return informed / len(y), blind / len(y)


class _Labels:
    def __init__(self, past: torch.Tensor, kind: TargetKind) -> None:
        self._past = past
        self._kind = kind
        counts = self._choices(past).sum(dim=0) + 0.5
        self._frequencies = counts / counts.sum(dim=1, keepdim=True)

    def blind(self, block: torch.Tensor) -> float:
        return self._bits(block, block, 1, 1)

    def informed(self, held_out: torch.Tensor, outputs: torch.Tensor, block: torch.Tensor) -> float:
        return self._bits(outputs, block, *min(_CALIBRATIONS, key=lambda c: self._bits(held_out, self._past, *c)))

    def _choices(self, values: torch.Tensor) -> torch.Tensor:
        """[rows, choices to make, options]"""
        return values[:, None] if self._kind is TargetKind.CLASSES else torch.stack([1 - values, values], dim=2)

    def _bits(self, outputs: torch.Tensor, gold: torch.Tensor, power: float, caution: float) -> float:
        odds = self._choices(outputs).clamp(min=1e-6) ** power
        chances = (1 - caution) * odds / odds.sum(dim=2, keepdim=True) + caution * self._frequencies
        return -float((chances * self._choices(gold)).sum(dim=2).log2().sum())


class _Numbers:
    """Standardised, and sent with a normal distribution. The prior counts as one row."""

    def __init__(self, past: torch.Tensor, kind: TargetKind) -> None:
        self._past = past
        self._mean = past.sum(dim=0) / (len(past) + 1)

    def blind(self, block: torch.Tensor) -> float:
        return self.informed(self._mean, self._mean, block)

    def informed(self, held_out: torch.Tensor, outputs: torch.Tensor, block: torch.Tensor) -> float:
        variance = ((self._past - held_out).square().sum(dim=0) + 1) / (len(self._past) + 1) + _STEP**2
        nats = (2 * math.pi * variance / _STEP**2).log() + (block - outputs).square() / variance
        return float(nats.sum()) / 2 / math.log(2)
