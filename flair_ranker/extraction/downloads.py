"""Fetches the weights of the next models while the current one runs."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

from flair_ranker.extraction.candidates import Candidate
from flair_ranker.extraction.checkpoints import Checkpoint
from flair_ranker.log import log

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")


@contextmanager
def download_ahead(candidates: Sequence[Candidate]) -> Iterator[None]:
    """The hub's file locks make a model that is loaded meanwhile wait for its download. No file is begun afterwards."""
    wanted = [c for c in candidates if isinstance(c, Checkpoint) and c.revision is not None and not c.is_downloaded]
    stop = threading.Event()
    if wanted:
        threading.Thread(target=_download, args=(wanted, stop), name="flair-ranker downloads", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _download(checkpoints: Sequence[Checkpoint], stop: threading.Event) -> None:
    for checkpoint in checkpoints:
        try:
            for _ in _files(checkpoint):
                if stop.is_set():
                    return
        except Exception:  # Loading will meet the same error, and report it.
            log.debug(f"Could not download {checkpoint.name!r} ahead:", exc_info=True)


def _files(checkpoint: Checkpoint) -> Iterator[None]:
    """Download the first format that the model has, in transformers' order, pausing before each file."""
    for name in _WEIGHTS:
        yield
        try:
            path = Path(hf_hub_download(checkpoint.location, name, revision=checkpoint.revision))
        except EntryNotFoundError:
            continue
        for shard in sorted(set(json.loads(path.read_bytes())["weight_map"].values())) if name.endswith("json") else ():
            yield
            hf_hub_download(checkpoint.location, shard, revision=checkpoint.revision)
        return
