"""One run of Flair's trainer, with our plugins around it."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import flair
import numpy as np

from flair_ranker.disk import save_whole
from flair_ranker.encoders.forward import tuned_forward
from flair_ranker.encoders.runtime.hardware import heap_kept
from flair_ranker.errors import OutOfTimeError
from flair_ranker.log import CONCISE, log
from flair_ranker.results.run_files import BEST
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.building import Pick, plain_trainer
from flair_ranker.training.checkpoints import CheckpointPlugin, ResumableSampler
from flair_ranker.training.divergence import DivergencePlugin
from flair_ranker.training.head_start import can_start_from_probe, fit_final_heads, start_from_probe
from flair_ranker.training.model import BuiltModel
from flair_ranker.training.options import splits_trained_on
from flair_ranker.training.plugins import OutcomePlugin, half_precision
from flair_ranker.training.progress import ProgressPlugin
from flair_ranker.training.schedule import Limit, SchedulePlugin, seconds_to_finish
from flair_ranker.training.vocabulary import needs_whole_table, used_rows_only

_FEWEST_MONITORED = 100
_FAR_FROM_ZERO = 100  # In standard deviations of the targets.


class Attempt(NamedTuple):
    interrupted: bool
    doubts: list[str]
    tasks: TaskSet  # With the train examples that there was time to read.


def attempt(
    folder: Path,
    pick: Pick,
    built: BuiltModel,
    tasks: TaskSet,
    arguments: dict[str, Any],
    key: str,
    saved: dict[str, Any] | None,
    notes: dict[str, Any],
) -> Attempt:
    """Without a `key`, it keeps no checkpoints."""
    centre, spread = tasks[0].task.head_start(tasks[0].targets)
    offset = centre if built.regresses and abs(centre) > _FAR_FROM_ZERO * spread else 0.0
    limit, keeps_best = pick.limit or Limit(), not arguments["use_final_model_for_eval"]
    is_fitted = pick.limit is not None and not (limit.gives_up or limit.is_probe_alone)
    scored = [name for name in ("dev", "test", *["dev"] * keeps_best) if name not in splits_trained_on(arguments)]
    kept_back = seconds_to_finish(built.model, tasks, scored) if is_fitted else 0
    start_by = limit.deadline - kept_back - limit.least_seconds if is_fitted else math.inf
    if saved is None and limit.least_seconds and time.time() > start_by:
        raise OutOfTimeError
    if limit.is_probe_alone:
        tasks, offset = _fit_heads(built, tasks, arguments["use_amp"], offset, limit)
    elif saved is None and pick.start is None and can_start_from_probe(built, tasks) and not offset:
        with tuned_forward(built.embeddings, half_precision(arguments["use_amp"])):
            start_from_probe(built, tasks, limit.cut_to, start_by)
    trainer = plain_trainer(pick, built, tasks, _dev_limit(built, tasks, arguments), offset)
    sampler = ResumableSampler(arguments)
    ours = {"sampler": sampler, "create_file_logs": False} | ({} if saved is None else {"epoch": saved["epoch"] - 1})
    outcome = OutcomePlugin(
        {"sampler": arguments.get("sampler"), "create_file_logs": arguments.get("create_file_logs", True)}
    )
    checkpoints = CheckpointPlugin(folder, key, sampler, saved, notes)
    divergence = DivergencePlugin(built, will_retry=notes["retries"] > 0, losses=notes["losses"])
    outcome.attach_to(trainer)
    if pick.limit is not None:
        warm_up = arguments.get("warmup_fraction", 0.1) if built.encoder.is_trainable else None
        SchedulePlugin(limit, kept_back, warm_up, sampler if keeps_best else None).attach_to(trainer)
        ours |= {"attach_default_scheduler": False} if built.encoder.is_trainable else {}
    if CONCISE.get():
        ProgressPlugin().attach_to(trainer)
    divergence.attach_to(trainer)
    if key and not arguments.get("multi_gpu"):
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
            if built.vocabulary and not needs_whole_table(arguments):
                stack.enter_context(used_rows_only(built.embeddings, built.vocabulary))
            (trainer.fine_tune if built.encoder.is_trainable else trainer.train)(folder, **arguments | ours)
    finally:
        del built.model.save
        built.model.zero_grad()
        for plugin in users_plugins:  # A plugin serves one trainer at a time.
            if plugin.pluggable is trainer:
                plugin.detach()
    if key and outcome.is_shortened and not pick.is_probe_alone:  # Flair skipped its last hook.
        divergence.check(can_retry=False)
    doubts = outcome.doubts + divergence.doubts
    if (step := float(np.spacing(np.float32(abs(offset))))) > spread / 3 and offset:
        doubts.append(
            f"Flair predicts in float32, which rounds numbers near {offset:.3g} to steps of {step:g}. The scores "
            "here, and flair-ranker predict, are exact. For plain Flair, subtract a constant from the targets."
        )
    return Attempt(outcome.interrupted, doubts, tasks)


def _fit_heads(built: BuiltModel, tasks: TaskSet, use_amp: bool, offset: float, limit: Limit) -> tuple[TaskSet, float]:
    """In closed form. Gives the examples that were read, and the offset with the fitted bias in it."""
    deadline = limit.deadline - seconds_to_finish(built.model, tasks, ["dev", "test"], is_checked=False)
    with tuned_forward(built.embeddings, half_precision(use_amp)), heap_kept():
        read = fit_final_heads(built, tasks, offset, deadline)
    limit.fitted_on[:] = [len(data.splits["train"]) for data in read]
    flair.logger.info("The head was fitted in closed form. The step that follows has a rate of 0, and changes nothing.")
    return read, offset and offset + float(built.heads[0].bias.detach())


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
