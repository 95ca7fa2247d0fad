"""Builds Flair's trainer for a choice, and runs it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import flair
import torch
from flair.trainers import ModelTrainer

from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.runtime.hardware import Precision, fastest_precision
from flair_ranker.errors import ModelError, option
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.corpus import build_corpus, chunks
from flair_ranker.training.divergence import DivergedError, DivergencePlugin
from flair_ranker.training.evaluation import counting, evaluate
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.model import BuiltModel, build_model
from flair_ranker.training.options import check_trainer_options
from flair_ranker.training.plugins import NumericsPlugin, RankingPlugin
from flair_ranker.training.recipe import lowered, recipe
from flair_ranker.version import versions

_FEWEST_MONITORED = 100
_RETRIES = 2


@dataclass(frozen=True)
class Pick:
    """The model to train, and the ranking that it came from, if any."""

    encoder: Encoder
    ranking: Ranking | None = None
    estimate: float = math.nan
    layers: LayerChoice = field(default_factory=LayerChoice)


def build_trainer(pick: Pick, tasks: TaskSet) -> ModelTrainer:
    built = build(pick, tasks)
    trainer, _ = _trainer(pick, built, tasks)
    DivergencePlugin(built, will_retry=False).attach_to(trainer)
    return trainer


def build(pick: Pick, tasks: TaskSet) -> BuiltModel:
    for name, earlier in (("ranking", pick.ranking), ("layer analysis", pick.layers.analysis)):
        made_for = None if earlier is None else (earlier.data.task, earlier.data.label_type)
        if made_for not in (None, (tasks.report.task, tasks.report.label_type)):
            log.warning(f"The {name} was made for another task, {made_for}, and may not hold for this one.")
    try:
        with isolated(tasks.seed):
            return build_model(pick.encoder.look_up(needs_words=tasks.needs_words), tasks, pick.layers)
    except ModelError as error:
        raise ModelError(f"Cannot build a model on {pick.encoder.name!r}. {error}") from error


def _trainer(
    pick: Pick, built: BuiltModel, tasks: TaskSet, dev_limit: int | None = None
) -> tuple[ModelTrainer, NumericsPlugin]:
    in_memory = not built.encoder.is_trainable or built.layers.is_static
    trainer = ModelTrainer(built.model, build_corpus(tasks, in_memory=in_memory, dev_limit=dev_limit))
    if built.encoder.is_trainable:
        trainer.get_batch_steps = partial(chunks, built.embeddings)
    RankingPlugin(pick.encoder.name, pick.ranking, built.layers).attach_to(trainer)
    numerics = NumericsPlugin(built)
    numerics.attach_to(trainer)
    return trainer, numerics


def fine_tune(folder: Path, pick: Pick, tasks: TaskSet, options: Mapping[str, Any]) -> FineTuneResult:
    """A run that diverges is started again from the pretrained weights, at a lower learning rate."""
    check_trainer_options(options, fine_tunes=pick.encoder.is_trainable)
    retries = _RETRIES
    while not isinstance(outcome := _attempt(folder, pick, tasks, options, will_retry=retries > 0), FineTuneResult):
        (pick, options), retries = outcome, retries - 1
    return outcome


def _attempt(
    folder: Path, pick: Pick, tasks: TaskSet, options: Mapping[str, Any], *, will_retry: bool
) -> FineTuneResult | tuple[Pick, dict[str, Any]]:
    """The result, or what to try next: the pick with its layers settled, and the options."""
    with isolated(tasks.seed), _bfloat16_autocast():
        built = build(pick, tasks)
        model, arguments = built.model, recipe(built, tasks, options)
        corpus = build_corpus(tasks, in_memory=False)
        keeps_last_epoch = arguments["use_final_model_for_eval"] or arguments.get("train_with_dev")
        has_dev = corpus.dev is not None and not arguments.get("train_with_dev")
        has_test = corpus.test is not None and not arguments.get("train_with_test")

        # Where dev only feeds the log, evaluating all of it after each of many short epochs would outlast training.
        dev_limit = max(len(corpus.train) // 4, _FEWEST_MONITORED)
        only_logged = has_dev and keeps_last_epoch and not arguments["plugins"] and built.encoder.is_trainable
        trainer, numerics = _trainer(pick, built, tasks, dev_limit if only_logged else None)
        if has_dev and (monitored := len(trainer.corpus.dev)) < len(corpus.dev):
            log.info(f"Each epoch is monitored on {monitored:,} dev examples. The final dev score uses all of them.")
        DivergencePlugin(built, will_retry=will_retry).attach_to(trainer)
        try:
            with counting(model) as on_test:
                returned = (trainer.fine_tune if built.encoder.is_trainable else trainer.train)(folder, **arguments)
        except DivergedError as error:
            if not will_retry:
                raise
            retry = lowered(built, arguments, options)
            log.warning(f"{error.symptom} Starting again with {option('learning_rate')}={retry['learning_rate']:.2g}.")
            return replace(pick, layers=built.layers), retry
        finally:
            for plugin in options.get("plugins") or ():  # A plugin serves one trainer at a time.
                if plugin.pluggable is trainer:
                    plugin.detach()
        model.zero_grad()
        model.eval()
        with counting(model) as on_dev:
            dev_score = evaluate(model, corpus.dev, folder / "dev.tsv", arguments) if has_dev else None

    task, metric = tasks[0].task, tuple(arguments["main_evaluation_metric"])
    metric_name = task.metric if metric == task.flair_metric else " ".join(metric)
    path = folder / "best-model.pt"
    if keeps_last_epoch or not path.exists():
        path = folder / "final-model.pt"
    return FineTuneResult(
        model=model,
        base_model=pick.encoder.name,
        path=path if path.name == "best-model.pt" or arguments.get("save_final_model", True) else None,
        metric=metric_name if len(tasks) == 1 else f"{' '.join(metric)}, mean of the tasks",
        dev_score=dev_score,
        test_score=float(returned["test_score"]) if has_test else None,
        learning_rate=arguments["learning_rate"],
        confusion=on_test if has_test else on_dev,
        top_layer=int(built.layers.top_layer),
        frozen=built.layers.frozen,
        analysis=built.layers.analysis,
        data=tasks.report,
        versions=versions(),
        interrupted=numerics.interrupted,
        ranking=pick.ranking,
    )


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
