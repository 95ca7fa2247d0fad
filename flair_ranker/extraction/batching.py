"""Groups inputs of similar length, so that little work goes into padding."""

from collections.abc import Sequence

import numpy as np
import torch


def plan_batches(lengths: Sequence[int], device: torch.device, mini_batch_size: int | None) -> list[list[int]]:
    """Index lists, longest inputs first, so that a lack of memory shows at once."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    if mini_batch_size is not None:
        return [order[start : start + mini_batch_size] for start in range(0, len(order), mini_batch_size)]
    # A CPU is near full speed from about a thousand tokens. Larger batches leave larger gaps on the heap.
    # The overhead is what a forward pass costs whatever its size, counted in tokens.
    budget, overhead = (1536, 48) if device.type == "cpu" else (16384, 2048)

    # The cuts that minimise padded tokens plus overhead, by dynamic programming from the short end.
    cost, stops = np.zeros(len(order) + 1), [0] * len(order)
    for start in reversed(range(len(order))):
        length = max(lengths[order[start]], 1)
        sizes = np.arange(1, min(max(budget // length, 1), len(order) - start) + 1)
        totals = sizes * length + overhead + cost[start + sizes]
        cost[start], stops[start] = totals.min(), start + int(sizes[totals.argmin()])
    batches, start = [], 0
    while start < len(order):
        batches.append(order[start : stops[start]])
        start = stops[start]
    return batches
