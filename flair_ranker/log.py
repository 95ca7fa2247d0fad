"""The package's logger, and text that is safe to show."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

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


# Whether Flair's own lines are kept from the terminal, so that training has to show its progress itself.
CONCISE: ContextVar[bool] = ContextVar("concise", default=False)


@contextmanager
def log_to_stderr(*, quiet: bool = False, verbose: bool = False) -> Iterator[None]:
    """For the command and the demo: our lines and all warnings. training.log still gets everything."""
    logger = logging.getLogger("flair")
    handler, before, level = logging.StreamHandler(sys.stderr), logger.handlers, log.level
    handler.addFilter(lambda record: record.levelno >= logging.WARNING or verbose or record.name == log.name)
    log.setLevel(logging.WARNING if quiet else level)
    logger.handlers, token = [handler], CONCISE.set(not verbose)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # Flair's deprecations are nothing that a user can fix.
            warnings.showwarning = lambda message, *_: logger.warning(f"Warning: {message}")
            yield
    finally:
        logger.handlers = before
        log.setLevel(level)
        CONCISE.reset(token)


@contextmanager
def without_flairs_log() -> Iterator[None]:
    """Only warnings pass, ours too."""
    logger = logging.getLogger("flair")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
