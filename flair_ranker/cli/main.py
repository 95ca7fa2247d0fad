"""Runs a command: the result goes to standard output, and everything else to standard error."""

import json
import logging
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from contextvars import copy_context

from flair_ranker.cli import arguments
from flair_ranker.cli.outcome import Outcome
from flair_ranker.errors import SPELLING, RankerError
from flair_ranker.log import printable

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


def main(argv: list[str] | None = None) -> int:
    args = arguments.parse(argv)
    context = copy_context()
    context.run(SPELLING.set, arguments.as_flag)
    try:
        outcome = context.run(_run, args)
    except RankerError as error:
        print("flair-ranker:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return BAD_INPUT if isinstance(error, ValueError) else FAILED
    except KeyboardInterrupt:
        print("flair-ranker: interrupted", file=sys.stderr)
        return INTERRUPTED
    text = json.dumps(outcome.document, indent=2) if args.json else outcome.text
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return INTERRUPTED if outcome.interrupted else 0


def _run(args: Namespace) -> Outcome:
    if args.command == "cache":
        from flair_ranker.cli.caching import cache

        return cache(args)
    with redirect_stdout(sys.stderr), warnings.catch_warnings():
        from flair_ranker.cli import commands

        with _log_to_stderr(quiet=args.quiet or args.command == "inspect"):
            # The data's warnings are part of each result. Flair's deprecations are nothing that a user can fix.
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", module=r"flair_ranker\.cli")
            warnings.showwarning = lambda message, *_: logging.getLogger("flair").warning(f"Warning: {message}")
            return getattr(commands, args.command)(args)


@contextmanager
def _log_to_stderr(*, quiet: bool) -> Iterator[None]:
    logger = logging.getLogger("flair")
    handler, before = logging.StreamHandler(sys.stderr), logger.handlers
    handler.setLevel(logging.WARNING if quiet else logging.INFO)
    # Flair's own level stays, because training.log is written through it.
    ours = logging.getLogger("flair.ranker")
    level = ours.level
    ours.setLevel(logging.WARNING if quiet else level)
    logger.handlers = [handler]
    try:
        # Flair's evaluation draws a progress bar whatever the log level. The handler keeps the real stream.
        with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere if quiet else sys.stderr):
            yield
    finally:
        logger.handlers = before
        ours.setLevel(level)
