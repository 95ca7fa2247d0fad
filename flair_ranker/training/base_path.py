"""The folder that a training run writes to."""

import os
from pathlib import Path

from flair_ranker.disk import writable_folder
from flair_ranker.errors import RankerValueError, option


def output_folder(base_path: str | os.PathLike[str]) -> Path:
    """Flair writes its predictions to dev.tsv and test.tsv, which are also common names for the data itself."""
    if not isinstance(base_path, str | os.PathLike):
        raise RankerValueError(
            f"{option('base_path')} must be the folder to save the model in; got a {type(base_path).__name__}. "
            "The call is fine_tune(base_path, choice)."
        )
    folder = writable_folder(base_path, "base_path")
    is_earlier_run = any((folder / name).exists() for name in ("training.log", "final-model.pt", "best-model.pt"))
    if not is_earlier_run and (taken := [name for name in ("dev.tsv", "test.tsv") if (folder / name).exists()]):
        raise RankerValueError(
            f"Training would overwrite {taken[0]!r} in {option('base_path')} {str(folder)!r}. Choose another."
        )
    return folder
