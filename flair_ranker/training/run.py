"""Builds Flair's trainer for a choice, and runs it."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from flair.distributed_utils import is_main_process
from flair.trainers import ModelTrainer

from flair_ranker.disk import digest, save_whole
from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.forward import tuned_forward
from flair_ranker.encoders.runtime.hardware import heap_kept
from flair_ranker.errors import ModelError, option
from flair_ranker.isolation import isolated
from flair_ranker.log import CONCISE, log
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.results.run_files import BEST, FINAL, LOG
from flair_ranker.serving.predictor import words_read
from flair_ranker.serving.trained import describe_task
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import recipe
from flair_ranker.training.checkpoints import CHECKPOINT, CheckpointPlugin, ResumableSampler, load_checkpoint
from flair_ranker.training.corpus import SimilarLengthSampler, build_corpus, chunks
from flair_ranker.training.divergence import DivergedError, DivergencePlugin
from flair_ranker.training.evaluation import evaluated, metric_name
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.head_start import can_start_from_probe, start_from_probe
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.log_file import log_to
from flair_ranker.training.model import BuiltModel, build_model, load_embeddings
from flair_ranker.training.options import check_trainer_options
from flair_ranker.training.plugins import NumericsPlugin, OutcomePlugin, RankingPlugin, half_precision
from flair_ranker.training.progress import ProgressPlugin
from flair_ranker.training.vocabulary import used_rows_only
from flair_ranker.version import versions

_FEWEST_MONITORED = 100
_RETRIES = 2
_FAR_FROM_ZERO = 100  # In standard deviations of the targets.


@dataclass(frozen=True)
class Pick:
    """The model to train, and the ranking that it came from, if any."""

    encoder: Encoder
    ranking: Ranking | None = None
    estimate: float = math.nan
    layers: LayerChoice = field(default_factory=LayerChoice)
    options: FlairOptions = field(default_factory=FlairOptions)


def build(pick: Pick, tasks: TaskSet) -> BuiltModel:
    for name, earlier in (("ranking", pick.ranking), ("layer analysis", pick.layers.analysis)):
        made_for = None if earlier is None else (earlier.data.task, earlier.data.label_type)
        if made_for not in (None, (tasks.report.task, tasks.report.label_type)):
            log.warning(f"The {name} was made for another task, {made_for}, and may not hold for this one.")
    try:
        with isolated(tasks.seed):
            return build_model(pick.encoder.look_up(needs_words=tasks.needs_words), tasks, pick.layers, pick.options)
    except ModelError as error:
        raise ModelError(f"Cannot build a model on {pick.encoder.name!r}. {error}") from error


def build_trainer(pick: Pick, tasks: TaskSet) -> ModelTrainer:
    built = build(pick, tasks)
    trainer = _trainer(pick, built, tasks)
    DivergencePlugin(built, will_retry=False).attach_to(trainer)
    return trainer


def build_embeddings(pick: Pick, tasks: TaskSet) -> Any:
    try:
        with isolated(tasks.seed):
            encoder = pick.encoder.look_up(needs_words=tasks.needs_words)
            return load_embeddings(encoder, tasks, pick.layers.settled(encoder, tasks), pick.options.embeddings)
    except ModelError as error:
        raise ModelError(f"Cannot load {pick.encoder.name!r}. {error}") from error


def ranking_plugin(pick: Pick, tasks: TaskSet) -> RankingPlugin:
    about = pick.options.as_plain_data() | {"tasks": {data.label_type: describe_task(data) for data in tasks}}
    return RankingPlugin(pick.encoder.name, pick.ranking, pick.layers, about)


def run_key(pick: Pick, tasks: TaskSet, options: Mapping[str, Any], weights: str) -> str:
    """Equal for runs that train the same model."""
    data = [
        [
            d.label_type,
            d.classes,
            d.metric,
            {split: d.task.fingerprint(examples) for split, examples in d.splits.items()},
        ]
        for d in tasks
    ]
    neighbours = [e.place and [e.place[0].fingerprint, e.place[1]] for d in tasks for e in d.splits["train"]]
    settings = json.dumps(options, sort_keys=True, default=_class_name)
    return digest(
        [
            recipe.VERSION,
            versions(),
            weights,
            pick.layers.top_layer,
            pick.layers.frozen,
            tasks.seed,
            data,
            settings,
            pick.options.as_plain_data(),
            neighbours,
        ]
    )


def fine_tune(
    folder: Path, pick: Pick, tasks: TaskSet, options: Mapping[str, Any], log_file: Path | None = None
) -> FineTuneResult:
    """Train and evaluate in a folder of the run's own, going on from a checkpoint there if it fits.

    A run that diverges is started again from the pretrained weights, at a lower learning rate.
    """
    check_trainer_options(options, fine_tunes=pick.encoder.is_trainable)
    built = build(pick, tasks)
    pick = replace(pick, layers=built.layers)
    key = run_key(pick, tasks, options, built.encoder.fingerprint() or _digest_of(built.model))
    saved = None if options.get("multi_gpu") else load_checkpoint(folder, key)
    notes: dict[str, Any] = {"retries": _RETRIES, "lowered": {}, "losses": []} if saved is None else saved["notes"]
    is_logged, resumed = options.get("create_file_logs", True) and is_main_process(), saved is not None
    if saved is None:
        if (folder / CHECKPOINT).exists():
            log.warning(
                "The checkpoint in the base path is of a run with another model, data or options, and is removed."
            )
        _empty(folder)
    with log_to((log_file or folder / LOG) if is_logged else None, append=resumed):
        while True:
            try:
                arguments = recipe.recipe(built, tasks, {**options, **notes["lowered"]})
                with isolated(tasks.seed):
                    interrupted, doubts = _train(folder, pick, built, tasks, arguments, key, saved, notes)
                break
            except DivergedError as error:
                if not notes["retries"]:
                    raise
                notes = {"retries": notes["retries"] - 1, "lowered": recipe.lowered(built, arguments), "losses": []}
                rate = notes["lowered"]["learning_rate"]
                log.warning(f"{error.symptom} Starting again with {option('learning_rate', float(f'{rate:.2g}'))}.")
            for name in (CHECKPOINT, BEST, "loss.tsv"):
                (folder / name).unlink(missing_ok=True)
            del built
            built, saved = build(pick, tasks), None
        path = folder / (BEST if (folder / BEST).exists() else FINAL)
        result = FineTuneResult(
            model=built.model.eval(),
            base_model=pick.encoder.name,
            path=path if path.exists() else None,
            metric=metric_name(tasks, options),
            dev_score=None,
            test_score=None,
            learning_rate=arguments["learning_rate"],
            confusion={},
            top_layer=int(built.layers.top_layer),
            frozen=built.layers.frozen,
            analysis=built.layers.analysis,
            data=tasks.report,
            versions=versions(),
            head_only=built.layers.frozen is not None or not built.encoder.is_fine_tuned,
            interrupted=interrupted,
            resumed=resumed,
            warnings=tuple(doubts),
            ranking=pick.ranking,
        )
        try:
            return evaluated(result, tasks, folder, options)
        except KeyboardInterrupt:
            return replace(result, interrupted=True, warnings=(*doubts, "The model's evaluation was interrupted."))


def _trainer(
    pick: Pick, built: BuiltModel, tasks: TaskSet, dev_limit: int | None = None, offset: float = 0.0
) -> ModelTrainer:
    in_memory = not built.encoder.is_trainable or built.layers.is_static
    corpus = build_corpus(tasks, in_memory=in_memory, dev_limit=dev_limit, most=words_read(built.model), offset=offset)
    trainer = ModelTrainer(built.model, corpus)
    if built.encoder.is_trainable:
        trainer.get_batch_steps = partial(chunks, built.embeddings)
    ranking_plugin(replace(pick, layers=built.layers), tasks).attach_to(trainer)
    NumericsPlugin(built, offset).attach_to(trainer)
    return trainer


def _train(
    folder: Path,
    pick: Pick,
    built: BuiltModel,
    tasks: TaskSet,
    arguments: dict[str, Any],
    key: str,
    saved: dict[str, Any] | None,
    notes: dict[str, Any],
) -> tuple[bool, list[str]]:
    """One attempt. Gives whether it was interrupted, and the reasons to doubt it."""
    centre, spread = tasks[0].task.head_start(tasks[0].targets)
    offset = centre if built.regresses and abs(centre) > _FAR_FROM_ZERO * spread else 0.0
    trainer = _trainer(pick, built, tasks, _dev_limit(built, tasks, arguments), offset)
    sampler = ResumableSampler(arguments)
    ours = {"sampler": sampler, "create_file_logs": False} | ({} if saved is None else {"epoch": saved["epoch"] - 1})
    given = arguments.get("sampler")
    outcome = OutcomePlugin(
        {
            "sampler": type(given).__name__ if isinstance(given, SimilarLengthSampler) else given,
            "create_file_logs": arguments.get("create_file_logs", True),
        }
    )
    if saved is None and can_start_from_probe(built, tasks) and not offset:
        with tuned_forward(built.embeddings, half_precision(arguments["use_amp"])):
            start_from_probe(built, tasks)
    checkpoints = CheckpointPlugin(folder, key, sampler, saved, notes)
    divergence = DivergencePlugin(built, will_retry=notes["retries"] > 0, losses=notes["losses"])
    outcome.attach_to(trainer)
    if CONCISE.get():
        ProgressPlugin().attach_to(trainer)
    divergence.attach_to(trainer)
    if not arguments.get("multi_gpu"):
        checkpoints.attach_to(trainer)

    def save(path: Path, checkpoint: bool = False) -> None:
        if Path(path).name != BEST or checkpoints.is_best:
            save_whole(Path(path), partial(type(built.model).save, built.model))

    built.model.save, users_plugins = save, list(arguments["plugins"])
    try:
        if saved is not None:
            log.info(f"Going on from a checkpoint in epoch {saved['epoch']}")
        with ExitStack() as stack:
            stack.enter_context(heap_kept())
            if built.vocabulary and not arguments.keys() & {"reduce_transformer_vocab", "multi_gpu"}:
                stack.enter_context(used_rows_only(built.embeddings, built.vocabulary))
            (trainer.fine_tune if built.encoder.is_trainable else trainer.train)(folder, **arguments | ours)
    finally:
        del built.model.save
        built.model.zero_grad()
        for plugin in users_plugins:  # A plugin serves one trainer at a time.
            if plugin.pluggable is trainer:
                plugin.detach()
    doubts = outcome.doubts + divergence.doubts
    if (step := float(np.spacing(np.float32(abs(offset))))) > spread / 3 and offset:
        doubts.append(
            f"Flair predicts in float32, which rounds numbers near {offset:.3g} to steps of {step:g}. The scores "
            "here, and "
            "flair-ranker predict, are exact. To use the model in plain Flair, subtract a constant from the targets."
        )
    return outcome.interrupted, doubts


def _dev_limit(built: BuiltModel, tasks: TaskSet, arguments: Mapping[str, Any]) -> int | None:
    """Where dev only feeds the log, evaluating all of it after each of many short epochs would outlast training."""
    if not built.encoder.is_trainable or not arguments["use_final_model_for_eval"] or arguments["plugins"]:
        return None
    limit = max(sum(len(data.splits["train"]) for data in tasks) // 10, _FEWEST_MONITORED)
    sizes = [len(data.splits.get("dev", ())) for data in tasks]
    if max(sizes) > limit and not arguments.get("train_with_dev"):
        monitored = sum(min(size, limit) for size in sizes)
        log.info(f"Each epoch is monitored on {monitored:,} dev examples. The final dev score uses all of them.")
    return limit


def _empty(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.iterdir() if is_main_process() else ():
        if path.is_file():
            path.unlink()


def _class_name(value: object) -> str:
    """An option that is an object, such as a plugin, counts by its class."""
    return getattr(value, "__name__", type(value).__name__)


def _digest_of(module: torch.nn.Module) -> str:
    weights = module.state_dict().values()
    return digest(
        [repr(module), *(xxhash.xxh3_64_hexdigest(w.cpu().flatten().view(torch.uint8).numpy()) for w in weights)]
    )
