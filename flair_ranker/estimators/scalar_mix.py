"""Learns softmax weights over the layers, as in ELMo (Peters et al. 2018), for a ridge regression on their mix."""

import torch

_EVALUATIONS = 16
_PULL_TO_UNIFORM = 2e-3  # Times the mean squared logit, against the share of the variance that is left unexplained.
_PENALTIES = (-3.0, 2.0)  # In decades of the mean eigenvalue.


@torch.inference_mode(False)
def learn_weights(layers: torch.Tensor, targets: torch.Tensor, is_first_half: torch.Tensor) -> torch.Tensor:
    """[layers] for `layers` [layers, rows, width] and `targets` [rows, columns].

    Each half of the rows is predicted from the other: in sample, a mix of noise would fit as well as any.
    """
    if len(layers) == 1:
        return torch.ones(1).double()
    y = targets - targets.mean(dim=0)
    y = (y / y.norm().clamp(min=1e-30)).float()
    halves = [(layers[:, mask].float(), y[mask]) for mask in (is_first_half, ~is_first_half)]
    parameters = torch.zeros(len(layers) + 1, requires_grad=True)  # The logits, and the penalty's.
    optimizer = torch.optim.LBFGS([parameters], max_eval=_EVALUATIONS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits, low, high = parameters[:-1], *_PENALTIES
        penalty = 10 ** (low + (high - low) * parameters[-1].sigmoid())
        first, second = ((torch.tensordot(logits.softmax(dim=0), x, dims=1), own) for x, own in halves)
        total = _error(*first, *second, penalty) + _error(*second, *first, penalty)
        total = total + _PULL_TO_UNIFORM * logits.square().mean()
        total.backward()
        return total

    optimizer.step(loss)
    return parameters[:-1].detach().double().softmax(dim=0)


def _error(
    x: torch.Tensor, y: torch.Tensor, new_x: torch.Tensor, new_y: torch.Tensor, penalty: torch.Tensor
) -> torch.Tensor:
    x, new_x, y, new_y = x - x.mean(dim=0), new_x - x.mean(dim=0), y - y.mean(dim=0), new_y - y.mean(dim=0)
    is_tall = len(x) > x.shape[1]
    gram = x.T @ x if is_tall else x @ x.T
    system = gram + (penalty * gram.trace() / x.shape[1] + 1e-20) * torch.eye(len(gram))
    weights = torch.linalg.solve(system, x.T @ y) if is_tall else x.T @ torch.linalg.solve(system, y)
    return (new_y - new_x @ weights).square().sum()
