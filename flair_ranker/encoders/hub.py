"""Fetches a model's files from the hub. The model is then loaded from their folder, which needs no network."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from huggingface_hub.utils import http_backoff
from transformers import AutoTokenizer

from flair_ranker.encoders.failures import busy_response
from flair_ranker.log import log

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_UNSHARDED_WEIGHTS = _WEIGHTS[::2]
Result = TypeVar("Result")


def patiently(request: Callable[[], Result]) -> Result:
    """Make a request of the hub, and once more after a rate limit has passed.

    huggingface_hub repeats a download after a server error or a lost connection, but not after HTTP 429.
    """
    try:
        return request()
    except Exception as error:
        response = busy_response(error)
        if response is None or response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
            raise
    http_backoff(
        "HEAD",
        response.url,
        headers=response.request.headers,
        timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        allow_redirects=False,
        max_retries=4,
        retry_on_status_codes=HTTPStatus.TOO_MANY_REQUESTS,
    )
    return request()


def fetch(repository: str, name: str, revision: str) -> Path | None:
    """None if the model has no such file. For a commit, the cache answers without a request, for that too."""
    cached = try_to_load_from_cache(repository, name, revision=revision)
    if cached is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(patiently(partial(hf_hub_download, repository, name, revision=revision)))
    except EntryNotFoundError as error:
        # A mirror may answer 404 without the hub's error code. With any other cause, the file may well exist.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if isinstance(error, LocalEntryNotFoundError) and status != 404:
            raise
        return None


def fetch_weights(repository: str, revision: str) -> Iterator[None]:
    """One format: the one in the cache, or else the first in transformers' order. Pauses before each file."""
    cached = [name for name in _WEIGHTS if _is_cached(repository, name, revision)]
    for name in cached or _WEIGHTS:
        yield
        path = fetch(repository, name, revision)
        if path is None:
            continue
        if name not in _UNSHARDED_WEIGHTS:
            shards = json.loads(path.read_bytes())["weight_map"].values()
            for shard in sorted(set(shards)):
                yield
                fetch(repository, shard, revision)
        return


def _is_cached(repository: str, name: str, revision: str) -> bool:
    return isinstance(try_to_load_from_cache(repository, name, revision=revision), str)


def fetch_model(repository: str, revision: str) -> Path:
    """The folder of the configuration, the weights and the tokenizer."""
    config = fetch(repository, "config.json", revision)
    assert config is not None  # The look-up has read it.
    for _ in fetch_weights(repository, revision):
        pass
    if not (config.parent / "tokenizer.json").exists() or not (config.parent / "tokenizer_config.json").exists():
        try:
            fetch(repository, "tokenizer_config.json", revision)
            # Only the tokenizer's class knows the names of its files.
            patiently(partial(AutoTokenizer.from_pretrained, repository, revision=revision, trust_remote_code=False))
        except Exception:
            log.debug("The tokenizer may be incomplete:", exc_info=True)
            has_vocabulary = any(re.search(r"vocab|\.model$", path.name) for path in config.parent.iterdir())
            if not has_vocabulary and fetch(repository, "tokenizer.json", revision) is None:
                raise
    return config.parent


def bytes_to_download(repository: str, revision: str) -> int | None:
    """Of the weights that the cache lacks. None if the hub does not say."""
    if any(_is_cached(repository, name, revision) for name in _UNSHARDED_WEIGHTS):
        return 0
    for name in _UNSHARDED_WEIGHTS:
        with suppress(Exception):
            return get_hf_file_metadata(hf_hub_url(repository, name, revision=revision)).size
    return None
