"""`Budget`: the time that a piece of work may take. Nothing else knows a deadline."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Real

from flair_ranker.errors import OutOfTimeError, RankerValueError, option

MARGIN = 1.2  # On an estimate of time that must not run short.


class _Clock:
    """The wall clock, which Ray's workers share, less the time in which it stood still."""

    def __init__(self) -> None:
        self.stood_still = 0.0

    def now(self) -> float:
        return time.time() - self.stood_still


class Budget:
    """Seconds that run from the moment at which it is made. By default they never run out.

    A budget and its parts share one clock and one account of phases.

    Attributes:
        total: The seconds that it had at its start.
        name: What a message calls it.
        phases: The seconds that each named phase has taken.
    """

    def __init__(self, seconds: float = math.inf, name: str = "budget") -> None:
        self.total = seconds
        self.name = name
        self.phases: dict[str, float] = {}
        self._clock = _Clock()
        self._start = self._clock.now()
        self._end = self._start + seconds

    @staticmethod
    def from_option(parameter: str, seconds: object) -> "Budget":
        """For the value of an option: a number, None for no limit, or a budget that runs already."""
        if isinstance(seconds, Budget):
            return seconds
        if seconds is None:
            return Budget(name=option(parameter))
        check_seconds(parameter, seconds)
        assert isinstance(seconds, Real)
        return Budget(float(seconds), option(parameter))

    @property
    def is_limited(self) -> bool:
        return self._end < math.inf

    @property
    def spent(self) -> float:
        return self._clock.now() - self._start

    @property
    def left(self) -> float:
        """Negative once it is overrun."""
        return self._end - self._clock.now()

    def check(self) -> None:
        """Raises OutOfTimeError if it is overrun."""
        if self.left < 0:
            raise OutOfTimeError

    def part(self, seconds: float = math.inf, name: str | None = None) -> "Budget":
        """A budget that starts now. It ends after `seconds`, or with this one if that is sooner."""
        part = copy.copy(self)
        part.name = name or self.name
        part.total = min(seconds, self.left)
        part._start = self._clock.now()
        part._end = part._start + part.total
        return part

    def keeping(self, seconds: float) -> "Budget":
        """The same budget, but it ends `seconds` sooner, to keep them for what follows."""
        shorter = copy.copy(self)
        shorter._end -= seconds
        return shorter

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Add the block's time to `phases`. That of a phase within it is not counted twice."""
        self.phases.setdefault(name, 0.0)
        start = time.time()
        counted_before = sum(self.phases.values())
        try:
            yield
        finally:
            inner = sum(self.phases.values()) - counted_before
            self.phases[name] += time.time() - start - inner

    @contextmanager
    def downloading(self) -> Iterator[None]:
        """The clock stands still while the block waits. Reading what was fetched counts as planning."""
        start = time.time()
        start_of_work = time.thread_time()
        try:
            yield
        finally:
            seconds = time.time() - start
            worked = min(time.thread_time() - start_of_work, seconds)
            waited = seconds - worked
            self._clock.stood_still += waited
            self.phases["downloads"] = self.phases.get("downloads", 0.0) + waited
            self.phases["planning"] = self.phases.get("planning", 0.0) + worked


def check_seconds(parameter: str, seconds: object) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
        raise RankerValueError(f"{option(parameter)} must be a number of seconds above 0; got {seconds!r}.")
