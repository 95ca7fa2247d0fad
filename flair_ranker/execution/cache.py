"""One small JSON file for each score. Nothing here imports torch, and no fault here stops a ranking."""

import json
import os
import re
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from flair_ranker.disk import write_whole
from flair_ranker.errors import RankerError, RankerValueError, option
from flair_ranker.log import log

FORMAT = "flair-ranker/score"
VERSION = 1
FOLDER_VARIABLE = "FLAIR_RANKER_CACHE"
CAP_VARIABLE = "FLAIR_RANKER_CACHE_MB"
_DEFAULT_MEGABYTES = 200
_OURS = re.compile(r"[0-9a-f]{32}\.json|\.[0-9a-f]{32}\.tmp")  # The folder may hold the user's files too.
_ABANDONED_AFTER = 3600


def open_cache(cache: bool | str | os.PathLike[str]) -> "Cache | None":
    if cache is False:
        return None
    if cache is True:
        cache = os.environ.get(FOLDER_VARIABLE) or platformdirs.user_cache_dir("flair-ranker", appauthor=False)
    if not isinstance(cache, str | os.PathLike) or not os.fspath(cache):
        raise RankerValueError(
            f"{option('cache')} must be a folder, True for the default one, or False; got {cache!r}."
        )
    megabytes = os.environ.get(CAP_VARIABLE) or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"\d+(\.\d+)?", megabytes):
        raise RankerValueError(f"{CAP_VARIABLE} must be a number of megabytes; got {megabytes!r}.")
    return Cache(Path(cache).expanduser(), int(float(megabytes) * 1e6))


class Cache:
    def __init__(self, folder: Path, cap: int) -> None:
        """`cap` is in bytes."""
        self.folder = folder
        self.cap = cap
        self._entries = folder / f"scores-v{VERSION}"
        self._has_warned = False

    def get(self, key: str) -> dict[str, Any] | None:
        path = self._entries / f"{key}.json"
        document = _read(path)
        if document is None:
            return None
        with suppress(OSError):
            os.utime(path)  # The entries that were used longest ago go first.
        return document["scored"]

    def put(self, key: str, fields: Mapping[str, Any], about: Mapping[str, Any]) -> None:
        document = {"format": FORMAT, "version": VERSION, "key": key, "about": about, "scored": fields}
        try:
            write_whole(self._entries / f"{key}.json", json.dumps(document | {"checksum": _checksum(document)}))
        except OSError as error:
            if not self._has_warned:
                message = f"Scores cannot be kept in the cache {str(self.folder)!r}: {error.strerror}."
                warnings.warn(f"{message} The ranking goes on without. Choose another cache, or none.", stacklevel=1)
            self._has_warned = True

    def entries(self) -> list[dict[str, Any]]:
        """What each intact entry is about, the most recently used first."""
        documents = ((_read(path), status) for path, status in self._files())
        return [
            document["about"] | {"used": time.strftime("%Y-%m-%d %H:%M", time.localtime(status.st_mtime))}
            for document, status in documents
            if document is not None
        ]

    def size(self) -> int:
        return sum(status.st_size for _, status in self._files())

    def check_readable(self) -> None:
        """A ranking treats a folder that it cannot read as empty. Listing or clearing it must not."""
        try:
            with suppress(FileNotFoundError):
                os.scandir(self._entries).close()
        except OSError as error:
            raise RankerError(f"Cannot read the cache {str(self.folder)!r}: {error.strerror}. Check it.") from error

    def prune(self) -> None:
        total = 0
        for path, status in self._files():
            total += status.st_size
            is_draft = path.suffix == ".tmp"  # Another process may be about to rename it.
            if time.time() - status.st_mtime > _ABANDONED_AFTER if is_draft else total > self.cap:
                with suppress(OSError):
                    path.unlink()

    def clear(self) -> int:
        files = self._files()
        try:
            for path, _ in files:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise RankerError(f"Cannot clear the cache {str(self.folder)!r}: {error.strerror}.") from error
        return len(files)

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        def found() -> Iterator[tuple[Path, os.stat_result]]:
            with suppress(OSError):
                for path in self._entries.iterdir():
                    with suppress(OSError):  # Another process may have just removed it.
                        if _OURS.fullmatch(path.name):
                            yield path, path.stat()

        return sorted(found(), key=lambda file: -file[1].st_mtime_ns)


def _checksum(document: Mapping[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(document).encode())


def _read(path: Path) -> dict[str, Any] | None:
    try:
        document = json.loads(path.read_bytes())
        if document.pop("checksum") == _checksum(document) and document["key"] == path.stem:
            return dict(document)
    except OSError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    log.info(f"The cache entry {path.name} is damaged, and is not used")
    return None
