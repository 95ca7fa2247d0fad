"""Swaps a frozen model's linear layers for the fastest matrix kernel that this machine has.

Only the linear layers take the lower precision. A residual stream that starts at the embeddings stays in float32, which
models with a few huge activations need.
"""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial

import torch
from transformers.activations import GELUActivation, NewGELUActivation
from transformers.pytorch_utils import Conv1D

from flair_ranker.log import log

TYPICAL_ROWS = 1024
# oneDNN's name and algorithm for each.
_ACTIVATIONS = {GELUActivation: ("gelu", "none"), NewGELUActivation: ("gelu", "tanh"), torch.nn.ReLU: ("relu", "")}

# oneDNN compiles about ten kernels for each shape of a batch, and by default keeps 1,024. They lie between the
# activations on the heap, which then grows by megabytes a batch. It reads this once, when it first runs.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")


class Kernel(torch.nn.Module):
    """A linear layer in `dtype` on torch's default kernel."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        # Some models read the weight's dtype. One that computes with it fails, and is then run without these kernels.
        self.weight = torch.empty(weight.shape, dtype=dtype, device="meta")
        self._dtype = dtype
        bias = None if bias is None else bias.to(dtype, copy=True)
        self._weight, self._bias = self._prepare(weight.to(dtype), bias)

    def _prepare(self, weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
        return weight, bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x.to(self._dtype), self._weight, self._bias)


class PackedKernel(Kernel):
    """oneDNN, with the weights laid out for it once. These are private torch operators."""

    activation = ("none", "")

    def _prepare(self, weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
        return torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), TYPICAL_ROWS), bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        name, algorithm = self.activation
        return torch.ops.mkldnn._linear_pointwise(x.to(self._dtype), self._weight, self._bias, name, [], algorithm)


class WidenedKernel(Kernel):
    """Half-precision values multiplied in float32: the same rounding, on a CPU that would emulate it slowly."""

    def _prepare(self, weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor | None]:
        return weight.float(), None if bias is None else bias.float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return torch.nn.functional.linear(x.to(self._dtype).float(), self._weight, self._bias).to(self._dtype)


def install_kernels(model: torch.nn.Module, dtype: torch.dtype, device: torch.device) -> None:
    """Replace the linear layers by the fastest kernel for `dtype`."""
    kernel = fastest_cpu_kernel(dtype) if device.type == "cpu" else Kernel
    if kernel is not Kernel or dtype is not torch.float32:
        replace_linear_layers(
            model, lambda w, bias: kernel(w.to(dtype).to(device), bias if bias is None else bias.to(device), dtype)
        )


def replace_linear_layers(
    model: torch.nn.Module, kernel: Callable[[torch.Tensor, torch.Tensor | None], Kernel]
) -> None:
    """In place. The model can no longer be trained or saved."""
    before = sum(parameter.nbytes for parameter in model.parameters())
    # By name, so that each old layer is freed as soon as it is replaced.
    for name in [name for name, module in model.named_modules() if type(module) in (torch.nn.Linear, Conv1D)]:
        layer = model.get_submodule(name)
        weight = layer.get_parameter("weight").detach()
        bias = dict(layer.named_parameters()).get("bias")
        weight = weight.T if isinstance(layer, Conv1D) else weight
        model.set_submodule(name, kernel(weight, None if bias is None else bias.detach()))
    # The weights are views of one mapped file, which stays in memory until the last of them is gone.
    if 3 * sum(parameter.nbytes for parameter in model.parameters()) < before:
        for parameter in model.parameters():
            parameter.data = parameter.data.clone()


@cache
def fastest_cpu_kernel(dtype: torch.dtype) -> type[Kernel]:
    """Time the kernels, once in a process. Which one wins depends on the CPU's maker as much as on its features."""
    generator = torch.Generator().manual_seed(0)
    x, weight, bias = (torch.randn(shape, generator=generator) for shape in [(512, 768), (768, 768), (768,)])
    expected = x @ weight.T + bias
    layers: dict[type[Kernel], Kernel] = {}
    for kernel in (Kernel, PackedKernel) if dtype is torch.float32 else (Kernel, PackedKernel, WidenedKernel):
        try:
            layer = kernel(weight, bias, dtype)
            if (layer(x) - expected).norm() < 0.02 * expected.norm():
                layers[kernel] = layer
        except Exception as error:  # A private operator may be missing, changed, or refuse this CPU.
            log.debug(f"{kernel.__name__} is not available for {dtype}: {error}")

    seconds = dict.fromkeys(layers, float("inf"))
    for _ in range(4):
        for kernel, layer in layers.items():
            start = time.perf_counter()
            layer(x)
            seconds[kernel] = min(seconds[kernel], time.perf_counter() - start)
    # In float32 the default needs no copy of the weights. Otherwise it ties only in so small a trial.
    handicap = 1 / 1.15 if dtype is torch.float32 else 1.15
    return min(seconds, key=lambda kernel: seconds[kernel] * (handicap if kernel is Kernel else 1), default=Kernel)


def fuse_activations(model: torch.nn.Module, run: Callable[[], torch.Tensor], *, exact: bool) -> None:
    """Let each kernel apply the activation that follows it, while the values are still in registers.

    `run` is a small forward pass. It shows which activation reads which kernel, and then that nothing else did.
    """
    kernels = [module for module in model.modules() if isinstance(module, PackedKernel)]
    activations = {name: module for name, module in model.named_modules() if type(module) in _ACTIVATIONS}
    if not kernels or not activations:
        return
    outputs: list[tuple[PackedKernel, torch.Tensor]] = []
    read: dict[str, list[PackedKernel | None]] = {name: [] for name in activations}

    def note_feeder(name: str, activation: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        read[name].append(outputs[-1][0] if outputs and inputs[0] is outputs[-1][1] else None)

    with ExitStack() as hooks:
        for kernel in kernels:
            hooks.enter_context(kernel.register_forward_hook(lambda k, _, output: outputs.append((k, output))))
        for name, activation in activations.items():
            hooks.enter_context(activation.register_forward_pre_hook(partial(note_feeder, name)))
        expected = run().float()
    # Some models share one activation between layers.
    feeders = {name: calls[0] for name, calls in read.items() if len(calls) == 1 and calls[0] is not None}
    for name, kernel in feeders.items():
        kernel.activation = _ACTIVATIONS[type(activations[name])]
        model.set_submodule(name, torch.nn.Identity())
    tolerance = 1e-4 if exact else 0.03
    if feeders and not (run() - expected).norm() <= tolerance * expected.norm():
        for name, kernel in feeders.items():
            kernel.activation = PackedKernel.activation
            model.set_submodule(name, activations[name])
