"""Scores every candidate on the whole sample."""

import logging
from collections.abc import Mapping
from contextlib import closing

import flair
import torch
import transformers

from flair_ranker.errors import ModelError, RankerError
from flair_ranker.estimators import LogME
from flair_ranker.extraction.candidates import Candidate, resolve
from flair_ranker.extraction.checkpoints import LoadOptions, explain
from flair_ranker.extraction.frozen import Frozen
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.ranking import Failure, Ranking
from flair_ranker.reporting.tables import printable
from flair_ranker.search.candidate import score_candidate
from flair_ranker.search.heads import combine
from flair_ranker.search.progress import Progress
from flair_ranker.search.scorers import new_scorer
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload
from flair_ranker.version import __version__


def rank_all(
    models: Mapping[str, str | Frozen], workload: Workload, settings: Settings, options: LoadOptions
) -> Ranking:
    for problem in workload.problems:
        new_scorer(settings.estimator, problem)  # An estimator that cannot score a task says so now.
    log.info(
        f"Scoring with {settings.estimator_name} on {settings.aggregator}, in {settings.precision} on {settings.device}"
    )
    candidates, entries, reasons = [], [], {}
    with isolated(workload.seed, settings.device):
        for name, model in models.items():
            try:
                candidates.append(_within_limit(resolve(model, workload, options), settings.max_parameters))
            except Exception as error:
                reasons[name] = explain(error)
                log.warning(printable(f"{name} failed: {reasons[name]}"))
    if isinstance(settings.estimator, LogME) and candidates:
        widest = max(candidate.width for candidate in candidates)
        workload = Workload([_fair_for_logme(problem, widest) for problem in workload.problems])

    with closing(Progress(candidates)) as progress:
        for index, candidate in enumerate(candidates):
            progress.start(index, candidate.name)
            try:
                entry = score_candidate(candidate, workload, settings, progress.advance)
            except Exception as error:  # Whatever went wrong, it must not cost the others their scores.
                log.debug("Traceback of the failure:", exc_info=True)
                reasons[candidate.name] = explain(error)
                progress.say(logging.WARNING, f"{candidate.name} failed: {reasons[candidate.name]}")
            else:
                entries.append(entry)
                scores = ", ".join(f"{score:.4f}" for score in entry.task_scores.values() or [entry.score])
                progress.say(logging.INFO, f"{entry.model}: {scores} ({entry.seconds:.1f} s)")

    failures = tuple(Failure(model=name, reason=reasons[name]) for name in models if name in reasons)
    if not entries:
        causes = [printable(f"  {failure.model}: {failure.reason}") for failure in failures]
        raise RankerError("\n".join(["No model could be ranked.", *causes]))
    libraries = {library.__name__: str(library.__version__) for library in (flair, torch, transformers)}
    return Ranking(
        entries=tuple(sorted(combine(entries), key=lambda entry: -entry.score)),
        failures=failures,
        estimator=settings.estimator_name,
        layer_aggregator=settings.aggregator.value,
        precision=settings.precision.value,
        device=str(settings.device),
        data=workload.report,
        versions={"flair_ranker": __version__, **libraries},
    )


def _within_limit(candidate: Candidate, max_parameters: int | None) -> Candidate:
    if max_parameters is not None and (parameters := candidate.count_parameters()) > max_parameters:
        raise ModelError(f"Left out: it has {parameters:,} parameters, and max_parameters is {max_parameters:,}.")
    return candidate


def _fair_for_logme(problem: Problem, widest: int) -> Problem:
    """Leave out repeated examples, for all models, if any model is wide enough to fit nearly every row.

    Such a model takes each copy as proof that the labels have no noise, and a few copies can reverse the ranking.
    """
    distinct = problem.without_repeats()
    repeats = len(problem.sample) - len(distinct.sample)
    if not repeats or len(distinct.targets) > 2 * widest * problem.task.ranges_in_a_row:
        return problem
    log.info(f"Leaving out {repeats:,} repeated examples, which would distort LogME on so small a sample")
    return distinct
