"""Attention over short inputs in half precision on a CPU, where torch's own kernel spends most of its time on setup."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

_SHORT = 64
_SHORT_FOR_PRODUCTS = 128


class ShortAttention(TorchFunctionMode):
    """Two batched products where the CPU has native bfloat16, and otherwise torch's kernel in float32."""

    def __init__(self, *, is_native: bool) -> None:
        super().__init__()
        self._is_native = is_native

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is not scaled_dot_product_attention or len(args) < 3:
            return func(*args, **kwargs)
        length = args[0].shape[-2]
        if self._is_native and length <= _SHORT_FOR_PRODUCTS:
            with torch.autocast("cpu", enabled=False):
                return by_products(*args, **kwargs)
        if length > _SHORT:
            return func(*args, **kwargs)
        with torch.autocast("cpu", enabled=False):
            return func(*map(_widen, args), **{name: _widen(value) for name, value in kwargs.items()})


def by_products(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    dtype: torch.dtype = torch.bfloat16,
    dropout: Callable[[torch.Tensor, float], torch.Tensor] = torch.nn.functional.dropout,
) -> torch.Tensor:
    """With the arguments of torch's function. The mask and the softmax are in float32."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], dim=-3) for x in (key, value))
    query, key, value = (x.to(dtype).contiguous() for x in (query, key, value))
    scores = (query @ key.mT).float().mul_(query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        # A finite floor, because a padding token may be allowed to see nothing.
        bias = torch.where(attn_mask, 0.0, -1e30) if attn_mask.dtype is torch.bool else attn_mask.float()
        scores += bias.clamp(min=-1e30)
    return dropout(scores.softmax(dim=-1).to(dtype), dropout_p) @ value


def _widen(value: Any) -> Any:
    return value.float() if isinstance(value, torch.Tensor) and value.is_floating_point() else value
