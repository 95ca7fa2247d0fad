"""Scores every candidate on the whole sample."""

import logging
from collections.abc import Sequence
from contextlib import closing

import flair
import torch
import transformers

from flair_ranker.errors import ModelError, RankerError
from flair_ranker.estimators import LogME
from flair_ranker.extraction.checkpoints import Checkpoint, explain, look_up
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.ranking import Failure, Ranking
from flair_ranker.reporting.tables import printable
from flair_ranker.search.candidate import score_candidate
from flair_ranker.search.progress import Progress
from flair_ranker.search.scorers import new_scorer
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.problem import Problem
from flair_ranker.version import __version__


def rank_all(names: Sequence[str], problem: Problem, settings: Settings) -> Ranking:
    new_scorer(settings.estimator, problem)  # An estimator that cannot score this task says so now.
    log.info(
        f"Scoring with {settings.estimator_name} on {settings.aggregator}, in {settings.precision} on {settings.device}"
    )
    checkpoints, entries, reasons = [], [], {}
    with isolated(problem.seed, settings.device):
        for name in names:
            try:
                checkpoints.append(_within_limit(look_up(name), settings.max_parameters))
            except Exception as error:
                reasons[name] = explain(error)
                log.warning(printable(f"{name} failed: {reasons[name]}"))
    if isinstance(settings.estimator, LogME) and checkpoints:
        problem = _fair_for_logme(problem, max(checkpoint.width for checkpoint in checkpoints))

    with closing(Progress(checkpoints)) as progress:
        for index, checkpoint in enumerate(checkpoints):
            progress.start(index, checkpoint.name)
            try:
                entry = score_candidate(checkpoint, problem, settings, progress.advance)
            except Exception as error:  # Whatever went wrong, it must not cost the others their scores.
                log.debug("Traceback of the failure:", exc_info=True)
                reasons[checkpoint.name] = explain(error)
                progress.say(logging.WARNING, f"{checkpoint.name} failed: {reasons[checkpoint.name]}")
            else:
                entries.append(entry)
                progress.say(logging.INFO, f"{entry.model}: {entry.score:.4f} ({entry.seconds:.1f} s)")

    failures = tuple(Failure(model=name, reason=reasons[name]) for name in names if name in reasons)
    if not entries:
        causes = [printable(f"  {failure.model}: {failure.reason}") for failure in failures]
        raise RankerError("\n".join(["No model could be ranked.", *causes]))
    libraries = {library.__name__: str(library.__version__) for library in (flair, torch, transformers)}
    return Ranking(
        entries=tuple(sorted(entries, key=lambda entry: -entry.score)),
        failures=failures,
        estimator=settings.estimator_name,
        layer_aggregator=settings.aggregator.value,
        precision=settings.precision.value,
        device=str(settings.device),
        data=problem.report,
        versions={"flair_ranker": __version__, **libraries},
    )


def _within_limit(checkpoint: Checkpoint, max_parameters: int | None) -> Checkpoint:
    if max_parameters is not None and (parameters := checkpoint.count_parameters()) > max_parameters:
        raise ModelError(f"Left out: it has {parameters:,} parameters, and max_parameters is {max_parameters:,}.")
    return checkpoint


def _fair_for_logme(problem: Problem, widest: int) -> Problem:
    """Leave out repeated examples, for all models, if any model is wide enough to fit nearly every row.

    Such a model takes each copy as proof that the labels have no noise, and a few copies can reverse the ranking.
    """
    distinct = problem.without_repeats()
    repeats = len(problem.sample) - len(distinct.sample)
    if not repeats or len(distinct.targets) > 2 * widest:
        return problem
    log.info(f"Leaving out {repeats:,} repeated examples, which would distort LogME on so small a sample")
    return distinct
