"""The folder that a run writes to. A run works in a subfolder, and its files replace earlier ones only when it ends."""

import errno
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from filelock import FileLock, Timeout
from flair.distributed_utils import is_main_process

from flair_ranker.disk import file_digest, move, writable_folder
from flair_ranker.errors import RankerError, RankerValueError, option
from flair_ranker.log import log, printable
from flair_ranker.results import storage
from flair_ranker.results.public import FineTuneResult
from flair_ranker.results.run_files import (
    BEST,
    EARLIER_LOG,
    FINAL,
    INTERRUPTED,
    LOG,
    RANKING,
    VERSION,
    WORK_FOLDER,
    is_run_file,
    read_manifest,
    write_manifest,
)
from flair_ranker.training.checkpoints import CHECKPOINT

_PREDICTIONS = ("dev.tsv", "test.tsv", "cross_validation.tsv", "loss.tsv")
_WRITE_FAULTS = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS, errno.EIO)


class BasePath:
    """Get one from `open_base_path`.

    Attributes:
        folder: The user's base path.
        work: The subfolder in which a run writes until it ends.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.work = folder / WORK_FOLDER
        # Noted now, because the log that vouches for them is about to be replaced.
        self._ours = {path.name for path in folder.iterdir() if is_run_file(path)}
        self._manifest = read_manifest(folder)
        if self._manifest.get("version", VERSION) != VERSION:
            raise RankerValueError(
                f"A later release of flair-ranker wrote to {str(folder)!r}. Upgrade, or choose another "
                f"{option('base_path')}."
            )
        self._is_finished = self._manifest.get("finished", True)
        self._has_model = self._is_finished and any((folder / name).exists() for name in (FINAL, BEST))

    def check(self) -> None:
        """Refuse a folder in which a run would replace the user's data. A model or a ranking of theirs is set aside."""
        protected = [*_PREDICTIONS, LOG, EARLIER_LOG, RANKING]
        if self._has_model and LOG in self._ours and not self._manifest:
            # Flair's trainer wrote here, as `ModelSelector.trainer` lets it. Its predictions are set aside too.
            protected = [EARLIER_LOG, RANKING]
        for name in protected:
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
        """Move the work folder's files into place, and the model from wherever it is. Each by one rename.

        Returns:
            The result, with the model's new path.
        """
        for folder in filter(Path.is_dir, self.work.iterdir()):  # A plugin's.
            shutil.copytree(folder, self.folder / folder.name, dirs_exist_ok=True)
        if result.ranking is not None and result.path is not None:
            result.ranking.save(self.work / RANKING)
        files = {path.name: path for path in self.work.iterdir() if path.is_file() and path.name != CHECKPOINT}
        name = ""
        if result.path is not None:
            name = result.path.name
            files[name] = result.path
        if result.interrupted and BEST in files:  # A run that goes on still needs it.
            files[BEST] = Path(shutil.copyfile(files[BEST], self.work / "copy.tmp"))
        if result.interrupted and self._has_model:
            target = self.folder / INTERRUPTED if result.resumed else self._unused(INTERRUPTED)
            return replace(result, path=move(files[name], target) if name else None)
        self._make_room(files, has_model=bool(name), finished=not result.interrupted)
        for moved in sorted(files, key=RANKING.__eq__):  # The ranking last, so that it never describes another model.
            move(files[moved], self.folder / moved)
        if name:
            for stale in (self._ours & {*_PREDICTIONS, FINAL, BEST}) - files.keys() | {EARLIER_LOG}:
                (self.folder / stale).unlink(missing_ok=True)
        if not result.interrupted:
            shutil.rmtree(self.work)
        return replace(result, path=self.folder / name if name else None)

    def _make_room(self, files: Mapping[str, Path], *, has_model: bool, finished: bool) -> None:
        """The manifest gets the old checksums and the new, so that it is true wherever a kill comes."""
        checksums = {name: [file_digest(file)] for name, file in files.items()}
        replaced = {*files, RANKING} if has_model else {*files}
        for name in replaced - self._ours:
            path = self.folder / name
            if path.is_file() and [file_digest(path)] != checksums.get(name):
                kept = path.replace(self._unused(f"earlier-{name}"))
                log.warning(
                    printable(f"No run is known to have written {name} as it is, so it is kept as {kept.name}.")
                )
        for name in self._ours - {LOG, EARLIER_LOG}:
            if (self.folder / name).is_file():
                checksums.setdefault(name, []).append(file_digest(self.folder / name))
        write_manifest(self.folder, checksums, finished=finished if has_model else self._is_finished)
        if has_model:
            (self.folder / RANKING).unlink(missing_ok=True)

    def _unused(self, name: str) -> Path:
        first = self.folder / name
        numbered = (first.with_stem(f"{first.stem}-{number}") for number in count(2))
        return next(path for path in chain([first], numbered) if not os.path.lexists(path))


@contextmanager
def open_base_path(base_path: str | os.PathLike[str]) -> Iterator[BasePath]:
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
        base.check()
        try:
            yield base
        except OSError as error:
            is_ours = error.filename and Path(os.fsdecode(error.filename)).resolve().is_relative_to(folder.resolve())
            if not is_ours and (error.filename or error.errno not in _WRITE_FAULTS):
                raise
            raise RankerError(
                f"Cannot write to {option('base_path')} {str(folder)!r}: {error.strerror or error}. An earlier model "
                "there is unchanged. Make room, or choose another folder."
            ) from error
        finally:
            can_go_on = any(path.suffix == ".pt" or path.is_dir() for path in base.work.glob("*"))
            if is_main_process() and not can_go_on:
                shutil.rmtree(base.work, ignore_errors=True)
