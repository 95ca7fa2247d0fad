"""Trains a pick to a saved and evaluated model, from a checkpoint if there is one."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import xxhash
from flair.distributed_utils import is_main_process

from flair_ranker.disk import digest
from flair_ranker.inference.training_data import TrainingData
from flair_ranker.log import log
from flair_ranker.results.public import FineTuneResult
from flair_ranker.results.run_files import BEST, FINAL, LOG
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import recipe
from flair_ranker.training.attempt import RunState
from flair_ranker.training.building import Pick, build
from flair_ranker.training.checkpoints import CHECKPOINT, load_checkpoint
from flair_ranker.training.evaluation import evaluated, metric_name
from flair_ranker.training.log_file import log_to
from flair_ranker.training.options import check_trainer_options, splits_trained_on
from flair_ranker.training.retrying import train
from flair_ranker.training.schedule import Limit
from flair_ranker.version import versions

_RETRIES = 2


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
            pick.limit and pick.limit.is_probe_alone,
        ]
    )


def fine_tune(
    folder: Path, pick: Pick, tasks: TaskSet, options: Mapping[str, Any], log_file: Path | None = None
) -> FineTuneResult:
    """Train and evaluate in a folder of the run's own, going on from a checkpoint there if it fits."""
    check_trainer_options(options, fine_tunes=pick.encoder.is_trainable)
    built = build(pick, tasks)
    pick = replace(pick, layers=built.layers)
    key = run_key(pick, tasks, options, built.encoder.fingerprint() or _digest_of(built.model))
    saved = None if options.get("multi_gpu") else load_checkpoint(folder, key)
    limit = pick.limit or Limit()
    notes = {"retries": _RETRIES, "lowered": {}, "losses": [], **limit.notes} if saved is None else saved["notes"]
    is_logged, resumed = options.get("create_file_logs", True) and is_main_process(), saved is not None
    if saved is None:
        if (folder / CHECKPOINT).exists():
            log.warning(
                "The checkpoint in the base path is of a run with another model, data or options, and is removed."
            )
        _empty(folder)
    with log_to((log_file or folder / LOG) if is_logged else None, append=resumed):
        state = RunState(folder, key, notes, saved)
        built, arguments, (interrupted, doubts, trained_on) = train(pick, built, tasks, options, state)
        path = folder / (BEST if (folder / BEST).exists() else FINAL)
        if path.exists() and is_main_process():
            TrainingData.of(trained_on, splits_trained_on(options)).save_beside(path)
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
            steps=len(state.notes["losses"]),
            resumed=resumed,
            warnings=tuple(doubts),
            ranking=pick.ranking,
        )
        try:
            return evaluated(result, tasks, folder, options)
        except KeyboardInterrupt:
            return replace(result, interrupted=True, warnings=(*doubts, "The model's evaluation was interrupted."))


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
