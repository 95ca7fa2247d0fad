"""Builds Flair's trainer for a choice, and runs it."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import flair
import torch
from flair.data import Corpus
from flair.trainers import ModelTrainer

from flair_ranker.errors import RankerError, RankerValueError
from flair_ranker.extraction.hardware import Precision, fastest_precision
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.ranking import Ranking
from flair_ranker.tasks.problem import Problem
from flair_ranker.training.batches import chunks
from flair_ranker.training.corpus import ExampleDataset, build_corpus
from flair_ranker.training.model import Prepared, prepare
from flair_ranker.training.numerics import NumericsPlugin
from flair_ranker.training.plugin import RankingPlugin
from flair_ranker.training.recipe import recipe

_FEWEST_MONITORED = 100


@dataclass(frozen=True)
class Pick:
    """The model to train, and the ranking that it came from, if any."""

    name: str
    revision: str | None = None
    ranking: Ranking | None = None


@dataclass(frozen=True, kw_only=True)
class FineTuneResult:
    """The outcome of a training run.

    Attributes:
        model: The trained Flair model.
        base_model: The name of the pretrained model that it started from.
        path: The saved model, or None if saving was turned off.
        metric: What the two scores measure.
        dev_score: None if there is no dev split, or it was trained on.
        test_score: None if there is no test split, or it was trained on.
        interrupted: Whether Ctrl-C ended training early. Flair then saves and evaluates the model as it is.
        ranking: The ranking behind the choice, or None for a model given by name.
    """

    model: Any = field(repr=False)
    base_model: str
    path: Path | None
    metric: str
    dev_score: float | None
    test_score: float | None
    interrupted: bool
    ranking: Ranking | None = field(repr=False)


def build_model(pick: Pick, problem: Problem) -> Any:
    return _prepare(pick, problem).model


def build_trainer(pick: Pick, problem: Problem) -> ModelTrainer:
    return _trainer(pick, _prepare(pick, problem), build_corpus(problem))[0]


def _prepare(pick: Pick, problem: Problem) -> Prepared:
    ranked_for = None if pick.ranking is None else (pick.ranking.data.task, pick.ranking.data.label_type)
    if ranked_for not in (None, (problem.task.name, problem.label_type)):
        log.warning(f"The ranking was made for another task, {ranked_for}, and may not hold for this one.")
    with isolated(problem.seed):
        return prepare(pick.name, pick.revision, problem)


def _trainer(pick: Pick, prepared: Prepared, corpus: Corpus) -> tuple[ModelTrainer, NumericsPlugin]:
    trainer, numerics = ModelTrainer(prepared.model, corpus), NumericsPlugin(prepared)
    trainer.get_batch_steps = partial(chunks, prepared.embeddings)
    RankingPlugin(pick.name, pick.ranking).attach_to(trainer)
    numerics.attach_to(trainer)
    return trainer, numerics


def writable_folder(base_path: str | os.PathLike[str], option: str = "base_path") -> Path:
    if not isinstance(base_path, str | os.PathLike):
        raise RankerValueError(
            f"base_path must be the folder to save the model in; got a {type(base_path).__name__}. "
            "The call is fine_tune(base_path, choice)."
        )
    folder = Path(base_path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise RankerError(f"Cannot write to {option} {str(folder)!r}: {error.strerror}. Choose another.") from error
    return folder


def fine_tune(folder: Path, pick: Pick, problem: Problem, options: Mapping[str, Any]) -> FineTuneResult:
    with isolated(problem.seed), _bfloat16_autocast():
        prepared = _prepare(pick, problem)
        model, arguments = prepared.model, recipe(prepared, problem, options)
        keeps_last_epoch = arguments.get("use_final_model_for_eval", True) or arguments.get("train_with_dev")
        has_dev = "dev" in problem.splits and not arguments.get("train_with_dev")
        has_test = "test" in problem.splits and not arguments.get("train_with_test")

        # Where dev only feeds the log, evaluating all of it after each of many short epochs would outlast training.
        dev_limit = max(len(problem.splits["train"]) // 4, _FEWEST_MONITORED)
        abridged = has_dev and keeps_last_epoch and not arguments["plugins"] and len(problem.splits["dev"]) > dev_limit
        if abridged:
            log.info(f"Each epoch is monitored on {dev_limit:,} dev examples. The final dev score uses all of them.")
        trainer, numerics = _trainer(pick, prepared, build_corpus(problem, dev_limit=dev_limit if abridged else None))
        returned = trainer.fine_tune(folder, **arguments)
        model.zero_grad()
        model.eval()
        dev_score = _evaluate_dev(model, problem, folder, arguments) if has_dev else None

    metric = tuple(arguments["main_evaluation_metric"])
    path = folder / "best-model.pt"
    if keeps_last_epoch or not path.exists():
        path = folder / "final-model.pt"
    return FineTuneResult(
        model=model,
        base_model=pick.name,
        path=path if path.name == "best-model.pt" or arguments.get("save_final_model", True) else None,
        metric=problem.task.metric if metric == problem.task.flair_metric else " ".join(metric),
        dev_score=dev_score,
        test_score=float(returned["test_score"]) if has_test else None,
        interrupted=numerics.interrupted,
        ranking=pick.ranking,
    )


def _evaluate_dev(model: Any, problem: Problem, folder: Path, arguments: Mapping[str, Any]) -> float:
    result = model.evaluate(
        ExampleDataset(problem, problem.splits["dev"]),
        gold_label_type=problem.label_type,
        out_path=folder / "dev.tsv",
        mini_batch_size=arguments["eval_batch_size"],
        main_evaluation_metric=arguments["main_evaluation_metric"],
        exclude_labels=arguments.get("exclude_labels"),
        gold_label_dictionary=arguments.get("gold_label_dictionary_for_eval"),
    )
    return float(result.main_score)


@contextmanager
def _bfloat16_autocast() -> Iterator[None]:
    """Flair's `use_amp` takes torch's default autocast type, which on CUDA is float16."""
    kind = flair.device.type
    before = torch.get_autocast_dtype(kind)
    if fastest_precision(flair.device) is Precision.BFLOAT16:
        torch.set_autocast_dtype(kind, torch.bfloat16)
    try:
        yield
    finally:
        torch.set_autocast_dtype(kind, before)
