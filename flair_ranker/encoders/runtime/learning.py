"""Makes the forward and backward pass of training cheap on a CPU, by standing in for three of torch's functions."""

from functools import lru_cache
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from flair_ranker.encoders.runtime.attention import by_products
from flair_ranker.encoders.runtime.kernels import PackedKernel, fastest_cpu_kernel

_MASK_PERIOD = 1_000_003
_SHORT = 128


@lru_cache(maxsize=4)
def _mask_period(p: float) -> torch.Tensor:
    return torch.rand(_MASK_PERIOD, generator=torch.Generator().manual_seed(0)).ge(p) / (1 - p)


class TrainingKernels(TorchFunctionMode):
    """Dropout that draws one random number for a tensor, attention that uses it, and oneDNN for evaluation."""

    def __init__(self) -> None:
        super().__init__()
        self._masks: dict[tuple[float, torch.dtype], torch.Tensor] = {}
        self._uses_onednn = fastest_cpu_kernel(torch.float32) is PackedKernel

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout:
            return self._dropout(*args, **kwargs)
        if func is functional.scaled_dot_product_attention and len(args) >= 3:
            is_short = torch.is_autocast_enabled("cpu") and args[0].shape[-2] <= _SHORT
            if is_short or kwargs.get("dropout_p"):  # With dropout, torch's own falls back to products in float32.
                dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else args[0].dtype
                with torch.autocast("cpu", enabled=False):
                    return by_products(*args, **kwargs, dtype=dtype, dropout=self._dropout)
        is_float32_product = func is functional.linear and not kwargs and not torch.is_autocast_enabled("cpu")
        if is_float32_product and self._uses_onednn and not torch.is_grad_enabled() and args[0].dtype is torch.float32:
            return torch.ops.mkldnn._linear_pointwise(args[0].contiguous(), *(*args, None)[1:3], "none", [], "")
        return func(*args, **kwargs)

    def _dropout(
        self, input: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
    ) -> torch.Tensor:
        """The mask is a stretch of one long random mask, from a random place. Drawing each value costs far more."""
        if not training or p in (0, 1):
            return input * 0 if training and p else input
        mask = self._masks.get((p, input.dtype))
        if mask is None or len(mask) < input.numel() + _MASK_PERIOD:
            period = _mask_period(p)
            mask = self._masks[p, input.dtype] = period.to(input.dtype).repeat(input.numel() // _MASK_PERIOD + 2)
        start = int(torch.randint(_MASK_PERIOD, ()))
        return input * mask[start : start + input.numel()].view(input.shape)
