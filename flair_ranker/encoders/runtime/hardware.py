"""Which device and precision to use, and the care of memory."""

import ctypes
import os
import platform
import sys
import timeit
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from statistics import median
from typing import Any

import flair
import torch

from flair_ranker.disk import digest
from flair_ranker.encoders.runtime.int8 import Int8Kernel, weight_levels
from flair_ranker.encoders.runtime.kernels import install_kernels, replace_linear_layers
from flair_ranker.errors import RankerValueError, not_one_of, option

_WARM_SECONDS = 0.06


class Precision(StrEnum):
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    INT8 = "int8"

    @property
    def is_half(self) -> bool:
        return self in (Precision.BFLOAT16, Precision.FLOAT16)

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.value)


def choose_device(device: str | torch.device | None) -> torch.device:
    try:
        chosen = torch.device(flair.device if device is None else device)
        torch.zeros(1, device=chosen).item()
    except Exception as error:  # torch raises a different kind for each backend.
        cause = str(error).strip().splitlines()[0][:200].rstrip(".")
        raise RankerValueError(
            f"{option('device')} {device!r} cannot be used: {cause}. Try {option('device', 'cpu')}."
        ) from error
    return chosen


def check_precision(precision: str) -> None:
    if precision not in ["auto", *Precision]:
        raise not_one_of("precision", precision, ["auto", *map(str, Precision)])


def choose_precision(precision: str, device: torch.device, *, allows_int8: bool = False) -> Precision:
    """With `allows_int8`, "auto" takes it on a CPU where it is the fastest. It rounds most."""
    check_precision(precision)
    if precision == "auto":
        fastest = fastest_precision(device)
        gains = device.type == "cpu" and fastest is Precision.FLOAT32 and cpu_has_vnni()
        return Precision.INT8 if allows_int8 and gains and weight_levels() else fastest
    if precision == Precision.INT8 and (device.type != "cpu" or weight_levels() is None):
        raise RankerValueError(
            f"int8 runs only on an x86 CPU, in a torch with oneDNN. Use {option('precision', 'auto')}."
        )
    return Precision(precision)


def fastest_precision(device: torch.device) -> Precision:
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        # bfloat16 cannot overflow where float32 would not. Tensor cores have it from Ampere, and float16 from Volta.
        return Precision.BFLOAT16 if major >= 8 else Precision.FLOAT16 if major == 7 else Precision.FLOAT32
    return Precision.BFLOAT16 if device.type == "cpu" and cpu_has_bfloat16() else Precision.FLOAT32


def cpu_has_bfloat16() -> bool:
    """Whether the CPU multiplies bfloat16 natively. oneDNN also "supports" it by emulation, slower than float32."""
    if not torch.backends.mkldnn.is_available():
        return False
    if hasattr(torch.cpu, "get_capabilities"):
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def cpu_has_vnni() -> bool:
    """Whether the CPU has the instructions that multiply and add int8 in one step."""
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_vnni") or capabilities.get("avx_vnni"))


def install_precision(model: torch.nn.Module, precision: Precision, device: torch.device) -> None:
    """Give a frozen model's linear layers the fastest kernels for it."""
    if precision is Precision.INT8:
        replace_linear_layers(model, partial(Int8Kernel, levels=weight_levels() or 0))
    else:
        install_kernels(model, precision.dtype, device)


def trim_heap() -> None:
    """Hand freed memory back. glibc reuses the gaps between torch's aligned blocks poorly, so a process would grow with
    every batch. Other C libraries lack the call, and nothing is done there.
    """
    if sys.platform != "linux":
        return
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    if trim is not None:
        trim(ctypes.c_size_t(0))


@contextmanager
def heap_kept() -> Iterator[None]:
    """Let glibc reuse large blocks. It would map and unmap every gradient in every step, a fifth of the time.

    Afterwards the settings are those that glibc reaches by itself once a process has freed a large tensor.
    """
    set_option = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    if set_option is None or any(name.startswith("MALLOC_") for name in os.environ):
        yield
        return
    # As malloc.h numbers them.
    trim_threshold = -1
    mmap_threshold = -3
    set_option(mmap_threshold, 2**25)
    set_option(trim_threshold, 2**31 - 1)
    try:
        yield
    finally:
        set_option(trim_threshold, 2**26)
        trim_heap()


def median_milliseconds(run: Callable[[Any], object], inputs: Sequence[Sized]) -> float:
    """Of the inputs of about the median length, after one run that sets the kernels up.

    A small model's first calls take up to twice as long as the later ones, so it gets up to three passes.
    """
    middle = sorted(inputs, key=len)[max(len(inputs) // 2 - 2, 0) :][:5]
    run(middle[0])
    passes: list[list[float]] = []
    with torch.random.fork_rng(devices=[]):  # Or a model that draws numbers would get a score that follows the clock.
        while len(passes) < 3 and sum(map(sum, passes)) < _WARM_SECONDS:
            passes.append([timeit.timeit(partial(run, one), number=1) for one in middle])
    return 1000 * min(map(median, passes))


def machine(device: torch.device) -> str:
    """Equal where a timing holds again."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else torch.backends.cpu.get_cpu_capability()
    return digest([platform.node(), platform.machine(), name, os.cpu_count(), torch.get_num_threads()])
