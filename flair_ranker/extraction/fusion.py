"""Folds a frozen model's activation functions into its matrix kernels on a CPU."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from transformers.activations import GELUActivation, NewGELUActivation

from flair_ranker.extraction.kernels import PackedKernel

# oneDNN's name and algorithm for each.
_ACTIVATIONS = {GELUActivation: ("gelu", "none"), NewGELUActivation: ("gelu", "tanh"), torch.nn.ReLU: ("relu", "")}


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
