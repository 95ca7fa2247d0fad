"""Runs calls in this process, one after another."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from flair_ranker.budget import Budget
from flair_ranker.encoders.runtime.hardware import Precision, choose_precision

Result = TypeVar("Result")


class Backend:
    """Other backends derive from this one."""

    is_local = True

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def precision(self, requested: str, budget: Budget, *, allows_int8: bool = False) -> Precision:
        """What `requested` means on the hardware that will run the calls."""
        return choose_precision(requested, self.device, allows_int8=allows_int8)

    def at_once(self, calls: int) -> int:
        """How many of so many calls would run side by side."""
        return 1

    def run(self, calls: dict[str, Callable[[], Result]], budget: Budget) -> Iterator[tuple[str, Result | Exception]]:
        """Each call's result or error, as it comes. `calls` is emptied, so that their arguments are freed.

        A call in this process has to watch the budget itself. One elsewhere is cancelled at its end, and gives nothing.
        """
        while calls:
            name = next(iter(calls))
            try:
                yield name, calls.pop(name)()
            except Exception as error:
                yield name, error
