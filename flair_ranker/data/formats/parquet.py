"""Parquet."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import datasets
import pyarrow
import pyarrow.parquet

from flair_ranker.data.features import with_class_names
from flair_ranker.data.files import File
from flair_ranker.data.formats.base import Evidence, Format
from flair_ranker.data.tables.table import Layout, ReadOptions, Row, Rows
from flair_ranker.errors import RankerValueError

_ROWS_AT_ONCE = 1000
_BUFFER_BYTES = 2**20


def _read(file: File, options: ReadOptions) -> Rows:
    return Rows(partial(_rows, file), "record")


def _rows(file: File, layout: Layout) -> Iterator[Row]:
    with file.open() as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(stream, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            features = _features(parquet.schema_arrow)
            records = (record for batch in parquet.iter_batches(_ROWS_AT_ONCE) for record in batch.to_pylist())
            for number, record in enumerate(records, start=1):
                yield Row({name: with_class_names(cell, features.get(name)) for name, cell in record.items()}, number)
        except (pyarrow.ArrowException, OSError) as error:
            raise RankerValueError(f"This is not a readable Parquet file ({error}). Save it again.") from error


def _features(schema: Any) -> Any:
    try:
        return datasets.Features.from_arrow_schema(schema)
    except ValueError:  # A column of a type that `datasets` lacks, so the file is not one that it saved.
        return {}


FORMATS = [Format("parquet", Evidence.SIGNATURE, lambda file: file.start.startswith(b"PAR1"), _read, options=())]
