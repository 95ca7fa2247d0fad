"""The whole search, from candidates to a trained model: a ranking if there is none yet, and then fine-tuning."""

import gc
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import flair

from flair_ranker.budget import Budget
from flair_ranker.errors import option
from flair_ranker.execution.backends import open_backend
from flair_ranker.inference.predictor import Predictor
from flair_ranker.log import log, printable
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.scoring.options import RankOptions, Strategy, read_rank_options
from flair_ranker.search import reasons
from flair_ranker.search.costs import Costs
from flair_ranker.search.fine_tuning import FineTuningStage
from flair_ranker.search.halving import Search
from flair_ranker.search.pool import NoModelError, language_mismatch, look_up
from flair_ranker.search.ranking import check_scorable, rank_all, rank_pool
from flair_ranker.search.shortlist import ShortlistStage
from flair_ranker.search.trials import TrialStage
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Candidate
from flair_ranker.training.options import TrainOptions

_FEWEST_FOR_TRIALS = 200  # Examples. With fewer, a trial's score is mostly noise.
_AMPLE = 1.5  # Times the estimate for a full ranking. With less time, the models race.


@dataclass(frozen=True, kw_only=True)
class RankRequest:
    """How to rank candidates that have no order yet.

    Attributes:
        options: Those of a ranking.
        language: Gives the corpus's language.
        save_as: A file for the ranking, which is written before training starts.
        scoring: The names of the given options that act only where models are scored.
    """

    options: RankOptions
    language: Callable[[], str | None]
    save_as: Path | None
    scoring: Sequence[str]

    @property
    def needs_scores(self) -> bool:
        """Whether even a single model must be ranked."""
        return self.save_as is not None or self.options.max_latency_ms is not None or self.options.robustness


def choose_and_fine_tune(
    base: BasePath,
    candidates: Mapping[str, Candidate],
    tasks: TaskSet,
    options: TrainOptions,
    budget: Budget,
    request: RankRequest | None,
) -> FineTuneResult:
    """Train the best of the candidates, and publish it in the base path.

    Args:
        base: Opened and locked.
        candidates: By name. Without a `request` they are best first already.
        tasks: The data.
        options: For training.
        budget: For all of it. A limited one leaves out the candidates that do not fit.
        request: How to rank them.
    """
    rank_options = read_rank_options() if request is None else request.options
    check_scorable(tasks, rank_options)
    with (
        open_backend(options.backend, options.device) as backend,
        tempfile.TemporaryDirectory() as folder,
        _short_pauses(budget),
    ):
        search = Search({name: candidate.encoder for name, candidate in candidates.items()}, backend)
        if request is not None or budget.is_limited:
            with budget.downloading():
                look_up(search, tasks, rank_options)
        costs = Costs(search, tasks, rank_options, options, budget) if budget.is_limited else None

        if request is not None:
            if costs is None:
                limit = Budget.from_option("time_limit", rank_options.time_limit)
                ranking: Ranking | None = rank_all(search, tasks, rank_options, request.language, limit)
            else:
                ranking = _rank_in_time(search, tasks, request, options, costs, Path(folder))
            _save(ranking, request, search)
            candidates = _as_ranked(candidates, search, ranking)

        is_single = backend.is_local and 1 in (options.top_k, len(candidates))
        kind = FineTuningStage if is_single else ShortlistStage
        stage = kind(search, base, candidates, tasks, options, costs)
        search.run([stage])
        result = stage.result()

    result.model.to(flair.device)
    result = replace(result, predictor=Predictor(result.model, result.path))
    if costs is None:
        return result
    return reasons.explained(result, stage, search, costs)


def _rank_in_time(
    search: Search, tasks: TaskSet, request: RankRequest, training: TrainOptions, costs: Costs, folder: Path
) -> Ranking | None:
    """Rank the models that fit, in the ranking's share of the budget. `folder` is for the weights of trials."""
    names = costs.pool()
    mismatch = language_mismatch(names, request.language)
    ranking = None
    if len(names) > 1 or (names and request.needs_scores):
        options = request.options
        seconds = costs.for_choosing(names)
        if seconds < (options.time_limit or math.inf):
            share = costs.budget.part(seconds, "budget's ranking limit")
            more_time = f"Raise {option('time_budget')}."
        else:
            share = costs.budget.part(options.time_limit or math.inf, option("time_limit"))
            more_time = f"Raise {option('time_limit')}."

        options = options.for_backend(search.backend, share)
        has_trials = options.strategy.has_trials
        if options.strategy == Strategy() and seconds > _AMPLE * sum(costs[name].ranking for name in names):
            options = replace(options, strategy=Strategy(races=False))
            has_trials = training.layers.frozen is None and tasks.report.used >= _FEWEST_FOR_TRIALS
        kept_in = folder if training.can_go_on_from_a_trial else None
        trials = TrialStage(search, tasks, options, share, costs, kept_in) if has_trials else None
        try:
            with share.phase("ranking"):
                ranking = rank_pool(search, names, tasks, options, share, trials, mismatch, costs.left_out)
        except NoModelError as error:
            if options.max_latency_ms is not None:
                unmeasured = f"Left out: there was no time to measure its latency. {more_time}"
                search.failures |= dict.fromkeys(search.standings(), unmeasured)
            elif error.late:
                search.warnings.append(f"There was no time to rank the models. {more_time}")
    if ranking is None and mismatch:
        log.warning(mismatch)
        search.warnings.append(mismatch)
    return ranking


def _save(ranking: Ranking | None, request: RankRequest, search: Search) -> None:
    if ranking is not None and request.save_as is not None:
        ranking.save(request.save_as)
    if ranking is None and request.save_as is not None:
        log.warning(printable(f"There was no time to rank, so {request.save_as} was not written."))
    if ranking is None and request.scoring:
        search.warnings.append(f"No models were ranked, so {' and '.join(map(option, request.scoring))} had no effect.")


def _as_ranked(candidates: Mapping[str, Candidate], search: Search, ranking: Ranking | None) -> dict[str, Candidate]:
    """The usable candidates, best first, with their scores and the very weights that were looked up."""
    scores = {entry.model: entry.score for entry in ranking or ()}
    ranked = {}
    for name in search.standings():
        candidate = replace(candidates[name], encoder=search.candidates[name], ranking=ranking)
        ranked[name] = replace(candidate, estimate=scores.get(name, math.nan))
    return ranked


@contextmanager
def _short_pauses(budget: Budget) -> Iterator[None]:
    """Hides the objects of torch and Flair from the garbage collector, whose passes would each take half a second."""
    if not budget.is_limited or gc.get_freeze_count():  # The caller may have frozen them.
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
