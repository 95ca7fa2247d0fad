"""Scores one model on the sample, or on a first part of it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from flair_ranker.data.source import Query
from flair_ranker.extraction.candidates import Candidate, extractor_for
from flair_ranker.extraction.checkpoints import Checkpoint, explain, is_out_of_memory
from flair_ranker.isolation import isolated
from flair_ranker.search.heads import Head
from flair_ranker.search.mixing import NOT_LEARNED
from flair_ranker.search.robustness import RobustnessHead
from flair_ranker.search.scored import Scored
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.workload import Workload

OnProgress = Callable[[float], None]  # Takes the share of this model's work that is done.


class OutOfTimeError(Exception):
    """The time limit came before this model's score."""


class _TunedPathError(Exception):
    """The model failed on the fast kernels or in half precision, and may still run without them."""


@dataclass
class Tally:
    """What a model has embedded so far, so that a larger sample costs only the new texts."""

    heads: list[Head | RobustnessHead]
    fallback: str | None = None  # Why the tuned path was given up.
    fraction: float = 0.0
    seconds: float = 0.0
    texts: int = 0
    texts_cut: int = 0
    ran_out_of_memory: bool = False


@dataclass(frozen=True)
class Job:
    candidate: Candidate
    workload: Workload
    settings: Settings
    fraction: float = 1.0
    deadline: float = math.inf  # On the wall clock, which other machines share.
    on_progress: OnProgress = field(default=lambda share: None)

    def new_tally(self, fallback: str | None = None) -> Tally:
        heads = map(self.settings.head, self.workload.problems)
        return Tally([RobustnessHead(head.scoring) if self.settings.robustness else head for head in heads], fallback)


def score_candidate(job: Job, tally: Tally | None) -> tuple[Scored, Tally | None]:
    """Load, embed, score and free the model. If the tuned path fails, start again in plain float32."""
    start, tally, fallback = time.perf_counter(), tally or job.new_tally(), None
    try:
        scored = _attempt(job, tally, start)
    except _TunedPathError as error:
        fallback = str(error)
    if fallback is not None:  # Outside the handler, whose traceback keeps the first copy of the model alive.
        tally = job.new_tally(fallback)
        scored = _attempt(job, tally, start)
    if job.settings.device.type == "cuda":
        torch.cuda.empty_cache()
    return scored, tally if job.fraction < 1 else None


def _attempt(job: Job, tally: Tally, start: float) -> Scored:
    settings, done = job.settings, 0.0
    queries: list[Query] = []
    for head in tally.heads:
        examples = head.problem.units.examples(tally.fraction, job.fraction)
        queries += head.expect(examples, sum(query.rows for query in queries))

    _check_time(job.deadline)
    # Seeded for each model, so that its score does not depend on the others in the list.
    with isolated(job.workload.seed, settings.device):
        with extractor_for(job.candidate, job.workload, queries) as extractor:
            try:
                if tally.fallback is None:
                    extractor.tune(settings.precision)
                for batch in extractor.batches(settings.view, settings.mini_batch_size):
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
        tasks = {head.problem.label_type: head.result() for head in tally.heads}

    tally.fraction = job.fraction
    tally.seconds += time.perf_counter() - start
    tally.texts += len(queries)
    tally.texts_cut += extractor.texts_cut
    tally.ran_out_of_memory |= extractor.ran_out_of_memory
    truncated = tally.texts_cut / tally.texts
    notes = {
        f"Scored again in plain float32, after this error: {tally.fallback}": tally.fallback,
        f"{truncated:.1%} of the texts ({tally.texts_cut:,}) were cut at {extractor.max_length:,} subwords.": truncated,
        "Some batches ran out of memory and were halved.": tally.ran_out_of_memory,
        NOT_LEARNED: any(task.layer_weights and task.uniform_score is None for task in tasks.values()),
        "There is no interval: the estimator fails on parts of the sample.": any(
            task.errors is None for task in tasks.values()
        ),
    }
    return Scored(
        tasks=tasks,
        parameters=extractor.parameters,
        seconds=tally.seconds,
        precision=extractor.precision.value,
        truncated=truncated,
        notes=tuple(note for note, applies in notes.items() if applies),
    )


def _check_time(deadline: float) -> None:
    if time.time() > deadline:
        raise OutOfTimeError
