"""Safe writing, and short names for content."""

import io
import json
import os
import tempfile
import uuid
from pathlib import Path
from typing import Any

import xxhash

from flair_ranker.errors import RankerError, option


def write_whole(target: Path, text: str) -> None:
    """Written beside the target and then moved, so that a failed write leaves the earlier file as it was."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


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
