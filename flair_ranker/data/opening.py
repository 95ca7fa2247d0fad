"""The source behind a path or a name. Reading files needs no Flair, which takes seconds to import."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flair_ranker.data import assembly
from flair_ranker.data.formats import registry
from flair_ranker.data.source import Source
from flair_ranker.data.tables.table import ReadOptions
from flair_ranker.errors import RankerValueError


def open_path(
    path: str | os.PathLike[str],
    label_type: str | None,
    task: str | None,
    options: ReadOptions,
    columns: Mapping[str, Any],
) -> Source:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise RankerValueError(f"path must be a file, a folder or the name of a data set; got {path!r:.80}.")
    registry.check_options(options)
    location = Path(os.path.expanduser(path))
    if os.path.exists(location) and not _is_saved_dataset(location):
        roles = {name.removesuffix("_column"): column for name, column in columns.items()}
        return assembly.read_path(location, label_type, task, options, **roles)
    from flair_ranker.data import by_name
    from flair_ranker.data.any_source import open_source

    registry.refuse_unused(options, "a data set given by name", "format", "encoding", "separator", "header")
    return open_source(by_name.fetch(os.fspath(path)), label_type, task, **columns)


def _is_saved_dataset(path: Path) -> bool:
    return (path / "dataset_dict.json").is_file() or ((path / "state.json").is_file() and any(path.glob("*.arrow")))
