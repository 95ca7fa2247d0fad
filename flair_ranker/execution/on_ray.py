"""Runs calls as Ray tasks, each on one GPU or on a share of the CPUs."""

import operator
import os
import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any
from urllib.request import getproxies

import flair
import ray
import torch

from flair_ranker.budget import Budget
from flair_ranker.encoders.failures import explain
from flair_ranker.encoders.runtime.hardware import Precision, choose_precision
from flair_ranker.errors import SPELLING, ModelError, RankerError, RankerValueError, option
from flair_ranker.execution import ray_driver
from flair_ranker.execution.local import Backend, Result
from flair_ranker.log import log

_FEWEST_CPUS = 4  # On a large node, one model for each core would run out of memory.


@contextmanager
def open_ray(device: str | torch.device | None) -> Iterator["RayBackend"]:
    """The caller's Ray, the cluster at RAY_ADDRESS, or a local one that lasts for this block."""
    with ExitStack() as stack:
        address = os.environ.get("RAY_ADDRESS")
        if address and not ray.is_initialized():
            with _explaining(f"reached at RAY_ADDRESS={address!r}"):
                ray_driver.start(address=address)
            stack.callback(ray.shutdown)
        yield RayBackend(device, None if ray.is_initialized() else stack)


@contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise RankerError(f"Ray cannot be {what} ({explain(error)}). Try {option('backend', 'local')}.") from error


class RayBackend(Backend):
    is_local = False

    def __init__(self, device: str | torch.device | None, own_ray: ExitStack | None) -> None:
        """With `own_ray`, a local Ray is started for the first call, if one comes, and ends with that stack."""
        self._own_ray = own_ray
        # A local Ray is started without these settings, and its workers get them back.
        self._proxies = {name: getproxies().get(name, "") for name in ("http", "no")} if own_ray else {}
        has_gpus = torch.cuda.is_available() if own_ray else any(node.get("GPU") for node in ray_driver.resources())
        kind = ("cuda" if has_gpus else "cpu") if device is None else str(device)
        if kind != "cpu" and not (kind == "cuda" and has_gpus):
            choices = "'cpu' or 'cuda', and Ray picks the GPU" if has_gpus else "'cpu': it has no GPU"
            raise RankerValueError(f"On this Ray, {option('device')} must be {choices}. Got {kind!r}.")
        super().__init__(torch.device(kind))

    @cached_property
    def _ask(self) -> Callable[[Callable[[], Any]], Any]:
        """Runs a call where the driver is."""
        if self._own_ray is None:
            return operator.call
        with _explaining("started"):
            ask = self._own_ray.enter_context(ray_driver.child_process())
            ask(partial(ray_driver.start, address="local", include_dashboard=False))
        return ask

    def precision(self, requested: str, budget: Budget, *, allows_int8: bool = False) -> Precision:
        """A worker is asked, and all then use its answer, so that every model gets the same rounding."""
        if self._own_ray or requested not in ("auto", Precision.INT8):
            return super().precision(requested, budget, allows_int8=allows_int8)
        choose = partial(choose_precision, requested, self.device, allows_int8=allows_int8)
        calls: dict[str, Callable[[], Precision]] = {"hardware": choose}
        answer = dict(self.run(calls, budget)).get("hardware")
        if answer is None:
            raise RankerError(
                f"No Ray worker was ready within the {budget.name}, which includes Ray's start. Raise it."
            )
        if isinstance(answer, RankerValueError):
            raise answer
        if isinstance(answer, Exception):
            raise RankerError(f"Ray's workers cannot run flair_ranker ({explain(answer)}). Install it on every node.")
        return answer

    def at_once(self, calls: int) -> int:
        nodes = self._ask(ray_driver.resources)
        if self.device.type == "cuda":
            places = sum(int(node.get("GPU", 0)) for node in nodes)
        else:
            places = sum(int(node.get("CPU", 0)) // self._cpus_for_each(calls) for node in nodes)
        return max(min(places, calls), 1)

    def run(self, calls: dict[str, Callable[[], Result]], budget: Budget) -> Iterator[tuple[str, Result | Exception]]:
        cpus = self._cpus_for_each(len(calls))
        gpus = int(self.device.type == "cuda")
        pending: dict[str, str] = {}
        try:
            while calls:
                name = next(iter(calls))
                key = uuid.uuid4().hex
                try:
                    work = partial(_work, calls.pop(name), cpus, self.device, self._proxies, SPELLING.get())
                    needs = {"num_cpus": 1 if gpus else cpus, "num_gpus": gpus}
                    self._ask(partial(ray_driver.submit, key, ray.cloudpickle.dumps(work), **needs))
                    pending[key] = name
                except Exception as error:
                    advice = f"Use {option('backend', 'local')}."
                    yield name, ModelError(f"It cannot be sent to Ray ({explain(error)}). {advice}")
            while pending and budget.left > 0:
                wait = min(max(budget.left, 0.0), 1.0)
                ended = self._ask(partial(ray_driver.collect, list(pending), wait))
                for key, outcome in ended.items():
                    yield pending.pop(key), ModelError(outcome) if isinstance(outcome, str) else pickle.loads(outcome)
        finally:
            self._ask(partial(ray_driver.cancel, list(pending)))

    def _cpus_for_each(self, calls: int) -> int:
        nodes = self._ask(ray_driver.resources)
        cpus, gpus = ([int(node.get(kind, 0)) for node in nodes] for kind in ("CPU", "GPU"))
        smallest = min(filter(None, cpus), default=1)
        at_once = min(calls, sum(gpus)) if self.device.type == "cuda" else calls
        return max(min(sum(cpus) // max(at_once, 1), smallest), min(_FEWEST_CPUS, smallest // 2), 1)


def _work(
    call: Callable[[], Result],
    threads: int,
    device: torch.device,
    proxies: dict[str, str],
    spelling: Callable[..., str],
) -> Result | Exception:
    torch.set_num_threads(threads)
    flair.device = device
    os.environ.update({f"{name}_proxy": value for name, value in proxies.items()})
    SPELLING.set(spelling)
    try:
        return call()
    except Exception as error:
        log.debug("Traceback of the failure:", exc_info=True)
        # The cause of an error does not survive the way back, and other libraries' errors may not either.
        return error if type(error).__module__.startswith("flair_ranker.") else ModelError(explain(error))
