"""The errors that are the user's to fix, and how a message names an option."""

import difflib
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from numbers import Integral


class RankerError(Exception):
    """Something that the caller can fix. The message names the cause and the fix."""


class RankerValueError(RankerError, ValueError):
    """An option or the data has a value that cannot be used."""


class ModelError(RankerError):
    """One model cannot be loaded or run."""


class LeftOutError(ModelError):
    """A model is outside the limits that the user set."""


class OutOfTimeError(Exception):
    """A `Budget` ran out before the work was done."""


class OutOfMemoryError(Exception):
    """Training ran out of memory, with up to `examples` in one forward pass."""

    def __init__(self, examples: int) -> None:
        super().__init__(examples)
        self.examples = examples


class Terminated(SystemExit):
    """SIGTERM arrived. Python exits once the blocks that are open have cleaned up."""


def as_keyword(name: str, *value: object) -> str:
    return f"{name}={value[0]!r}" if value else name


# How the caller writes options. The command sets it to a function that writes flags.
SPELLING: ContextVar[Callable[..., str]] = ContextVar("spelling", default=as_keyword)


def option(name: str, *value: object) -> str:
    """An option for a message, with a value or without: `task='regression'` in Python, `--task regression` in a shell.

    Messages name their options through this, so that no finished text, with the user's own words in it, is rewritten.
    """
    return SPELLING.get()(name, *value)


def not_one_of(parameter: str, received: object, allowed: Iterable[str]) -> RankerValueError:
    """The error for a value outside a fixed set, with a guess at what was meant."""
    allowed = list(allowed)
    message = f"{option(parameter)} must be one of {', '.join(map(repr, allowed))}; got {received!r}."
    return RankerValueError(message + did_you_mean(received, allowed))


def did_you_mean(received: object, allowed: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(received).lower(), list(allowed), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def whole_number(parameter: str, received: object, *, minimum: int) -> int:
    """Return `received` as an int, or refuse it."""
    if isinstance(received, bool) or not isinstance(received, Integral) or int(received) < minimum:
        raise RankerValueError(f"{option(parameter)} must be a whole number of at least {minimum}; got {received!r}.")
    return int(received)


def listing(items: Iterable[object], *, most: int = 10) -> str:
    """Quote the first few items, and count the rest."""
    items = list(items)
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
