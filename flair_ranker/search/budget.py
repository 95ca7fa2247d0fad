"""A time budget: its clock, and how much training fits into it at a model's estimated costs."""

import gc
import math
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Any

from flair_ranker.errors import RankerValueError, option
from flair_ranker.results.plan import PlannedModel
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.head_start import PROBED_EXAMPLES
from flair_ranker.training.trial import HELD_OUT, STEPS

PLANNING, RANKING, EVALUATION = 0.1, 0.25, 0.15  # The share of the budget that each may take.
FEWEST_STEPS, FEWEST_EXAMPLES = 40, 50
_PROPERLY = 0.6  # Of the recipe's steps. A smaller model that gets them beats a larger one that is cut short.
_AMPLE_STEPS = 2000  # On a large corpus, one pass over a part of it will do.
_SETUP_SECONDS = 1.5  # To load and to save, beside the time that follows the size.


class Budget:
    """A clock that runs from the start of the call, and stands still for downloads."""

    def __init__(self, seconds: Any, spent: float = 0.0, ending: float = 0.0) -> None:
        """`spent` went on reading the corpus. The caller needs the last `ending` seconds for itself."""
        if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < float(seconds) < math.inf:
            raise RankerValueError(f"{option('time_budget')} must be a number of seconds above 0; got {seconds!r}.")
        self.total, self.deadline = float(seconds), time.time() + float(seconds) - spent - ending
        self.seconds = {"reading": spent} if spent else {}

    @property
    def left(self) -> float:
        return self.deadline - time.time()

    def after(self, seconds: float) -> float:
        return time.time() + seconds

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """A phase within it is not counted twice."""
        self.seconds.setdefault(name, 0.0)
        start, counted = time.time(), sum(self.seconds.values())
        try:
            yield
        finally:
            self.seconds[name] += time.time() - start - (sum(self.seconds.values()) - counted)

    @contextmanager
    def fetching(self) -> Iterator[None]:
        """Only the wait counts as a download. Reading what was fetched, or was there already, is part of planning."""
        start, working = time.time(), time.thread_time()
        try:
            yield
        finally:
            worked = min(time.thread_time() - working, seconds := time.time() - start)
            self.deadline += seconds - worked
            self.seconds["downloads"] = self.seconds.get("downloads", 0.0) + seconds - worked
            self.seconds["planning"] = self.seconds.get("planning", 0.0) + worked


@contextmanager
def short_pauses() -> Iterator[None]:
    """Hides the objects of torch and Flair from the garbage collector, whose passes would each take half a second."""
    if gc.get_freeze_count():  # The caller's own.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _probed_text(plan: PlannedModel) -> float:
    """In the ranking's precision, but through Flair."""
    return ((plan.text_seconds or 1e-9) + (plan.evaluation_seconds or 0.0)) / 2


class Price:
    """The seconds that one model needs. Those of an embeddings object are unknown: it is never too costly."""

    def __init__(
        self, plan: PlannedModel, default: PlannedModel, tasks: TaskSet, total: float, trained_on: Collection[str]
    ) -> None:
        """A trial follows the `default` recipe. `total` is the budget, of which the evaluation is sure of a share."""
        self.step, self.steps = plan.step_seconds or 1e-9, plan.steps or 0
        self.ranking = default.rank_seconds or 0.0
        self.setup = _SETUP_SECONDS + plan.parameters / 1e8
        self._held_out = sorted(size for data in tasks for name, size in data.sizes.items() if name not in trained_on)
        self._evaluated_text, self._share = plan.evaluation_seconds or 0.0, EVALUATION * total
        self.evaluation = self._evaluated_text * sum(min(size, self.most_held_out()) for size in self._held_out)
        probed, judged = (sum(min(data.sizes["train"], most) for data in tasks) for most in (PROBED_EXAMPLES, HELD_OUT))
        self.probed_text = _probed_text(plan)
        self._probe = self.probed_text * probed
        self._tried = _probed_text(default) * probed + min(STEPS, default.steps or 0) * (default.step_seconds or 0.0)
        self.trial = self.setup + self._tried + _probed_text(default) * judged

    def most_held_out(self, spare: float = 0.0) -> int:
        """For each split, from the evaluation's share and `spare` seconds. A small split leaves the others more."""
        texts = (self._share + spare) / self._evaluated_text if self._evaluated_text else math.inf
        for place, size in enumerate(self._held_out):
            if size > (each := texts / (len(self._held_out) - place)):
                return max(int(each), FEWEST_EXAMPLES)
            texts -= size
        return max([FEWEST_EXAMPLES, *self._held_out])

    def training(self, *, from_trial: bool = False) -> float:
        """For the whole recipe, of which a trial that it goes on from is a part."""
        if not self.steps:
            return math.inf
        return self.setup + self._probe + self.steps * self.step + self.evaluation - from_trial * self._tried

    def steps_in(self, seconds: float, *, from_trial: bool = False) -> float:
        """That a run has had after this time, beside all that it does once."""
        if not self.steps:
            return math.inf
        return self.steps + (seconds - self.training(from_trial=from_trial)) / self.step

    def trains_properly(self, seconds: float, *, from_trial: bool = False) -> bool:
        return self.steps_in(seconds, from_trial=from_trial) >= _PROPERLY * min(self.steps, _AMPLE_STEPS)
