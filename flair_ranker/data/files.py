"""A file or a folder, on disk or in an archive, as bytes and as text."""

import codecs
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
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_BLOCK = 2**20
_DEEPEST = 3
_SAMPLED_CHARACTERS = 4_000_000  # A few of the longest cells that are read.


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
        self.path = path
        self.reading = reading
        self._parent = parent
        self._content = content
        self.name = path.name
        self.suffix = path.suffix.lower()
        self.suffixes = {suffix.lower() for suffix in path.suffixes}
        self.is_packed = content is not None
        self.was_listed = parent is not None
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

    def check_size(self) -> None:
        """For a file that is to be held whole. It is measured first, so that too large a one takes no memory."""
        with self.open() as stream:
            size = 0
            while self._is_compressed and (block := stream.read(_BLOCK)):
                size += len(block)
                self.reading.allow(self.path, size)

    def data(self) -> bytes:
        self.check_size()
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
        members = {}
        size = 0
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
    def encoding(self) -> str:
        encoding = self.reading.encoding or self._detected_encoding()
        try:
            codecs.getincrementaldecoder(encoding)
            start = self.start.decode(encoding, "ignore")
        except LookupError as error:
            raise RankerValueError(
                f"{option('encoding')} {encoding!r} is unknown. Try 'utf-8' or 'windows-1252'."
            ) from error
        if 50 * start.count("\0") > len(start):
            raise RankerValueError(
                f"This is not text in {encoding}. Save it as UTF-8 text, or pass its {option('encoding')}."
            )
        return encoding

    def _detected_encoding(self) -> str:
        """By the first block that is more than plain ASCII."""
        with self.open() as stream:
            while (block := stream.read(_BLOCK)).isascii() and block and b"\0" not in block:
                pass
            block += stream.readline(_BLOCK) if b"\0" not in block else b""  # To the end of a character.
        encoding = encoding_of(block) if block else "utf-8"
        if encoding == "windows-1252" and b"\0" not in self.start:
            with self.open() as stream:
                self.reading.warnings[self.path] = _doubt(stream)
        return encoding

    @cached_property
    def sample(self) -> str:
        """The start of the text, with composed accents and plain line feeds. Formats are told by it."""
        with self.open() as stream:
            start = io.TextIOWrapper(stream, self.encoding, "replace", newline="").read(_SAMPLED_CHARACTERS)
        self._has_line_feeds = start.count("\n") > 1  # Otherwise a carriage return alone ends a line.
        return self._normalised(start.removeprefix("\ufeff"))

    @cached_property
    def head(self) -> list[str]:
        """The first lines."""
        return self.sample[:1_000_000].split("\n")[:2000]

    def stored_lines(self) -> Iterator[str]:
        """Each line with its ending, as character offsets count it. U+2028 and form feeds end no line."""
        newline = "\n" if self.sample and self._has_line_feeds else ""
        number = 0
        try:
            with self.open() as stream:
                for number, line in enumerate(io.TextIOWrapper(stream, self.encoding, newline=newline), start=1):
                    yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeDecodeError as error:
            number += error.object.count(b"\n", 0, error.start) + 1
            raise RankerValueError(
                f"Line {number} is not valid {self.encoding}. Mend it, or pass the file's {option('encoding')}."
            ) from error

    def lines(self) -> Iterator[str]:
        """Each line of `text`, without its ending."""
        return (self._normalised(line.rstrip("\r\n")) for line in self.stored_lines())

    @cached_property
    def stored(self) -> str:
        """The whole text, as character offsets count it."""
        self.check_size()
        return "".join(self.stored_lines())

    @property
    def text(self) -> str:
        """The whole text with composed accents, at which Flair would split a word, and with plain line feeds."""
        return self._normalised(self.stored)

    def _normalised(self, text: str) -> str:
        text = unicodedata.normalize("NFC", text).replace("\r\r\n", "\n").replace("\r\n", "\n")
        return text.replace("\r", " " if self._has_line_feeds else "\n")


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    name = (found["encoding"] or "utf-8").lower()
    # chardet calls ASCII with a control character Windows-1252.
    return "utf-8" if name in ("ascii", "windows-1252") and data.isascii() else name


def _doubt(stream: Any) -> str:
    """The warning for a file that was taken for Windows-1252. Where that would garble its text, an error."""
    size = bad = beyond_ascii = 0
    line = 1  # Of the first byte that is not UTF-8.
    while block := stream.read(_BLOCK) + stream.readline(_BLOCK):
        as_utf8 = block.decode("utf-8", "surrogateescape")
        if not bad:
            line += _NOT_UTF8.split(as_utf8, maxsplit=1)[0].count("\n")
        size += len(block)
        bad += len(_NOT_UTF8.findall(as_utf8))
        beyond_ascii += len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if 2 * bad <= beyond_ascii:
        raise RankerValueError(f"Line {line} is not valid utf-8. Mend it, or pass the file's {option('encoding')}.")
    if 5 * bad > size:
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
            folder = folder.setdefault(part, {})
            if not isinstance(folder, dict):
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
