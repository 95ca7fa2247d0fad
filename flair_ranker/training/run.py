"""Trains a candidate to a saved and evaluated model, from a checkpoint if there is one."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import flair
import torch
import xxhash
from flair.distributed_utils import is_main_process

from flair_ranker.disk import digest, save_whole
from flair_ranker.encoders.failures import explain, is_out_of_memory
from flair_ranker.encoders.runtime.hardware import Precision, fastest_precision, heap_kept
from flair_ranker.errors import OutOfTimeError
from flair_ranker.inference.card import TaskRecord
from flair_ranker.inference.evaluation import Split, evaluate
from flair_ranker.inference.heads import Head
from flair_ranker.inference.training_data import TrainingData
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.public import FineTuneResult
from flair_ranker.results.records import OUT_OF_FOLD
from flair_ranker.results.run_files import BEST, FINAL, LOG
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import contrastive, few_labels, head_only, recipe
from flair_ranker.training.attempt import RunState
from flair_ranker.training.building import Candidate, build, ranking_plugin
from flair_ranker.training.calibration import calibrate_on, can_calibrate
from flair_ranker.training.checkpoints import CHECKPOINT, load_checkpoint
from flair_ranker.training.corpus import build_corpus
from flair_ranker.training.divergence import DivergedError, LateDivergenceError
from flair_ranker.training.evaluation import evaluated, metric_name
from flair_ranker.training.log_file import log_to
from flair_ranker.training.model import BuiltModel
from flair_ranker.training.options import check_trainer_options, splits_trained_on
from flair_ranker.training.plugins import half_precision
from flair_ranker.training.retrying import free, train
from flair_ranker.training.schedule import Limit
from flair_ranker.training.trainer import Trainer
from flair_ranker.version import versions

_RETRIES = 2
_THRESHOLDS_FROM_DEV = "The thresholds were chosen on dev, so its score is somewhat too high. Give a test split."


def run_key(candidate: Candidate, tasks: TaskSet, options: Mapping[str, Any], weights: str) -> str:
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
            candidate.layers.top_layer,
            candidate.layers.frozen,
            tasks.seed,
            data,
            settings,
            candidate.options.as_plain_data(),
            neighbours,
            candidate.limit and candidate.is_head_only,
        ]
    )


def fine_tune(
    folder: Path, candidate: Candidate, tasks: TaskSet, options: Mapping[str, Any], log_file: Path | None = None
) -> FineTuneResult:
    """Train, save and evaluate a model. Where its limit leaves no time for steps, only a head is fitted.

    Args:
        folder: For this run alone. It goes on from a checkpoint there, if that is of the same run.
        candidate: What to train.
        tasks: The data.
        options: The user's, for Flair's trainer.
        log_file: By default training.log in the folder.
    """
    check_trainer_options(options, fine_tunes=candidate.encoder.is_trainable)
    warnings = []
    if not candidate.is_head_only:
        try:
            return _run(folder, candidate, tasks, options, log_file)
        except OutOfTimeError:
            log.info("The model is slower than its estimate, and would get too few steps")
        except LateDivergenceError as divergence:
            assert candidate.limit is not None
            if candidate.limit.budget.left < candidate.limit.head_seconds:
                raise
            warnings.append(str(divergence))
    warnings += head_only.unused_options(candidate, options)
    result = _run(folder, head_only.as_head(candidate, tasks), tasks, head_only.trainer_options(options), log_file)
    return replace(result, warnings=(*result.warnings, *warnings))


def _run(
    folder: Path, candidate: Candidate, tasks: TaskSet, options: Mapping[str, Any], log_file: Path | None
) -> FineTuneResult:
    built = build(candidate, tasks)
    candidate = replace(candidate, layers=built.layers)
    key = run_key(candidate, tasks, options, built.encoder.fingerprint() or _digest_of(built.model))
    state = _state_in(folder, key, candidate, options)
    is_logged = options.get("create_file_logs", True) and is_main_process()
    with log_to((log_file or folder / LOG) if is_logged else None, append=state.checkpoint is not None):
        head = _head_of(built, tasks) if few_labels.applies(candidate, tasks, options) else None
        if head is not None and head.plain is not None:
            try:
                return _with_few_labels(folder, candidate, built, head, tasks)
            except Exception as error:
                if not isinstance(error, DivergedError) and not is_out_of_memory(error):
                    raise
                log.warning(f"The recipe for few labels failed, so the default one takes over. {explain(error)}")
            free(built.model)
            built = build(candidate, tasks)
        return _with_flairs_loop(candidate, built, tasks, options, state)


def _with_flairs_loop(
    candidate: Candidate, built: BuiltModel, tasks: TaskSet, options: Mapping[str, Any], state: RunState
) -> FineTuneResult:
    folder = state.folder
    resumed = state.checkpoint is not None
    built, arguments, outcome = train(candidate, built, tasks, options, state)
    path = folder / (BEST if (folder / BEST).exists() else FINAL)
    result = _result(candidate, built, outcome.tasks, path, options)
    result = replace(
        result,
        learning_rate=arguments["learning_rate"],
        interrupted=outcome.interrupted,
        steps=len(state.notes["losses"]),
        resumed=resumed,
        warnings=tuple(outcome.warnings),
    )
    answered = {}
    try:
        if not outcome.interrupted and len(tasks) == 1 and "dev" not in splits_trained_on(options):
            answered = _calibrated(candidate, built, tasks, result.path)
        result = evaluated(result, tasks, folder, options, answered=answered)
    except KeyboardInterrupt:
        warnings = (*result.warnings, "The model's evaluation was interrupted.")
        result = replace(result, interrupted=True, warnings=warnings)
    if (
        answered
        and answered["dev"].head.labeller.thresholds
        and "test" not in tasks[0].splits
        and not result.interrupted
    ):
        result = replace(result, warnings=(*result.warnings, _THRESHOLDS_FROM_DEV))
    _note_training_data(result, outcome.tasks, options)
    return result


def _calibrated(candidate: Candidate, built: BuiltModel, tasks: TaskSet, path: Path | None) -> dict[str, Split]:
    """Calibrate a classifier on dev, and save it again. Gives its answers there, or nothing for any other model."""
    head = _head_of(built, tasks)
    dev = tasks[0].splits.get("dev", [])
    if not can_calibrate(head, dev, candidate.options.model):
        return {}
    with isolated(tasks.seed):
        answers = calibrate_on(head, tasks[0].metric, dev)
    if path is not None and is_main_process():
        save_whole(path, built.model.save)
    return {"dev": answers}


def _with_few_labels(
    folder: Path, candidate: Candidate, built: BuiltModel, head: Head, tasks: TaskSet
) -> FineTuneResult:
    rate = contrastive.rate_for(len(tasks[0].splits["train"]), recipe.default_learning_rate(built))
    use_amp = fastest_precision(flair.device) is Precision.BFLOAT16
    with isolated(tasks.seed), heap_kept():
        fitted = few_labels.fit(head, tasks[0], rate, half_precision(use_amp))
    if not fitted.steps:
        candidate = replace(candidate, layers=replace(candidate.layers, frozen=-1))
        rate = 0.0
    trainer = Trainer(built, build_corpus(tasks, in_memory=False))
    trainer.start_card(ranking_plugin(candidate, tasks), learning_rate=rate, use_amp=use_amp, loss="contrastive")
    save_whole(folder / FINAL, built.model.save)

    result = _result(candidate, built, tasks, folder / FINAL, {})
    result = replace(
        result,
        learning_rate=rate,
        steps=fitted.steps,
        reason=fitted.reason,
        seconds=fitted.seconds,
        warnings=tuple(fitted.warnings),
    )
    _note_training_data(result, tasks, {})
    answered = {} if fitted.out_of_fold is None else {OUT_OF_FOLD: fitted.out_of_fold}
    result = evaluated(result, tasks, folder, {}, answered=answered)
    if result.evaluation is None:
        return result
    return replace(result, head_score=evaluate([fitted.frozen_head[result.evaluation.method]]).score)


def _head_of(built: BuiltModel, tasks: TaskSet) -> Head:
    return Head(built.model, TaskRecord.of(tasks[0]))


def _result(
    candidate: Candidate, built: BuiltModel, trained_on: TaskSet, path: Path, options: Mapping[str, Any]
) -> FineTuneResult:
    """As yet without scores, and without how the training went."""
    layers = candidate.layers
    return FineTuneResult(
        model=built.model.eval(),
        base_model=candidate.name,
        path=path if path.exists() else None,
        metric=metric_name(trained_on, options),
        dev_score=None,
        test_score=None,
        learning_rate=0.0,
        confusion={},
        top_layer=int(layers.top_layer),
        frozen=layers.frozen,
        analysis=layers.analysis,
        data=trained_on.report,
        versions=versions(),
        head_only=layers.frozen is not None or not built.encoder.is_fine_tuned,
        interrupted=False,
        train_examples={data.label_type: len(data.splits["train"]) for data in trained_on},
        ranking=candidate.ranking,
    )


def _note_training_data(result: FineTuneResult, trained_on: TaskSet, options: Mapping[str, Any]) -> None:
    """The note holds the checksum of the model's file, which must be final."""
    if result.path is not None and is_main_process():
        TrainingData.of(trained_on, splits_trained_on(options)).save_beside(result.path)


def _state_in(folder: Path, key: str, candidate: Candidate, options: Mapping[str, Any]) -> RunState:
    """That of the run's checkpoint. Without one, the folder is emptied for a new run."""
    checkpoint = None if options.get("multi_gpu") else load_checkpoint(folder, key)
    if checkpoint is not None:
        return RunState(folder, key, checkpoint["notes"], checkpoint)
    if (folder / CHECKPOINT).exists():
        log.warning("The checkpoint in the base path is of a run with another model, data or options, and is removed.")
    _empty(folder)
    limit = candidate.limit or Limit()
    return RunState(folder, key, {"retries": _RETRIES, "lowered": {}, "losses": [], **limit.notes})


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
