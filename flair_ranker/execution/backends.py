"""Opens the backend that the caller named."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import RankerError, not_one_of, option
from flair_ranker.execution.local import Backend


def check_backend(name: str) -> None:
    if name not in ("local", "ray"):
        raise not_one_of("backend", name, ("local", "ray"))
    if name == "ray" and find_spec("ray") is None:
        raise RankerError(f"{option('backend', 'ray')} needs Ray. Install it with: pip install 'flair-ranker[ray]'")


@contextmanager
def open_backend(name: str, device: str | torch.device | None) -> Iterator[Backend]:
    if name == "local":
        yield Backend(choose_device(device))
        return
    from flair_ranker.execution.on_ray import open_ray  # Ray is an extra.

    with open_ray(device) as backend:
        yield backend
