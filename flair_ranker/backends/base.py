"""Runs calls in this process, one after another, and opens the other backend."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TypeVar

import torch

from flair_ranker.errors import RankerError, not_one_of
from flair_ranker.extraction.hardware import Precision, choose_device, choose_precision

Result = TypeVar("Result")


class Backend:
    is_local = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def precision(self, requested: str, deadline: float) -> Precision:
        """What `requested` means on the hardware that will run the calls."""
        return choose_precision(requested, self.device)

    def run(
        self, calls: dict[str, Callable[[], Result]], deadline: float = math.inf
    ) -> Iterator[tuple[str, Result | Exception]]:
        """Each call's result or error, as it comes. `calls` is emptied, so that their arguments are freed.

        A call in this process has to watch the deadline itself. One elsewhere is cancelled, and gives nothing.
        """
        while calls:
            name = next(iter(calls))
            try:
                yield name, calls.pop(name)()
            except Exception as error:
                yield name, error


def check_backend(name: str) -> None:
    if name not in ("local", "ray"):
        raise not_one_of("backend", name, ("local", "ray"))
    if name == "ray" and find_spec("ray") is None:
        raise RankerError("backend='ray' needs Ray. Install it with: pip install 'flair-ranker[ray]'")


@contextmanager
def open_backend(name: str, device: str | torch.device | None) -> Iterator[Backend]:
    check_backend(name)
    if name == "local":
        yield Backend(choose_device(device))
        return
    from flair_ranker.backends.on_ray import RayBackend, connection

    with connection():
        yield RayBackend(device)
