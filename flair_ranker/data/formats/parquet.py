"""Parquet."""

from typing import Any

import datasets
import pyarrow
import pyarrow.parquet

from flair_ranker.data.features import with_class_names
from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.tables.table import ReadOptions, Table
from flair_ranker.errors import RankerValueError


def _read(file: File, options: ReadOptions) -> Table:
    try:
        table = pyarrow.parquet.read_table(pyarrow.BufferReader(file.data()))
    except (pyarrow.ArrowException, OSError) as error:
        raise RankerValueError(f"This is not a readable Parquet file ({error}). Save it again.") from error
    try:
        features: Any = datasets.Features.from_arrow_schema(table.schema)
    except ValueError:  # A column of a type that `datasets` lacks, so the file is not one that it saved.
        features = {}
    return Table({name: with_class_names(table[name].to_pylist(), features.get(name)) for name in table.column_names})


FORMATS = [Format("parquet", Evidence.SIGNATURE, lambda file: file.start.startswith(b"PAR1"), _read, options=())]
