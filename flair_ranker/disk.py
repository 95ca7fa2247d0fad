"""Safe writing, and short names for content."""

import errno
import io
import json
import os
import re
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xxhash

from flair_ranker.errors import RankerError, option


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Gives a draft beside the target, which replaces it once it is whole. A failure leaves the target as it was."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_whole(target: Path, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")


def save_whole(target: Path, save: Callable[[Path], None], *, sync: bool = True) -> None:
    """For a function that calls `torch.save`, which reports a full disk as a RuntimeError about positions."""
    with replacing(target) as draft:
        try:
            save(draft)
        except RuntimeError as error:
            if not re.search("PytorchStreamWriter|inline_container", str(error)):
                raise
            raise OSError(
                errno.ENOSPC, f"no room for {target.name}; the disk is full, or file sizes are limited"
            ) from error
        if sync:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())


def writable_folder(path: str | os.PathLike[str], name: str) -> Path:
    """Create a folder and try it out. `name` is the option that gave it."""
    folder = Path(path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        message = f"Cannot write to {option(name)} {str(folder)!r}: {error.strerror}. Choose another."
        raise RankerError(message) from error
    return folder


def digest(values: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values).encode())


def file_digest(*parts: Path | bytes) -> str:
    """Of files, and of any bytes between them."""
    total = xxhash.xxh3_128()
    for part in parts:
        with io.BytesIO(part) if isinstance(part, bytes) else part.open("rb") as file:
            while block := file.read(2**20):
                total.update(block)
    return total.hexdigest()
