"""The package's logger, and text that is safe to show."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

# A child of Flair's logger: it prints where Flair prints, reaches training.log, and goes quiet with Flair.
log = logging.getLogger("flair.ranker")


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal or break the table."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@contextmanager
def printable_log() -> Iterator[None]:
    """The same for all that Flair logs in this block, such as its table of classes."""

    def clean(record: logging.LogRecord) -> bool:
        lines = record.getMessage().split("\n")
        record.msg, record.args = "\n".join(printable(line.expandtabs()) for line in lines), ()
        return True

    logging.getLogger("flair").addFilter(clean)
    try:
        yield
    finally:
        logging.getLogger("flair").removeFilter(clean)
