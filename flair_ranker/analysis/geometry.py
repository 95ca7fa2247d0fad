"""The shape of a layer's vectors, whatever the labels."""

from collections.abc import Sequence

import torch


def anisotropy(features: torch.Tensor, groups: torch.Tensor) -> float:
    """The mean cosine between rows of different groups (Ethayarajh 2019)."""
    directions = torch.nn.functional.normalize(features.double(), dim=1)
    _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
    sums = directions.new_zeros(len(sizes), directions.shape[1]).index_add_(0, numbers, directions)
    return float((sums.sum(dim=0).square().sum() - sums.square().sum()) / (len(groups) ** 2 - sizes.square().sum()))


def linear_cka(layers: Sequence[torch.Tensor]) -> torch.Tensor:
    """[layers, layers] for the same rows in each (Kornblith et al. 2019).

    With the unbiased HSIC: the plain one finds any two wide layers alike on few rows.
    """
    grams = torch.stack([_centred_gram(features) for features in layers])
    return (grams @ grams.T).double().clamp(-1, 1)


def _centred_gram(features: torch.Tensor) -> torch.Tensor:
    """Flat, and of length 1."""
    x, n = features.double() - features.double().mean(dim=0), len(features)
    gram = (x @ x.T).fill_diagonal_(0)
    means = gram.sum(dim=0) / (n - 2)
    gram = (gram - means - means[:, None] + means.sum() / (n - 1)).fill_diagonal_(0)
    return torch.nn.functional.normalize(gram.flatten(), dim=0).float()
