"""A file or a folder, on disk or in an archive, as bytes and as text."""

import io
import os
import re
import tarfile
import unicodedata
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import chardet
from xopen import xopen

from flair_ranker.errors import RankerValueError, option
from flair_ranker.results.run_files import is_run_file

MAX_UNPACKED_BYTES = 2**31
# Other 8-bit encodings are too often mistaken for each other, so the user names them.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "windows-1252")
_NO_DATA = {".md", ".py", ".sh", ".log", ".pt", ".pdf", ".bak", ".ipynb"}
_HIDDEN = re.compile(r"\.|~\$|(?i:__macosx|__pycache__)|(README|LICEN[SC]ES?)(?![A-Za-z])")
_BLOCK, _DEEPEST = 2**20, 3


@dataclass
class Reading:
    """What the files of one corpus share."""

    encoding: str | None = None
    warnings: dict[Path, str] = field(default_factory=dict)
    unpacked: dict[Path, int] = field(default_factory=dict)  # Bytes.

    def allow(self, path: Path, size: int) -> None:
        self.unpacked[path] = size
        if sum(self.unpacked.values()) > MAX_UNPACKED_BYTES:
            raise RankerValueError(
                f"Unpacked, this is over {MAX_UNPACKED_BYTES:,} bytes, which is the limit. If it is meant to be that "
                "large, unpack it and give that path."
            )


class File:
    """An archive's members are held in memory, so nothing is ever written where their paths point."""

    def __init__(
        self, path: Path, reading: Reading, parent: "File | None" = None, content: bytes | dict[str, Any] | None = None
    ) -> None:
        """`content` is None on disk, and a dict of contents for a folder in an archive."""
        self.path, self.reading, self._parent, self._content = path, reading, parent, content
        self.name, self.suffix = path.name, path.suffix.lower()
        self.suffixes = {suffix.lower() for suffix in path.suffixes}
        self.is_packed, self.was_listed = content is not None, parent is not None
        self.is_folder = isinstance(content, dict) if self.is_packed else path.is_dir()

    @cached_property
    def _children(self) -> dict[str, "File"]:
        try:
            contents = self._content if isinstance(self._content, dict) else dict.fromkeys(os.listdir(self.path))
        except OSError as error:
            raise RankerValueError(f"{self.path} cannot be read: {error.strerror}.") from error
        return {
            name: File(self.path / name, self.reading, self, contents[name])
            for name in sorted(contents)
            if not _HIDDEN.match(name)
        }

    @cached_property
    def files(self) -> list["File"]:
        """Those in this folder that may hold data."""
        found = (file for file in self._children.values() if not file.is_folder and file.suffix not in _NO_DATA)
        return [file for file in found if file.is_packed or (file.path.is_file() and not is_run_file(file.path))]

    @property
    def may_be_notice(self) -> bool:
        """In lower case, such a name may also be that of a class or a document."""
        return self.name.lower().startswith(("readme", "license", "licence"))

    @property
    def folders(self) -> list["File"]:
        return [file for file in self._children.values() if file.is_folder]

    @cached_property
    def folder(self) -> "File":
        return self._parent or File(self.path.parent, self.reading, content={} if self.is_packed else None)

    def beside(self, name: str) -> "File | None":
        return self.folder._children.get(name)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """Decompressed. `xopen` goes by the content, since it is not told the name."""
        try:
            content = self._content
            with (
                io.BytesIO(content)
                if isinstance(content, bytes)
                else open(os.open(self.path, os.O_RDONLY), "rb") as raw,
                xopen(raw, "rb", threads=0) as stream,
            ):
                self._is_compressed = stream is not raw
                yield stream
        except (RankerValueError, UnicodeError):
            raise
        except Exception as error:  # Each decompressor has errors of its own.
            raise RankerValueError(f"The file cannot be read: {getattr(error, 'strerror', None) or error}.") from error

    @cached_property
    def start(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read(512))

    def data(self) -> bytes:
        with self.open() as stream:
            if not self._is_compressed:
                return bytes(stream.read())
            size = 0
            while block := stream.read(_BLOCK):  # Measured first, so that too large a file takes no memory.
                self.reading.allow(self.path, size := size + len(block))
        with self.open() as stream:
            return bytes(stream.read())

    def unpacked(self) -> "File":
        """What an archive holds: its only file, or else a folder. Anything else is itself."""
        file = self
        for _ in range(_DEEPEST):
            if file.is_folder or (members := file._members()) is None:
                break
            file = File(file.path, self.reading, content=_tree(members))
            while file.is_folder and len(only := [*file.files, *file.folders]) == 1:
                file = only[0]
        return file

    def _members(self) -> dict[str, bytes] | None:
        members, size = {}, 0
        if self.start[257:262] == b"ustar":
            with self.open() as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
                for member in tar:
                    self.reading.allow(self.path, size := size + member.size + tarfile.BLOCKSIZE)
                    if member.isfile() and (content := tar.extractfile(member)):
                        members[member.name] = content.read()
                    elif not member.isdir():
                        self.reading.warnings[self.path / member.name] = "It is a link, and is not followed."
            return members
        if not self.start.startswith(b"PK\x03\x04"):
            return None
        with self.open() as stream:
            if not zipfile.is_zipfile(stream) and self.suffix != ".zip":
                return None
            with zipfile.ZipFile(stream) as archive:
                self.reading.allow(self.path, sum(member.file_size for member in archive.infolist()))
                if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):  # A workbook.
                    return None
                return {
                    own.filename: archive.open(own).read(own.file_size)
                    for own in archive.infolist()
                    if not own.is_dir()
                }

    @cached_property
    def _decoded(self) -> tuple[str, str]:
        data = self.data()
        encoding = self.reading.encoding or encoding_of(data)
        try:
            start = data[:4096].decode(encoding, "ignore")
            if 50 * start.count("\0") > len(start):
                raise RankerValueError(
                    f"This is not text in {encoding}. Save it as UTF-8 text, or pass its {option('encoding')}."
                )
            text = data.decode(encoding)
        except LookupError as error:
            raise RankerValueError(
                f"{option('encoding')} {encoding!r} is unknown. Try 'utf-8' or 'windows-1252'."
            ) from error
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise RankerValueError(
                f"Line {line} is not valid {encoding}. Mend it, or pass the file's {option('encoding')}."
            ) from error
        if encoding == "windows-1252" and not self.reading.encoding:
            self.reading.warnings[self.path] = _doubt(data)
        return text.removeprefix("\ufeff"), encoding

    @property
    def stored(self) -> str:
        """The text that character offsets count in."""
        return self._decoded[0]

    @property
    def encoding(self) -> str:
        return self._decoded[1]

    @cached_property
    def text(self) -> str:
        """With composed accents, at which Flair would split a word, and with every line ending in a line feed."""
        # Not splitlines: it also breaks at U+2028 and form feeds, which occur within texts.
        text = unicodedata.normalize("NFC", self.stored).replace("\r\r\n", "\n").replace("\r\n", "\n")
        return text.replace("\r", " " if text.count("\n") > 1 else "\n")

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        return self.text[:1_000_000].split("\n")[:2000]

    def sample(self) -> "File":
        """The first lines as a file of their own, for what must not read a large file whole."""
        with self.open() as stream:
            start = stream.read(_BLOCK)
            blocks = iter(lambda: stream.read(_BLOCK) + stream.readline(), b"")
            if len(start) < _BLOCK:
                return File(self.path, self.reading, content=start)
            start += stream.readline() if b"\0" not in start else b""
            telling = start if not start.isascii() else next((own for own in blocks if not own.isascii()), start)
        encoding = self.reading.encoding or encoding_of(telling)
        lines = start.decode(encoding, "ignore").rpartition("\n")[0]
        return File(self.path, Reading(encoding), content=lines.encode(encoding))


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    name = (found["encoding"] or "utf-8").lower()
    # chardet calls ASCII with a control character Windows-1252.
    return "utf-8" if name in ("ascii", "windows-1252") and data.isascii() else name


