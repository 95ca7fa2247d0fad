"""training.log: Flair's own would start anew in a resumed run, and print a traceback for each line on a full disk."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import flair

from flair_ranker.disk import write_whole
from flair_ranker.results.run_files import LOG_MARK
from flair_ranker.version import __version__


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Saving the model will report a full disk."""


@contextmanager
def log_to(path: Path | None, *, append: bool) -> Iterator[None]:
    def is_true(record: logging.LogRecord) -> bool:
        return "Test data not provided" not in record.getMessage()  # Flair is not given it, because we evaluate.

    with ExitStack() as stack:
        flair.logger.addFilter(is_true)
        stack.callback(flair.logger.removeFilter, is_true)
        if path is not None:
            if not (append and path.exists()):
                write_whole(path, f"{LOG_MARK} with version {__version__}\n")  # Whatever the level of the logger.
            handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
            handler.setLevel(logging.INFO)
            handler.setFormatter(logging.Formatter("%(asctime)-15s %(message)s"))
            flair.logger.addHandler(handler)
            stack.callback(_close, handler)
        yield


def _close(handler: logging.Handler) -> None:
    flair.logger.removeHandler(handler)
    with suppress(OSError):
        handler.close()
