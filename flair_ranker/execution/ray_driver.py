"""Hands pickled calls to Ray: from this process, or from a child that runs a Ray for this machine alone."""

import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray

RETRIES = 2
_pending: dict[str, Any] = {}  # By a name that no other call has.


def start(**options: Any) -> None:
    ray.init(logging_level=logging.WARNING, log_to_driver=False, **options)


def resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def submit(name: str, call: bytes, **needs: int) -> None:
    # A worker that is used again would hold on to its GPU's memory.
    decorator = ray.remote(max_calls=1) if needs["num_gpus"] else ray.remote
    task = decorator(lambda pickled: ray.cloudpickle.dumps(pickle.loads(pickled)()))
    _pending[name] = task.options(max_retries=RETRIES, **needs).remote(call)


def collect(names: list[str], timeout: float) -> dict[str, bytes | str]:
    """For each call that has ended, its pickled result or why it has none."""
    done = ray.wait([_pending[name] for name in names], timeout=timeout)[0]
    return {name: _outcome(_pending.pop(name)) for name in names if _pending[name] in done}


def cancel(names: list[str]) -> None:
    for name in _pending.keys() & names:
        ray.cancel(_pending.pop(name), force=True)


def _outcome(done: Any) -> bytes | str:
    try:
        return ray.get(done)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError, ray.exceptions.NodeDiedError):
        return f"Its Ray worker died {1 + RETRIES} times. It may need more memory than a node has."
    except ray.exceptions.RayError as error:
        return f"Ray failed: {str(error).strip().splitlines()[-1]}"


@contextmanager
def child_process() -> Iterator[Callable[[Callable[[], Any]], Any]]:
    """Gives a function that runs a call in the child, which ends with this block or with this process.

    Ray keeps to loopback only by a variable that it reads on import, which the caller may have done. Even with usage
    reports off, it asks the cloud providers' metadata addresses where it runs, so those requests get a dead proxy.
    """
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        environment = {name: value for name, value in os.environ.items() if name.lower() != "no_proxy"} | {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "http_proxy": f"http://127.0.0.1:{refusing.getsockname()[1]}",
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
        pipe = subprocess.PIPE
        child: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True)

        def ask(call: Callable[[], Any]) -> Any:
            pickle.dump(call, child.stdin)
            child.stdin.flush()
            answer = pickle.load(child.stdout)
            if isinstance(answer, Exception):
                raise answer
            return answer

        try:
            yield ask
        finally:
            child.communicate()  # After Ctrl-C, an answer may still be on its way.
            with suppress(ProcessLookupError, PermissionError, AttributeError):  # Windows has no process groups.
                os.killpg(child.pid, signal.SIGKILL)  # Ray's agents take seconds to notice that it has ended.


def _serve() -> None:
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # Whatever Ray prints must stay out of the answers.
        while sys.stdin.buffer.peek():  # type: ignore[union-attr]
            try:
                answer = pickle.load(sys.stdin.buffer)()
            except Exception as error:
                answer = RuntimeError(f"{type(error).__name__}: {error}")
            pickle.dump(answer, answers)
            answers.flush()
