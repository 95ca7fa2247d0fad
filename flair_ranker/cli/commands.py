"""What `inspect`, `rank` and `train` do."""

import math
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from flair_ranker.cli import arguments
from flair_ranker.errors import RankerValueError
from flair_ranker.extraction.hardware import choose_device
from flair_ranker.isolation import isolated
from flair_ranker.loading import LoadedCorpus, load_corpus
from flair_ranker.log import log
from flair_ranker.ranking import Ranking
from flair_ranker.reporting import data_check, storage
from flair_ranker.reporting.tables import printable
from flair_ranker.selector import ModelSelector
from flair_ranker.training.handoff import writable_folder
from flair_ranker.training.recipe import check_options


@dataclass(frozen=True)
class Outcome:
    text: str
    document: dict[str, Any]
    interrupted: bool = False


def inspect(args: Namespace) -> Outcome:
    report = _load(args).check()
    return Outcome(
        data_check.as_text(report),
        {name: value for name, value in asdict(report).items() if name not in ("used", "seed")},
    )


def rank(args: Namespace) -> Outcome:
    _check_save(args)
    ranking = _rank(_select(_load(args), args), args)
    return Outcome(str(ranking), storage.to_document(ranking))


def train(args: Namespace) -> Outcome:
    options, seed = _given(args, arguments.TRAINING), getattr(args, "seed", 0)
    check_options(options)
    _check_save(args)
    device = choose_device(getattr(args, "device", None))
    saved = Ranking.load(args.ranking) if "ranking" in args else None
    selector = _select(_load(args).with_all_splits(seed), args)
    folder = writable_folder(args.base_path)
    ranking = _rank(selector, args, saved)
    ranking.save(folder / "ranking.json")
    with isolated(seed, device):
        result = selector.fine_tune(folder, ranking, **options)

    scores = {"dev": result.dev_score, "test": result.test_score}
    lines = [f"{'Interrupted while fine-tuning' if result.interrupted else 'Fine-tuned'} {result.base_model}"]
    lines += [f"  {split} {result.metric}: {score:.4f}" for split, score in scores.items() if score is not None]
    document = {
        "model": result.base_model,
        "path": str(result.path),
        "metric": result.metric,
        # A constant prediction has no correlation, and JSON has no NaN.
        **{f"{split}_score": None if score is None or math.isnan(score) else score for split, score in scores.items()},
        "interrupted": result.interrupted,
        "data": asdict(selector.data),
        "ranking": storage.to_document(ranking),
    }
    text = "\n".join([str(ranking), "", *map(printable, [*lines, f"Saved as {result.path}"])])
    return Outcome(text, document, result.interrupted)


def _given(args: Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names if name in args}


def _load(args: Namespace) -> LoadedCorpus:
    return load_corpus(args.path, **_given(args, arguments.READING))


def _select(corpus: LoadedCorpus, args: Namespace) -> ModelSelector:
    selector = ModelSelector(corpus, **_given(args, arguments.SAMPLING))
    for warning in selector.data.warnings:
        log.warning(printable(f"Warning: {warning}"))
    return selector


def _check_save(args: Namespace) -> None:
    if "save" in args:
        target = Path(args.save).expanduser()
        if target.is_dir() or target.resolve() == Path(args.path).expanduser().resolve():
            raise RankerValueError(f"--save {args.save!r} is a folder or the data itself. Name a new JSON file.")
        writable_folder(target.parent, "--save")


def _rank(selector: ModelSelector, args: Namespace, saved: Ranking | None = None) -> Ranking:
    ranking = saved or selector.rank(getattr(args, "models", "small"), **_given(args, arguments.RANKING))
    if "save" in args:
        ranking.save(args.save)
    return ranking
