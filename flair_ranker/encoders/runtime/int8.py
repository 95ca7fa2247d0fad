"""Linear layers in int8 on oneDNN, with a scale for each token and for each output. The rest stays in float32."""

from functools import cache

import torch

from flair_ranker.encoders.runtime.kernels import TYPICAL_ROWS, PackedKernel
from flair_ranker.log import log

# Inputs are unsigned, around this value: for signed ones oneDNN has only a reference loop on most CPUs.
_ZERO = 128
_TINY = 1e-30


class Int8Kernel(PackedKernel):
    """One scale for all tokens would let a token with a huge activation round all others to zero."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, levels: int) -> None:
        """Weights are rounded to whole numbers up to `levels`."""
        self._levels = levels
        super().__init__(weight, bias, torch.float32)

    def _prepare(self, weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
        self._scales = _largest(weight)[:, 0] / self._levels
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        self._offset = weight.new_zeros(len(weight)) if bias is None else bias
        whole = (weight / self._scales[:, None]).round_().to(torch.int8).contiguous()
        return torch.ops.onednn.qlinear_prepack(whole, [TYPICAL_ROWS, weight.shape[1]]), None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, x.shape[-1]).float()
        scales = _largest(rows).div_(127)
        # The conversion cuts off the fraction, so the half makes it round.
        whole = torch.addcmul(rows.new_tensor(_ZERO + 0.5), rows, scales.reciprocal()).to(torch.uint8)
        y = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, _ZERO, self._weight, self._scales, self._zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        torch.addcmul(self._offset, y, scales, out=y)
        name, algorithm = self.activation
        if name == "gelu":
            torch.ops.aten.gelu_(y, approximate=algorithm)
        return (y.relu_() if name == "relu" else y).view(*x.shape[:-1], -1)


def _largest(rows: torch.Tensor) -> torch.Tensor:
    """[rows, 1]. Two reductions are faster than a copy of the absolute values."""
    return torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True)).clamp_(min=_TINY)


@cache
def weight_levels() -> int | None:
    """The largest weight that this CPU multiplies exactly, or None if it cannot run the kernel.

    Without VNNI, two products are added in 16 bits, and overflow unless the weights give up a bit.
    """
    for levels in (127, 63):
        try:
            total = Int8Kernel(torch.ones(64, 64), None, levels)(torch.ones(64, 64))
        except Exception as error:  # The operators are private to torch, and only for x86 CPUs.
            log.debug(f"int8 is not available: {error}")
            return None
        if torch.allclose(total, torch.tensor(64.0)):
            return levels
    return None
