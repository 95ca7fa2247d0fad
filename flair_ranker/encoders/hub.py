"""Fetches a model's files from the hub. The model is then loaded from their folder, which needs no network."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from transformers import AutoTokenizer

from flair_ranker.encoders.failures import busy_response
from flair_ranker.log import log

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_PAUSES, _LONGEST_PAUSE = (1, 2, 4, 8), 60  # Seconds.
Result = TypeVar("Result")


def with_retries(request: Callable[[], Result]) -> Result:
    """Ask again, after the pause that it names, when the hub answers that it is busy."""
    for pause in _PAUSES:
        try:
            return request()
        except Exception as error:
            if (response := busy_response(error)) is None:
                raise
            asked = str(response.headers.get("Retry-After", ""))
            time.sleep(min(int(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
    return request()


def fetch(repository: str, name: str, revision: str) -> Path | None:
    """None if the model has no such file. For a commit, the cache answers without a request, for that too."""
    if (cached := try_to_load_from_cache(repository, name, revision=revision)) is not None:
        return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(with_retries(partial(hf_hub_download, repository, name, revision=revision)))
    except EntryNotFoundError as error:
        # A mirror may answer 404 without the hub's error code. With any other cause, the file may well exist.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if isinstance(error, LocalEntryNotFoundError) and status != 404:
            raise
        return None


def fetch_weights(repository: str, revision: str) -> Iterator[None]:
    """One format: the one in the cache, or else the first in transformers' order. Pauses before each file."""
    cached = [name for name in _WEIGHTS if isinstance(try_to_load_from_cache(repository, name, revision=revision), str)]
    for name in cached or _WEIGHTS:
        yield
        if (path := fetch(repository, name, revision)) is not None:
            shards = json.loads(path.read_bytes())["weight_map"].values() if name.endswith("json") else ()
            for shard in sorted(set(shards)):
                yield
                fetch(repository, shard, revision)
            return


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
            with_retries(partial(AutoTokenizer.from_pretrained, repository, revision=revision, trust_remote_code=False))
        except Exception:
            log.debug("The tokenizer may be incomplete:", exc_info=True)
            has_vocabulary = any(re.search(r"vocab|\.model$", path.name) for path in config.parent.iterdir())
            if not has_vocabulary and fetch(repository, "tokenizer.json", revision) is None:
                raise
    return config.parent


def bytes_to_download(repository: str, revision: str) -> int | None:
    """Of the weights that the cache lacks. None if the hub does not say."""
    if any(isinstance(try_to_load_from_cache(repository, name, revision=revision), str) for name in _WEIGHTS[::2]):
        return 0
    for name in _WEIGHTS[::2]:
        with suppress(Exception):
            return get_hf_file_metadata(hf_hub_url(repository, name, revision=revision)).size
    return None
