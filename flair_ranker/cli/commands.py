"""What `plan`, `rank`, `train` and `layers` do."""

import math
import time
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path

from flair_ranker.cli import arguments
from flair_ranker.cli.outcome import Outcome
from flair_ranker.disk import writable_folder
from flair_ranker.errors import RankerValueError, option
from flair_ranker.loading import LoadedCorpus, load_corpus, with_all_splits
from flair_ranker.log import log, printable
from flair_ranker.results import page, storage
from flair_ranker.results.public import Ranking
from flair_ranker.search.budget import Budget
from flair_ranker.selector import ModelSelector
from flair_ranker.training.base_path import open_base_path
from flair_ranker.training.options import read_train_options

_SECONDS_TO_END = 0.7  # To print the result and leave Python.


def plan(args: Namespace) -> Outcome:
    options = arguments.given(args, ("models", "precision", "device", *arguments.LIMITS))
    planned = _select(_load(args), args).plan(**options)
    return Outcome(str(planned), asdict(planned))


def rank(args: Namespace) -> Outcome:
    _check_save(args)
    ranking = _rank(_select(_load(args), args), args)
    if "report" in args:
        ranking.report(args.report)
    return Outcome(str(ranking), storage.to_document(ranking))


def layers(args: Namespace) -> Outcome:
    _check_save(args)
    analysis = _select(_load(args), args).analyze_layers(args.model[0], **arguments.given(args, arguments.RUNNING))
    if "report" in args:
        analysis.report(args.report)
    return Outcome(str(analysis), asdict(analysis))


def train(args: Namespace) -> Outcome:
    options = arguments.given(args, (*arguments.FINE_TUNING, *arguments.TRAINING))
    options["embeddings_options"] = arguments.given(args, ["use_context"])
    options["model_options"] = arguments.given(args, ["use_crf"]) | (
        {"loss_weights": "balanced"} if "balanced" in args else {}
    )
    _check_save(args)
    saved = Ranking.load(args.ranking) if "ranking" in args else None
    selector = _select(with_all_splits(_load(args), getattr(args, "seed", 0)), args)
    checked = read_train_options(selector._tasks, **options)  # Before the ranking, which takes long.
    if "time_budget" in args:
        budget = Budget(args.time_budget, time.time() - args.started, _SECONDS_TO_END)
        models = saved or vars(args).get("models", "auto")
        ranking_options = arguments.given(args, arguments.RANKING)
        result = selector._within(
            budget, args.base_path, models, checked, ranking_options, needs_ranking="save" in args
        )
        if "save" in args and result.ranking is not None:
            result.ranking.save(args.save)
        elif "save" in args:
            log.warning(printable(f"There was no time to rank, so {args.save} was not written."))
        if result.ranking is None and (unused := [option(name) for name in arguments.SCORING if name in args]):
            warning = f"No models were ranked, so {' and '.join(unused)} had no effect."
            result = replace(result, warnings=(*result.warnings, warning))
    else:
        with open_base_path(args.base_path):
            ranking = _rank(selector, args, saved)
        result = selector.fine_tune(args.base_path, ranking, verbose=args.verbose, **options)
    if "report" in args:
        result.report(args.report)

    scores = {"dev": result.dev_score, "test": result.test_score}
    document = {
        "model": result.base_model,
        "path": str(result.path),
        "metric": result.metric,
        # A constant prediction has no correlation, and JSON has no NaN.
        **{f"{split}_score": None if score is None or math.isnan(score) else score for split, score in scores.items()},
        **{name: getattr(result.evaluation, name, None) for name in ("interval", "baseline", "scores")},
        "warnings": result.warnings,
        "resumed": result.resumed,
        "learning_rate": result.learning_rate,
        "top_layer": result.top_layer,
        "frozen": result.frozen,
        "head_only": result.head_only,
        "steps": result.steps,
        "interrupted": result.interrupted,
        "finalists": list(map(asdict, result.finalists)),
        "data": asdict(selector.data),
        "seconds": result.seconds,
        "reason": result.reason,
        "ranking": result.ranking and storage.to_document(result.ranking),
    }
    return Outcome(f"{result.ranking or ''}\n\n{result}".lstrip("\n"), document, result.interrupted)


def _load(args: Namespace) -> list[LoadedCorpus]:
    """A corpus for each label column or label type that was given."""
    options = arguments.given(args, set(arguments.READING) - {"label_column", "label_type"})
    return [load_corpus(args.path, name, label_column=column, **options) for column, name in arguments.labels(args)]


def _select(corpora: list[LoadedCorpus], args: Namespace) -> ModelSelector:
    selector = ModelSelector(corpora, **arguments.given(args, (*arguments.SAMPLING, *arguments.LOADING, "metric")))
    for warning in selector.data.warnings:
        log.warning(printable(f"Warning: {warning}"))
    return selector


def _check_save(args: Namespace) -> None:
    if "save" in args:
        _check_ranking_file(Path(args.save).expanduser(), "save")
    if "report" in args:
        writable_folder(Path(args.report).expanduser().parent, "report")
        page.check_target(Path(args.report).expanduser())


def _check_ranking_file(target: Path, name: str) -> None:
    """Before the long work: the file can be written, and replaces nothing but an earlier ranking."""
    writable_folder(target.parent, name)
    if target.is_dir() or (target.is_file() and target.stat().st_size and not storage.is_ranking(target)):
        raise RankerValueError(f"{str(target)!r} exists and is not a saved ranking. Give another {option(name)}.")


def _rank(selector: ModelSelector, args: Namespace, saved: Ranking | None = None) -> Ranking:
    ranking = saved or selector.rank(getattr(args, "models", "auto"), **arguments.given(args, arguments.RANKING))
    if "save" in args:
        ranking.save(args.save)
    return ranking
