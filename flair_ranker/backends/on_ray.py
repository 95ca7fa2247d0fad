"""Runs calls as Ray tasks, each on one GPU or on a share of the CPUs."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import flair
import ray
import torch

from flair_ranker.backends.base import Backend, Result
from flair_ranker.errors import ModelError, RankerError, RankerValueError
from flair_ranker.extraction.checkpoints import explain
from flair_ranker.extraction.hardware import Precision, choose_precision
from flair_ranker.log import log

_RETRIES = 2
_FEWEST_CPUS = 4  # On a large node, one model for each core would run out of memory.


@contextmanager
def connection() -> Iterator[None]:
    """The caller's Ray, the cluster at RAY_ADDRESS, or a local one that lasts for this block."""
    if ray.is_initialized():
        yield
        return
    address = os.environ.get("RAY_ADDRESS")
    with ExitStack() as stack:
        if not address:
            _keep_to_this_machine(stack)
        options = {"address": address} if address else {"address": "local", "include_dashboard": False}
        try:
            ray.init(logging_level=logging.WARNING, log_to_driver=False, **options)
        except Exception as error:
            where = f"reached at RAY_ADDRESS={address!r}" if address else "started"
            raise RankerError(f"Ray cannot be {where} ({explain(error)}). Try backend='local'.") from error
        stack.callback(ray.shutdown)
        yield


def _keep_to_this_machine(stack: ExitStack) -> None:
    """Ray has no public options for these. On Linux it would listen on the network, and even with usage reporting and
    the dashboard off, it would start a process that asks the cloud providers' metadata addresses where it runs.
    """
    settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    stack.enter_context(patch.dict(os.environ, settings))
    stack.enter_context(patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False))
    stack.enter_context(patch("ray._private.node.Node.start_api_server"))


class RayBackend(Backend):
    is_local = False

    def __init__(self, device: str | torch.device | None) -> None:
        has_gpus = bool(ray.cluster_resources().get("GPU"))
        kind = ("cuda" if has_gpus else "cpu") if device is None else str(device)
        if kind != "cpu" and not (kind == "cuda" and has_gpus):
            choices = "'cpu' or 'cuda', and Ray picks the GPU" if has_gpus else "'cpu': it has no GPU"
            raise RankerValueError(f"On this Ray, device must be {choices}. Got {kind!r}.")
        super().__init__(torch.device(kind))

    def precision(self, requested: str, deadline: float) -> Precision:
        """A worker is asked, and all then use its answer, so that every model gets the same rounding."""
        if requested not in ("auto", Precision.INT8):
            return super().precision(requested, deadline)
        answer = dict(self.run({"hardware": partial(choose_precision, requested, self.device)}, deadline)).get(
            "hardware"
        )
        if answer is None:
            raise RankerError("No Ray worker was ready within the time_limit, which includes Ray's start. Raise it.")
        if isinstance(answer, RankerValueError):
            raise answer
        if isinstance(answer, Exception):
            raise RankerError(f"Ray's workers cannot run flair_ranker ({explain(answer)}). Install it on every node.")
        return answer

    def run(
        self, calls: dict[str, Callable[[], Result]], deadline: float = math.inf
    ) -> Iterator[tuple[str, Result | Exception]]:
        cpus, gpus = self._cpus_for_each(len(calls)), int(self.device.type == "cuda")
        task = ray.remote(_work).options(num_cpus=1 if gpus else cpus, num_gpus=gpus, max_retries=_RETRIES)
        pending: dict[Any, str] = {}
        try:
            while calls:
                name = next(iter(calls))
                try:
                    pending[task.remote(calls.pop(name), cpus, self.device)] = name
                except Exception as error:
                    yield name, ModelError(f"It cannot be sent to Ray ({explain(error)}). Use backend='local'.")
            while pending and (left := deadline - time.time()) > 0:
                for done in ray.wait(list(pending), timeout=min(left, 1.0))[0]:
                    yield pending.pop(done), _outcome(done)
        finally:
            for unfinished in pending:
                ray.cancel(unfinished, force=True)

    def _cpus_for_each(self, calls: int) -> int:
        nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        smallest = min(filter(None, nodes), default=1)
        at_once = min(calls, int(ray.cluster_resources().get("GPU", 0))) if self.device.type == "cuda" else calls
        return max(min(sum(nodes) // max(at_once, 1), smallest), min(_FEWEST_CPUS, smallest // 2), 1)


def _work(call: Callable[[], Result], threads: int, device: torch.device) -> Result | Exception:
    torch.set_num_threads(threads)
    flair.device = device
    try:
        return call()
    except Exception as error:
        log.debug("Traceback of the failure:", exc_info=True)
        # The cause of an error does not survive the way back, and other libraries' errors may not either.
        return error if type(error).__module__.startswith("flair_ranker.") else ModelError(explain(error))


def _outcome(done: Any) -> Any:
    try:
        return ray.get(done)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError):
        return ModelError(f"Its Ray worker died {1 + _RETRIES} times. It may need more memory than a node has.")
    except ray.exceptions.RayError as error:
        return ModelError(f"Ray failed: {str(error).strip().splitlines()[-1]}")
