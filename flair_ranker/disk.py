"""The one way to replace a file or a folder, and short names for content."""

import errno
import io
import json
import os
import re
import shutil
import signal
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import xxhash

from flair_ranker.errors import RankerError, Terminated, option

_DRAFT = re.compile(r"\.[0-9a-f]{32}\.tmp")


@contextmanager
def replacing(target: Path, *, is_folder: bool = False) -> Iterator[Path]:
    """Give the path of a draft, which replaces the target when the block ends.

    After an error, Ctrl-C or SIGTERM, the target is as it was and the draft is gone. A link stays a link, and what it
    points to is replaced. The target keeps its permissions.

    Args:
        target: It need not exist, and nor need its parents.
        is_folder: Whether the draft is a folder, whose entries replace all those of the target.
    """
    target = Path(os.path.realpath(target))
    if target.exists() and not target.is_file() and not target.is_dir():
        yield target  # A device or a pipe has no content to protect, and must stay what it is.
        return
    draft_of = _folder_draft if is_folder else _file_draft
    with ending_on_sigterm(), draft_of(target) as draft:
        yield draft


def move(source: Path, target: Path) -> Path:
    """Replace the target by a finished file. On one file system, nothing is copied."""
    real_target = Path(os.path.realpath(target))
    if source.resolve() == real_target:
        return target
    if source.stat().st_dev == real_target.parent.stat().st_dev:
        _rename(source, real_target)
        return target
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
    source.unlink()
    return target


def is_draft(path: Path) -> bool:
    """Whether `replacing` made it. Only a process that is killed outright leaves one behind."""
    return bool(_DRAFT.fullmatch(path.name))


def _new_draft(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.tmp"


def _rename(source: Path, target: Path) -> None:
    if target.is_file():
        shutil.copymode(target, source)
    source.replace(target)


@contextmanager
def _file_draft(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = _new_draft(target.parent)
    try:
        if target.is_file():  # What is private stays so while it is written.
            draft.touch(target.stat().st_mode & 0o777 | 0o600)
        yield draft
        _rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _folder_draft(target: Path) -> Iterator[Path]:
    """The draft lies inside the target. The target may be a mount point, to which nothing outside can be renamed."""
    is_new = not target.exists()
    draft = _new_draft(target)
    try:
        draft.mkdir(parents=True)
        yield draft
        _swap_entries(draft, target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        if is_new:
            with suppress(OSError):  # It is empty only after a failure.
                target.rmdir()


def _swap_entries(draft: Path, target: Path) -> None:
    earlier = _new_draft(target)
    moves = [(entry, earlier / entry.name) for entry in target.iterdir() if entry != draft]
    moves += [(entry, target / entry.name) for entry in draft.iterdir()]
    with ExitStack() as undo:
        earlier.mkdir()
        undo.callback(earlier.rmdir)
        for source, destination in moves:
            source.replace(destination)
            undo.callback(destination.replace, source)
        undo.pop_all()
    shutil.rmtree(earlier)


@contextmanager
def ending_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` on SIGTERM, so that temporary files are removed. A handler of the program's own is kept."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return

    def end(number: int, frame: Any) -> None:
        raise Terminated(128 + number)

    signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def naming_write_errors(target: str | os.PathLike[str]) -> Iterator[None]:
    """Turn the system's error, such as that of a full disk, into a `RankerError` that names the target."""
    try:
        yield
    except Exception as error:
        cause = write_error(error)
        if cause is None:
            raise
        raise RankerError(f"Cannot write {os.fspath(target)!r}: {cause}. Make room, or choose another.") from error


def write_error(error: Exception) -> str | None:
    """The system's reason, if that is what the error is about. Libraries in Rust and C give it only in their text."""
    if isinstance(error, RankerError | BrokenPipeError):
        return None
    if isinstance(error, OSError):
        return error.strerror
    match = re.search(r"\(os error (\d+)\)|\bIO_(E[A-Z]+)\b", str(error))
    if match:
        return os.strerror(int(match[1] or getattr(errno, match[2], errno.EIO)))
    return None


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
