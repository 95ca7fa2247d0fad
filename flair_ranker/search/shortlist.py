"""Fine-tunes the first few models of a ranking, chooses on dev, and tests only the winner."""

import math
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import flair
from flair.distributed_utils import is_main_process

from flair_ranker.data.carving import set_aside
from flair_ranker.disk import replacing, writable_folder
from flair_ranker.encoders.runtime.hardware import choose_device
from flair_ranker.errors import RankerError, RankerValueError, option
from flair_ranker.execution.backends import open_backend
from flair_ranker.execution.local import Backend
from flair_ranker.inference.predictor import Predictor
from flair_ranker.inference.training_data import TRAINING_DATA
from flair_ranker.inference.unpickling import load_model
from flair_ranker.isolation import isolated
from flair_ranker.log import log, printable
from flair_ranker.results.public import FineTuneResult
from flair_ranker.results.records import Finalist
from flair_ranker.results.run_files import BEST, FINAL, LOG
from flair_ranker.search import finalists
from flair_ranker.search.finalists import FinalistRecord
from flair_ranker.search.pool import reported
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training import run
from flair_ranker.training.base_path import BasePath
from flair_ranker.training.building import Pick
from flair_ranker.training.evaluation import evaluated, is_lower_better
from flair_ranker.training.options import TrainOptions
from flair_ranker.version import versions


def fine_tune_best(base: BasePath, picks: Sequence[Pick], tasks: TaskSet, options: TrainOptions) -> FineTuneResult:
    """`picks` are best first. A single one on this machine needs no shortlist."""
    picks, is_local = picks[: options.top_k], options.backend == "local"
    _warn_if_raced(picks)
    with isolated(tasks.seed, choose_device(options.device if is_local else None)):
        if len(picks) == 1 and is_local:
            result = run.fine_tune(base.work, picks[0], tasks, options.trainer, base.start_log())
            result = base.publish(result) if is_main_process() else result
        else:
            with open_backend(options.backend, options.device) as backend:
                result = Shortlist(base, picks, tasks, options.trainer).run(backend)
    result.model.to(flair.device)
    return replace(result, predictor=Predictor(result.model, result.path))


def _warn_if_raced(picks: Sequence[Pick]) -> None:
    ranking, names = picks[0].ranking, {pick.encoder.name for pick in picks}
    if len(picks) < 2 or ranking is None:
        return
    if early := [e.model for e in ranking if e.model not in names and e.examples < ranking.best.examples]:
        message = f"A race settles only first place, and {early[0]} left it early. For a surer shortlist, rank with"
        warnings.warn(printable(f"{message} {option('strategy', 'full')}."), stacklevel=4)


