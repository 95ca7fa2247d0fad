"""Puts the errors of loading and running a model into plain words."""

import traceback
from collections.abc import Iterator
from typing import Any

import requests
import torch
from huggingface_hub import errors as hub
from safetensors import SafetensorError

from flair_ranker.errors import RankerError, option

_BUSY = (429, 500, 502, 503, 504)


def explain(error: BaseException) -> str:
    """The true cause of a failure, which transformers often wraps in a misleading one."""
    if isinstance(error, RankerError):
        return str(error)
    chain = list(_causes(error))

    def caused_by(*kinds: type[BaseException]) -> bool:
        return any(isinstance(link, kinds) for link in chain)

    message = " ".join(str(error).split())
    statuses = {getattr(getattr(link, "response", None), "status_code", 0) for link in chain}
    if caused_by(hub.GatedRepoError):
        return "The model is gated. Accept its terms on its hub page, and log in with `hf auth login`."
    if caused_by(hub.RevisionNotFoundError):
        return "The hub does not have this revision of the model. Check it, or give the name alone."
    if caused_by(hub.RepositoryNotFoundError, hub.HFValidationError):
        return "No hub model or local folder has this name. Check the spelling; for a private model, `hf auth login`."
    refusals = statuses & {401, 403}
    if refusals:
        return f"The hub refused this name (HTTP {min(refusals)}). Check the spelling, and that you may use the model."
    response = busy_response(error)
    if response is not None:
        return f"The hub is busy (HTTP {response.status_code}), and stayed so on each retry. Try again later."
    if caused_by(hub.LocalEntryNotFoundError, hub.OfflineModeIsEnabled, requests.ConnectionError, requests.Timeout):
        return (
            "The model is not in the local cache, and the hub cannot be reached. Check the network and HF_HUB_OFFLINE."
        )
    if "trust_remote_code" in message:
        return needs_trust()
    if caused_by(SafetensorError) or any(sign in message for sign in ("PytorchStreamReader", "Weights only load")):
        return f"The weights file is corrupt ({message[:120]}). Download or save the model again."
    if is_out_of_memory(error):
        return "Out of memory. Use a smaller model, a lower precision or a device with more memory."
    cause = f"{type(error).__name__}: {message[:500]}"
    frames = [frame for link in chain for frame, _ in traceback.walk_tb(link.__traceback__)]
    if any(frame.f_code.co_qualname == "AutoTokenizer.from_pretrained" for frame in frames):
        return f"The tokenizer cannot be loaded ({cause}). Check that its files were saved with the model."
    return cause


def needs_trust() -> str:
    """The reason for refusing a model that brings its own code."""
    return (
        "The model needs code from its own repository, which is not run. If you trust it, pass "
        f"{option('trust_remote_code')}."
    )


def busy_response(error: BaseException) -> Any:
    """The hub's answer behind an error, if it is one that asks to try again."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if getattr(response, "status_code", None) in _BUSY:
            return response
    return None


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a type for this only on CUDA. The CPU's allocator, MPS and cuBLAS raise a bare RuntimeError."""
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "not enough memory", "_status_alloc_failed")
    return isinstance(error, RuntimeError) and any(sign in str(error).lower() for sign in signs)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
