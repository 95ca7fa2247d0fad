"""A trained model's metrics, for the examples as they are and for bootstrap samples of them.

Every metric is a function of sums over the examples, so a resample is one matrix product.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse, stats

LOWER_IS_BETTER = frozenset({"rmse", "mae"})
_RESAMPLES = 1000
_MOST_BLOCKS = 2000
Scores = dict[str, np.ndarray]  # By metric: the score, and then its value in each resample.


def resampler(groups: Sequence[int], seed: int) -> Callable[[Any], np.ndarray]:
    """Gives the sums [1 + resamples, columns] of terms [examples, columns]. A group is drawn whole."""
    numbers: dict[int, int] = {}
    blocks = np.array([numbers.setdefault(group, len(numbers)) % _MOST_BLOCKS for group in groups])
    count = int(blocks.max()) + 1
    members = sparse.csr_array((np.ones(len(blocks)), (blocks, np.arange(len(blocks)))))
    draws = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), _RESAMPLES)
    weights = np.vstack([np.ones(count), draws])
    return lambda terms: np.asarray(weights @ (members @ terms))


def of_classes(right: np.ndarray, given: np.ndarray, true: np.ndarray) -> Scores:
    """From counts [samples, classes]. As in Flair, a class counts if it is true or predicted somewhere."""
    f1 = 2 * right / np.maximum(given + true, 1)
    return {
        "micro_f1": 2 * right.sum(axis=1) / np.maximum((given + true).sum(axis=1), 1),
        "macro_f1": f1.sum(axis=1) / np.maximum((given + true > 0).sum(axis=1), 1),
    }


def of_numbers(true: np.ndarray, given: np.ndarray, total: Callable[[Any], np.ndarray]) -> Scores:
    def means(*terms: np.ndarray) -> np.ndarray:
        sums = total(np.column_stack([np.ones(len(true)), *terms]))
        return (sums[:, 1:] / sums[:, :1]).T

    def correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """0 where one side is constant."""
        x, y = (np.zeros(len(z)) if np.ptp(z) == 0 else (z - z.mean()) / z.std() for z in (x, y))
        a, b, aa, bb, ab = means(x, y, x * x, y * y, x * y)
        spread = np.sqrt(np.maximum((aa - a * a) * (bb - b * b), 0))
        return np.clip(np.divide(ab - a * b, spread, out=np.zeros(len(ab)), where=spread > 1e-7), -1, 1)

    squared, absolute = means((true - given) ** 2, np.abs(true - given))
    return {
        "pearson": correlation(true, given),
        "spearman": correlation(stats.rankdata(true), stats.rankdata(given)),
        "rmse": np.sqrt(squared),
        "mae": absolute,
    }


def interval(scores: np.ndarray, trials: float | None) -> tuple[float, float]:
    """The bootstrap's 95% interval. For a share of `trials` it is at least Wilson's, which has width at 0 and 1 too."""
    score = float(scores[0])
    low, high = np.percentile(scores[1:], [2.5, 97.5]).tolist()
    if trials:
        weight = 1.96**2 / trials
        centre = score + weight / 2
        half = np.sqrt(weight * score * (1 - score) + weight**2 / 4)
        low = min(low, max((centre - half) / (1 + weight), 0))
        high = max(high, min((centre + half) / (1 + weight), 1))
    return float(min(low, score)), float(max(high, score))
