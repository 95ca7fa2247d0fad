"""Scores one model on the sample, or on a first part of it."""

import time

from flair_ranker.isolation import isolated
from flair_ranker.search.embedding import Job, Sink, Tally, embed
from flair_ranker.search.mixing import NOT_LEARNED
from flair_ranker.search.robustness import RobustnessHead
from flair_ranker.search.scored import Scored


def score_candidate(job: Job, tally: Tally | None) -> tuple[Scored, Tally | None]:
    """Also gives the tally to go on from, unless the sample is used up."""
    start, settings = time.perf_counter(), job.settings

    def new_heads() -> list[Sink]:
        heads = map(settings.head, job.workload.problems)
        return [RobustnessHead(head.scoring) if settings.robustness else head for head in heads]

    tally = embed(job, settings.view, new_heads, tally)
    with isolated(job.workload.seed, settings.device):
        tasks = {head.problem.label_type: head.result() for head in tally.heads}
    tally.seconds += time.perf_counter() - start
    notes = tally.notes
    if any(task.layer_weights and task.uniform_score is None for task in tasks.values()):
        notes.append(NOT_LEARNED)
    if any(task.errors is None for task in tasks.values()):
        notes.append("There is no interval: the estimator fails on parts of the sample.")
    scored = Scored(
        tasks=tasks,
        parameters=tally.parameters,
        seconds=tally.seconds,
        precision=tally.precision,
        truncated=tally.truncated,
        notes=tuple(notes),
    )
    return scored, tally if job.fraction < 1 else None
