"""The source behind whatever a caller gives as labelled data."""

import os
from typing import Any

from flair_ranker.data.any_source import open_source
from flair_ranker.data.formats import registry
from flair_ranker.data.source import Origin, Source
from flair_ranker.data.tables.frames import is_frame
from flair_ranker.data.tables.roles import Chosen
from flair_ranker.data.tables.table import ReadOptions


def open_data(
    data: Any,
    label_type: str | None,
    task: str | None,
    columns: Chosen,
    options: ReadOptions | None = None,
    trained: Origin | None = None,
) -> Source:
    """Open labelled data of any kind.

    Args:
        data: A path, the name of a data set, a DataFrame, a Flair corpus or a `datasets` table.
        label_type: The labels to read, or the name to give them.
        task: The task that the labels are for, if it is known.
        columns: Those that the user named.
        options: How to read files.
        trained: The columns of a model that is to be scored on the data.
    """
    options = options or ReadOptions()
    if isinstance(data, str | os.PathLike) or is_frame(data):
        # It imports `datasets`, which takes a second that a Flair corpus need not pay.
        from flair_ranker.data.opening import open_path

        return open_path(data, label_type, task, options, columns, trained)
    registry.refuse_unused(options, "a corpus in memory", *registry.FILE_OPTIONS)
    return open_source(data, label_type, task, columns, trained)
