"""Runs one model over the sample, or over a further part of it, and feeds the heads."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from flair_ranker.data.source import Query
from flair_ranker.extraction.candidates import Candidate, extractor_for
from flair_ranker.extraction.checkpoints import Checkpoint, explain, is_out_of_memory
from flair_ranker.extraction.extractor import Batch
from flair_ranker.extraction.layers import EveryLayer, View
from flair_ranker.isolation import isolated
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload


class OutOfTimeError(Exception):
    """The time limit came before this model's score."""


class _TunedPathError(Exception):
    """The model failed on the fast kernels or in half precision, and may still run without them."""


class Sink(Protocol):
    """Takes one task's rows, as a `Head` does."""

    problem: Problem

    def expect(self, examples: np.ndarray, start: int) -> list[Query]: ...

    def add(self, batch: Batch) -> None: ...


@dataclass
class Tally:
    """What a model has embedded so far, so that a larger sample costs only the new texts."""

    heads: Sequence[Any]
    fallback: str | None = None  # Why the tuned path was given up.
    fraction: float = 0.0
    seconds: float = 0.0
    texts: int = 0
    texts_cut: int = 0
    max_length: int = 0
    parameters: int = 0
    precision: str = ""
    ran_out_of_memory: bool = False

    @property
    def truncated(self) -> float:
        return self.texts_cut / self.texts

    @property
    def notes(self) -> list[str]:
        cut = f"{self.truncated:.1%} of the texts ({self.texts_cut:,}) were cut at {self.max_length:,} subwords."
        notes = {
            f"Scored again in plain float32, after this error: {self.fallback}": self.fallback,
            cut: self.texts_cut,
            "Some batches ran out of memory and were halved.": self.ran_out_of_memory,
        }
        return [note for note, applies in notes.items() if applies]


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    workload: Workload
    settings: Settings
    fraction: float = 1.0
    deadline: float = math.inf  # On the wall clock, which other machines share.
    on_progress: Callable[[float], None] = field(default=lambda share: None)  # Takes the share that is done.


def embed(job: Job, view: View | EveryLayer, new_heads: Callable[[], Sequence[Sink]], tally: Tally | None) -> Tally:
    """Load, run and free the model. If the tuned path fails, start again in plain float32."""
    try:
        return _attempt(job, view, tally or Tally(new_heads()))
    except _TunedPathError as error:
        fallback = str(error)
    finally:
        if job.settings.device.type == "cuda":
            torch.cuda.empty_cache()
    # Outside the handler, whose traceback keeps the first copy of the model alive.
    return _attempt(job, view, Tally(new_heads(), fallback))


def _attempt(job: Job, view: View | EveryLayer, tally: Tally) -> Tally:
    settings, done = job.settings, 0.0
    queries: list[Query] = []
    for head in tally.heads:
        examples = head.problem.units.examples(tally.fraction, job.fraction)
        queries += head.expect(examples, sum(query.rows for query in queries))

    _check_time(job.deadline)
    # Seeded for each model, so that its score does not depend on the others in the list.
    with isolated(job.workload.seed, settings.device), extractor_for(job.candidate, job.workload, queries) as extractor:
        try:
            if tally.fallback is None:
                extractor.tune(settings.precision)
            for batch in extractor.batches(view, settings.mini_batch_size):
                _check_time(job.deadline)
                for head in tally.heads:
                    head.add(batch)
                done += batch.share
                job.on_progress(done)
        except Exception as error:
            may_help = tally.fallback is None and isinstance(job.candidate, Checkpoint)
            if may_help and not is_out_of_memory(error) and not isinstance(error, OutOfTimeError):
                raise _TunedPathError(explain(error)) from error
            raise

    tally.fraction, tally.max_length = job.fraction, extractor.max_length
    tally.parameters, tally.precision = extractor.parameters, extractor.precision.value
    tally.texts += len(queries)
    tally.texts_cut += extractor.texts_cut
    tally.ran_out_of_memory |= extractor.ran_out_of_memory
    return tally


def _check_time(deadline: float) -> None:
    if time.time() > deadline:
        raise OutOfTimeError
