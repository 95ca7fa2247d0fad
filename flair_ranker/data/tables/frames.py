"""A pandas DataFrame as the rows of a file."""

import sys
from collections.abc import Iterator
from typing import Any

from flair_ranker.data.tables.grid import unique_names
from flair_ranker.data.tables.table import Layout, Row, Rows
from flair_ranker.errors import counted


def is_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # Whoever has a DataFrame has imported it.
    return pandas is not None and isinstance(data, pandas.DataFrame)


def rows_of_frame(frame: Any) -> Rows:
    """Each row's place is its label in the index. An index with a name is also a column, as it is in a saved file."""
    import pandas

    def plain(cell: Any) -> Any:
        if hasattr(cell, "tolist"):
            cell = cell.tolist()  # NumPy's arrays and numbers.
        if isinstance(cell, list | tuple | set):
            return list(map(plain, cell))
        if isinstance(cell, dict):
            return {key: plain(value) for key, value in cell.items()}
        return None if pandas.isna(cell) else cell

    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True).set_axis(frame.index)
    names = unique_names(list(map(str, frame.columns)))

    def rows(layout: Layout) -> Iterator[Row]:
        for label, *cells in frame.itertuples(name=None):
            yield Row(dict(zip(names, map(plain, cells), strict=True)), label)

    is_named = names != list(map(str, range(len(names))))
    return Rows(rows, "row", named=is_named, detected=[counted(len(names), "column")])