def _doubt(data: bytes) -> str:
    """The warning for a file that was taken for Windows-1252. Where that would garble its text, an error."""
    as_utf8 = data.decode("utf-8", "surrogateescape")
    bad = [place for place, character in enumerate(as_utf8) if "\udc80" <= character <= "\udcff"]
    line = as_utf8.count("\n", 0, bad[0] if bad else 0) + 1
    if 2 * len(bad) <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        raise RankerValueError(f"Line {line} is not valid utf-8. Mend it, or pass the file's {option('encoding')}.")
    if 5 * len(bad) > len(data):
        raise RankerValueError(f"The file is not UTF-8. Pass its encoding, such as {option('encoding', 'cp1251')}.")
    return (
        f"Line {line} is not UTF-8, so the file is read as windows-1252. If its letters come out wrong, pass its "
        f"{option('encoding')}."
    )


def _tree(members: dict[str, bytes]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for name, content in members.items():
        path = PurePosixPath(name.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts:
            raise RankerValueError(f"The archive holds {name!r}, a path that leads out of it. Pack the files again.")
        folder = tree
        for part in path.parts[:-1]:
            if not isinstance(folder := folder.setdefault(part, {}), dict):
                raise RankerValueError(f"In the archive, {part!r} is both a file and a folder. Pack the files again.")
        folder[path.name] = content
    return tree


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """An error names the innermost file that it is about."""
    try:
        yield
    except RankerValueError as error:
        if hasattr(error, "path"):
            raise
        named = type(error)(f"{path}: {error}")
        vars(named)["path"] = path
        raise named from error
