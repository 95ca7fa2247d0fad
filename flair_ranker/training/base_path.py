"""The folder that a run writes to. A run works in a subfolder, and its files replace earlier ones only when it ends."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from flair.distributed_utils import is_main_process

from flair_ranker.disk import writable_folder
from flair_ranker.errors import RankerError, RankerValueError, option
from flair_ranker.results import storage
from flair_ranker.results.public import FineTuneResult, Ranking
from flair_ranker.results.run_files import BEST, BEST_MARK, EARLIER_LOG, FINAL, INTERRUPTED, LOG, RANKING, is_run_file
from flair_ranker.training.checkpoints import CHECKPOINT
from flair_ranker.training.options import TrainOptions

_RESULTS = (FINAL, "dev.tsv", "test.tsv", "loss.tsv")


class BasePath:
    def __init__(self, folder: Path) -> None:
        self.folder, self.work = folder, folder / "unfinished-run"
        # Noted now, because the log that vouches for them is about to be replaced.
        self._ours = {path.name for path in folder.iterdir() if is_run_file(path)}
        self._has_model = bool(self._ours & {FINAL, BEST})

    def check(self, *more: str) -> None:
        """Refuse a folder in which a run would replace a file that no run wrote."""
        for name in (*_RESULTS, LOG, EARLIER_LOG, RANKING, *more):
            path = self.folder / name
            if os.path.lexists(path) and name not in self._ours and not (name == RANKING and storage.is_ranking(path)):
                raise RankerValueError(
                    f"Training would overwrite {name!r} in {option('base_path')} {str(self.folder)!r}, which "
                    "flair-ranker did not write. Choose another folder, or move the file."
                )

    def start_log(self) -> Path:
        """The log of a finished model is set aside until a new model replaces it."""
        if self._has_model and LOG in self._ours and not (self.folder / EARLIER_LOG).exists():
            (self.folder / LOG).replace(self.folder / EARLIER_LOG)
        return self.folder / LOG

    def publish(self, result: FineTuneResult) -> FineTuneResult:
        """Move the work folder's files into place, and the model from wherever it is. Each by one rename."""
        files = {path.name: path for path in self.work.iterdir() if path.is_file() and path.name != CHECKPOINT}
        if result.path is not None:
            files[result.path.name] = result.path
        name = None if result.path is None else result.path.name
        if result.interrupted and BEST in files:  # A run that goes on still needs it.
            files[BEST] = Path(shutil.copyfile(files[BEST], self.work / "copy.tmp"))
        if result.interrupted and self._has_model:
            path = None if name is None else self._move(files[name], INTERRUPTED)
            return replace(result, path=path)
        if name is not None:
            self._set_ranking_aside(result.ranking)
        moved = {own: self._move(file, own) for own, file in files.items()}
        if name is not None:
            for stale in (self._ours & {*_RESULTS, BEST}) - files.keys() | {EARLIER_LOG}:
                (self.folder / stale).unlink(missing_ok=True)
            if BEST in files and is_run_file(self.folder / LOG):
                with (self.folder / LOG).open("a", encoding="utf-8") as file:  # Whatever the level of the logger.
                    file.write(f"Finished {BEST_MARK} as {moved[BEST].name}\n")
            if result.ranking is not None:
                result.ranking.save(self.folder / RANKING)
        if not result.interrupted:
            shutil.rmtree(self.work)
        return replace(result, path=moved.get(name or ""))

    def _move(self, file: Path, name: str) -> Path:
        """A name that the user has taken gets a number."""
        taken = {path.name for path in self.folder.iterdir()} - self._ours
        names = (name if number == 1 else f"{Path(name).stem}-{number}{Path(name).suffix}" for number in count(1))
        return file.replace(self.folder / next(own for own in names if own not in taken))

    def _set_ranking_aside(self, ranking: Ranking | None) -> None:
        """One that describes the model that is being replaced goes with it. One that the user saved here is kept."""
        if not (path := self.folder / RANKING).exists():
            return
        if self._has_model or (ranking is not None and json.loads(path.read_bytes()) == storage.to_document(ranking)):
            path.unlink()
        else:
            self._move(path, f"earlier-{RANKING}")


@contextmanager
def open_base_path(base_path: str | os.PathLike[str], options: TrainOptions) -> Iterator[BasePath]:
    """Checked, and locked for this block. The system drops the lock of a process that dies."""
    if not isinstance(base_path, str | os.PathLike):
        raise RankerValueError(
            f"base_path must be the folder to save the model in; got a {type(base_path).__name__}. "
            "The call is fine_tune(base_path, choice)."
        )
    folder = writable_folder(base_path, "base_path")
    with ExitStack() as stack:
        try:
            if is_main_process():  # With multi_gpu, every process makes the same call.
                stack.enter_context(FileLock(folder / ".flair-ranker.lock", timeout=0))
        except Timeout as error:
            raise RankerError(
                f"Another run is training into {option('base_path')} {str(folder)!r}. Wait for it, or choose another."
            ) from error
        base = BasePath(folder)
        base.check(*[BEST] * (options.trainer.get("use_final_model_for_eval") is False))
        try:
            yield base
        except OSError as error:
            raise RankerError(
                f"Cannot write to {option('base_path')} {str(folder)!r}: {error.strerror or error}. An earlier model "
                "there is unchanged. Make room, or choose another folder."
            ) from error
        finally:
            if is_main_process() and not any(base.work.glob("*.pt")):
                shutil.rmtree(base.work, ignore_errors=True)
