"""Keeps the process-wide state that Flair and torch change out of the caller's way."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager

import flair
import numpy as np
import torch
import transformers

from flair_ranker.log import printable_log


@contextmanager
def isolated(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators and set Flair's device, then put everything back.

    Flair's embeddings also silence transformers and set TOKENIZERS_PARALLELISM. Both are undone too.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    flair_device = flair.device
    verbosity = transformers.logging.get_verbosity()
    parallelism = os.environ.get("TOKENIZERS_PARALLELISM")
    device = torch.device(flair_device) if device is None else device
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"), printable_log():
        try:
            flair.device = device
            random.seed(seed)
            np.random.seed(seed % 2**32)
            # torch.manual_seed would also reseed the accelerators whose state was not saved.
            torch.default_generator.manual_seed(seed % 2**64)
            for accelerator in accelerators:
                seeded = torch.Generator(accelerator).manual_seed(seed % 2**64)
                torch.get_device_module(accelerator).set_rng_state(seeded.get_state(), accelerator)
            yield
        finally:
            flair.device = flair_device
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            transformers.logging.set_verbosity(verbosity)
            os.environ.pop("TOKENIZERS_PARALLELISM", None)
            if parallelism is not None:
                os.environ["TOKENIZERS_PARALLELISM"] = parallelism
