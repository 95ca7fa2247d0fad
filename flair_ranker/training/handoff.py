"""Builds Flair's trainer for a choice, and runs it."""

import math
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import flair
import torch
from flair.trainers import ModelTrainer

from flair_ranker.errors import ModelError, RankerError, RankerValueError
from flair_ranker.extraction.candidates import resolve
from flair_ranker.extraction.checkpoints import LoadOptions
from flair_ranker.extraction.frozen import Frozen
from flair_ranker.extraction.hardware import Precision, fastest_precision
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.ranking import Ranking
from flair_ranker.tasks.workload import Workload
from flair_ranker.training.batches import chunks
from flair_ranker.training.confusion import counting
from flair_ranker.training.corpus import build_corpus
from flair_ranker.training.divergence import DivergedError, DivergencePlugin
from flair_ranker.training.layers import LayerUse
from flair_ranker.training.model import Prepared, prepare
from flair_ranker.training.numerics import NumericsPlugin
from flair_ranker.training.plugin import RankingPlugin
from flair_ranker.training.recipe import check_options, lowered, recipe
from flair_ranker.training.results import FineTuneResult
from flair_ranker.version import versions

_FEWEST_MONITORED = 100
_RETRIES = 2


@dataclass(frozen=True)
class Pick:
    """The model to train, and the ranking that it came from, if any."""

    name: str
    model: str | Frozen
    options: LoadOptions
    revision: str | None = None
    ranking: Ranking | None = None
    estimate: float = math.nan
    layers: LayerUse = field(default_factory=LayerUse)


def build_model(pick: Pick, workload: Workload) -> Any:
    return _prepare(pick, workload).model


def build_trainer(pick: Pick, workload: Workload) -> ModelTrainer:
    prepared = _prepare(pick, workload)
    trainer, _ = _trainer(pick, prepared, workload)
    DivergencePlugin(prepared, will_retry=False).attach_to(trainer)
    return trainer


def _prepare(pick: Pick, workload: Workload) -> Prepared:
    for name, earlier in (("ranking", pick.ranking), ("layer analysis", pick.layers.analysis)):
        made_for = None if earlier is None else (earlier.data.task, earlier.data.label_type)
        if made_for not in (None, (workload.report.task, workload.report.label_type)):
            log.warning(f"The {name} was made for another task, {made_for}, and may not hold for this one.")
    try:
        with isolated(workload.seed):
            return prepare(resolve(pick.model, workload, pick.options, pick.revision), workload, pick.layers)
    except ModelError as error:
        raise ModelError(f"Cannot build a model on {pick.name!r}. {error}") from error


def _trainer(
    pick: Pick, prepared: Prepared, workload: Workload, dev_limit: int | None = None
) -> tuple[ModelTrainer, NumericsPlugin]:
    in_memory = prepared.is_frozen or prepared.layers.is_static
    trainer = ModelTrainer(prepared.model, build_corpus(workload, in_memory=in_memory, dev_limit=dev_limit))
    if not prepared.is_frozen:
        trainer.get_batch_steps = partial(chunks, prepared.embeddings)
    RankingPlugin(pick.name, pick.ranking, prepared.layers).attach_to(trainer)
    numerics = NumericsPlugin(prepared)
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


def output_folder(base_path: str | os.PathLike[str]) -> Path:
    """Flair writes its predictions to dev.tsv and test.tsv, which are also common names for the data itself."""
    folder = writable_folder(base_path)
    is_earlier_run = any((folder / name).exists() for name in ("training.log", "final-model.pt", "best-model.pt"))
    if not is_earlier_run and (taken := [name for name in ("dev.tsv", "test.tsv") if (folder / name).exists()]):
        raise RankerValueError(f"Training would overwrite {taken[0]!r} in base_path {str(folder)!r}. Choose another.")
    return folder


def fine_tune(folder: Path, pick: Pick, workload: Workload, options: Mapping[str, Any]) -> FineTuneResult:
    """A run that diverges is started again from the pretrained weights, at a lower learning rate."""
    check_options(options, frozen=isinstance(pick.model, Frozen))
    retries = _RETRIES
    while not isinstance(outcome := _attempt(folder, pick, workload, options, will_retry=retries > 0), FineTuneResult):
        (pick, options), retries = outcome, retries - 1
    return outcome


def _attempt(
    folder: Path, pick: Pick, workload: Workload, options: Mapping[str, Any], *, will_retry: bool
) -> FineTuneResult | tuple[Pick, dict[str, Any]]:
    """The result, or what to try next: the pick with its layers settled, and the options."""
    with isolated(workload.seed), _bfloat16_autocast():
        prepared = _prepare(pick, workload)
        model, arguments = prepared.model, recipe(prepared, workload, options)
        corpus = build_corpus(workload, in_memory=False)
        keeps_last_epoch = arguments["use_final_model_for_eval"] or arguments.get("train_with_dev")
        has_dev = corpus.dev is not None and not arguments.get("train_with_dev")
        has_test = corpus.test is not None and not arguments.get("train_with_test")

        # Where dev only feeds the log, evaluating all of it after each of many short epochs would outlast training.
        dev_limit = max(len(corpus.train) // 4, _FEWEST_MONITORED)
        only_logged = has_dev and keeps_last_epoch and not arguments["plugins"] and not prepared.is_frozen
        trainer, numerics = _trainer(pick, prepared, workload, dev_limit if only_logged else None)
        if has_dev and (monitored := len(trainer.corpus.dev)) < len(corpus.dev):
            log.info(f"Each epoch is monitored on {monitored:,} dev examples. The final dev score uses all of them.")
        DivergencePlugin(prepared, will_retry=will_retry).attach_to(trainer)
        try:
            with counting(model) as on_test:
                returned = (trainer.train if prepared.is_frozen else trainer.fine_tune)(folder, **arguments)
        except DivergedError as error:
            if not will_retry:
                raise
            retry = lowered(prepared, arguments, options)
            log.warning(f"{error.symptom} Starting again with learning_rate={retry['learning_rate']:.2g}.")
            return replace(pick, layers=prepared.layers), retry
        finally:
            for plugin in options.get("plugins") or ():  # A plugin serves one trainer at a time.
                if plugin.pluggable is trainer:
                    plugin.detach()
        model.zero_grad()
        model.eval()
        with counting(model) as on_dev:
            dev_score = evaluate(model, corpus.dev, folder / "dev.tsv", arguments) if has_dev else None

    task, metric = workload.problems[0].task, tuple(arguments["main_evaluation_metric"])
    metric_name = task.metric if metric == task.flair_metric else " ".join(metric)
    path = folder / "best-model.pt"
    if keeps_last_epoch or not path.exists():
        path = folder / "final-model.pt"
    return FineTuneResult(
        model=model,
        base_model=pick.name,
        path=path if path.name == "best-model.pt" or arguments.get("save_final_model", True) else None,
        metric=metric_name if len(workload.problems) == 1 else f"{' '.join(metric)}, mean of the tasks",
        dev_score=dev_score,
        test_score=float(returned["test_score"]) if has_test else None,
        learning_rate=arguments["learning_rate"],
        confusion=on_test if has_test else on_dev,
        top_layer=int(prepared.layers.top_layer),
        frozen=prepared.layers.frozen,
        analysis=prepared.layers.analysis,
        data=workload.report,
        versions=versions(),
        interrupted=numerics.interrupted,
        ranking=pick.ranking,
    )


def evaluate(model: Any, split: Any, predictions: Path, arguments: Mapping[str, Any]) -> float:
    result = model.evaluate(
        split,
        gold_label_type=model.label_type,
        out_path=predictions,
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
