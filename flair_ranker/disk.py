"""Writes that a reader never sees half done."""

import uuid
from pathlib import Path


def write_whole(target: Path, text: str) -> None:
    """Written beside the target and then moved, so that a failed write leaves the earlier file as it was."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.parent / f".{uuid.uuid4().hex}.tmp"
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
