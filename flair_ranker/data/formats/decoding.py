"""From bytes to text."""

import codecs
import gzip
import unicodedata
import zlib
from pathlib import Path

import charset_normalizer

from flair_ranker.errors import RankerValueError, option

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
GUESSED = "windows-1252"


def read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
        return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise RankerValueError(f"The file cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def decode(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, with every line ending in a line feed, and the encoding that it was in."""
    encoding = encoding or detect_encoding(data)
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise RankerValueError(
            f"{option('encoding')} {encoding!r} is unknown. Try 'utf-8' or 'windows-1252'."
        ) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise RankerValueError(
            f"Line {line} is not valid {encoding}. Mend it, or pass another {option('encoding')}."
        ) from error
    if 50 * text[:4096].count("\0") > len(text[:4096]):
        raise RankerValueError(
            f"This is not text in {encoding}. Save it as UTF-8 text, or pass its {option('encoding')}."
        )
    text = unicodedata.normalize("NFC", text)  # Flair's tokenizer splits words at combining accents.
    # Not splitlines: it also breaks at U+2028 and form feeds, which occur within texts.
    text = text.removeprefix("\ufeff").replace("\r\r\n", "\n").replace("\r\n", "\n")
    return text.replace("\r", " " if text.count("\n") > 1 else "\n"), encoding


def detect_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    if 10 * head.count(0) > len(head):
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    as_utf8 = data.decode("utf-8", "ignore")
    broken = len(data) - len(as_utf8.encode())
    if broken <= len(as_utf8) - len(as_utf8.encode("ascii", "ignore")):
        return "utf-8"  # Clean, or with a few bad bytes that `decode` will name.
    # In Western text, accented letters are a small minority. Detectors mistake it for its neighbours' encodings.
    if 5 * (len(data) - len(data.decode("ascii", "ignore"))) < len(data):
        return GUESSED
    guess = charset_normalizer.from_bytes(data[:200_000]).best()
    hint = (
        f"It looks like {guess.encoding!r}; if so, pass that as {option('encoding')}."
        if guess
        else f"Pass its {option('encoding')}."
    )
    raise RankerValueError(f"The file is not UTF-8. {hint}")