class Shortlist:
    def __init__(self, base: BasePath, picks: Sequence[Pick], tasks: TaskSet, options: Mapping[str, Any]):
        self._base, self._tasks, self._options = base, tasks, options
        self._picks = {pick.encoder.name: pick for pick in picks}
        self._training = _for_training(tasks, options, must_choose=len(picks) > 1)
        self._keys: dict[str, str | None] = {}
        self._records: dict[str, FinalistRecord] = {}
        self._failures: dict[str, str] = {}
        self._is_bad_input = True  # Whether every failure so far was.

    def run(self, backend: Backend) -> FineTuneResult:
        self._recall()
        resumed = set(self._records)
        self._train([name for name in self._picks if name not in self._records | self._failures], backend)
        # An earlier call that had other finalists may have removed the weights of this one's winner.
        while (
            model := self._records[winner := self._winner()].model_in(self._folder(winner), self._base.folder)
        ) is None:
            if winner not in resumed:
                raise RankerError(f"The model in {str(self._folder(winner))!r} changed after training. Train again.")
            resumed.remove(winner)
            del self._records[winner]
            self._train([winner], backend)
        result = self._base.publish(self._result(winner, model, resumed))
        for name in self._records:
            for weights in (FINAL, BEST):
                (self._folder(name) / weights).unlink(missing_ok=True)
        return result

    def _result(self, winner: str, model: Path, resumed: set[str]) -> FineTuneResult:
        record, pick, work = self._records[winner], self._picks[winner], self._base.work
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        for name in (LOG, "loss.tsv", "dev.tsv", TRAINING_DATA):
            if (self._folder(winner) / name).is_file():
                shutil.copyfile(self._folder(winner) / name, work / name)
        with isolated(self._tasks.seed):
            trained = load_model(model, trust_remote_code=True)  # Its checksum is that of the finalist's own run.
        went_on, doubts = finalists.notes_of(self._folder(winner))
        result = FineTuneResult(
            model=trained,
            base_model=winner,
            path=model,
            metric=record.metric,
            dev_score=record.dev_score,
            test_score=None,
            learning_rate=record.learning_rate,
            top_layer=record.top_layer,
            frozen=record.frozen,
            analysis=pick.layers.analysis,
            data=self._tasks.report,
            versions=versions(),
            confusion={},
            head_only=record.frozen is not None or not pick.encoder.is_fine_tuned,
            interrupted=False,
            resumed=went_on and winner not in resumed,
            warnings=doubts,
            finalists=tuple(self._finalist(name, name in resumed) for name in self._picks if len(self._picks) > 1),
            ranking=pick.ranking,
        )
        if any("test" in data.splits for data in self._tasks) and not self._options.get("train_with_test"):
            return evaluated(result, self._tasks, work, self._options, ["test"])
        return evaluated(result, self._training, work, self._options, ["dev"])

    def _folder(self, name: str) -> Path:
        return finalists.folder_of(self._base.folder, name)

    def _recall(self) -> None:
        for name, pick in self._picks.items():
            try:
                self._keys[name] = finalists.key_of(pick, self._training, self._options)
            except Exception as error:
                self._fail(name, error)
                continue
            if (record := FinalistRecord.load(self._folder(name), self._keys[name])) is not None:
                self._records[name] = record
                log.info(printable(f"{name} was trained earlier, and is not trained again"))

    def _train(self, names: Sequence[str], backend: Backend) -> None:
        calls: dict[str, Callable[[], Any]] = {}
        for name in names:
            train = partial(finalists.train, self._folder(name)) if backend.is_local else finalists.train_elsewhere
            calls[name] = partial(train, self._picks[name], self._training, self._options, self._keys[name])
        for name, outcome in backend.run(calls):
            if isinstance(outcome, OSError):  # A full disk is no fault of this model.
                raise outcome
            if isinstance(outcome, Exception):
                self._fail(name, outcome)
                continue
            record, files = (outcome, {}) if backend.is_local else outcome
            folder = writable_folder(self._folder(name), "base_path")
            for file, content in files.items():
                with replacing(folder / file) as draft:
                    draft.write_bytes(content)
            record.save(folder)
            self._records[name] = record
            log.info(printable(f"{name} is trained. Its dev {record.metric} is {record.dev_score}"))

    def _fail(self, name: str, error: Exception) -> None:
        self._failures[name] = reported(name, error)
        self._is_bad_input &= isinstance(error, RankerValueError)

    def _winner(self) -> str:
        """A tie goes to the ranking's order."""
        if not self._records:
            causes = [printable(f"  {name}: {reason}") for name, reason in self._failures.items()]
            kind = RankerValueError if self._is_bad_input else RankerError
            raise kind("\n".join(["No model could be fine-tuned.", *causes]))
        sign = -1 if is_lower_better(self._tasks, self._options) else 1
        scores = {name: self._records[name].dev_score for name in self._picks if name in self._records}
        return max(scores, key=lambda name: -math.inf if (score := scores[name]) is None else sign * score)

    def _finalist(self, name: str, resumed: bool) -> Finalist:
        estimate = self._picks[name].estimate
        if (record := self._records.get(name)) is None:
            return Finalist(model=name, estimate=estimate, failure=self._failures[name])
        return Finalist(
            model=name,
            estimate=estimate,
            dev_score=record.dev_score,
            learning_rate=record.learning_rate,
            top_layer=record.top_layer,
            frozen=record.frozen,
            resumed=resumed,
        )


def _for_training(tasks: TaskSet, options: Mapping[str, Any], *, must_choose: bool) -> TaskSet:
    """Without test, unless that is to be trained on, and with a dev split to choose on."""
    kept = ("train", "dev", "test") if options.get("train_with_test") else ("train", "dev")
    splits = {data: {name: rows for name, rows in data.splits.items() if name in kept} for data in tasks}
    lacking = [data for data in tasks if must_choose and "dev" not in splits[data]]
    # All tasks at once, or one would train the shared encoder on another's dev texts.
    rows = [(data, example) for data in lacking for example in data.splits["train"]]
    texts = [example.group for _, example in rows]
    classes = [[f"{data.label_type} {name}" for name in data.task.classes(example.target)] for data, example in rows]
    aside = {texts[row] for row in set_aside(texts, classes, 1, tasks.seed)[0]}
    for data in lacking:
        train = data.splits["train"]
        splits[data]["train"] = [example for example in train if example.group not in aside]
        splits[data]["dev"] = dev = [example for example in train if example.group in aside]
        if not 2 <= len(dev) < len(train):
            raise RankerValueError(
                f"{option('top_k')} chooses on a dev split, and {len(train)} train examples are too few to set "
                "one aside. "
                f"Give a dev split, or leave {option('top_k')} out."
            )
        log.warning(f"No dev split to choose on: {len(dev):,} train examples are set aside (seed {data.seed})")
    return TaskSet([data.without_source(splits=own) for data, own in splits.items()])
