"""The source behind a corpus that is already in memory."""

from typing import Any

from flair.data import Corpus

from flair_ranker.data.flair_source import FlairSource
from flair_ranker.data.source import Source
from flair_ranker.errors import RankerValueError, option


def open_source(corpus: Any, label_type: str | None, task: str | None = None, **columns: str | int | None) -> Source:
    """`columns` are the three column options, which only a `datasets` table has."""
    if label_type is not None and (not isinstance(label_type, str) or not label_type):
        raise RankerValueError(
            f"{option('label_type')} must be the name of one label type, such as 'ner'; got {label_type!r}."
        )
    if isinstance(corpus, Corpus):
        if given := [name for name, column in columns.items() if column is not None]:
            raise RankerValueError(
                f"{option(given[0])} is for `datasets` input. For a Flair corpus, use {option('label_type')}."
            )
        return FlairSource(corpus, label_type)

    import datasets  # Takes a second, which a Flair corpus need not pay.

    from flair_ranker.data.any_dataset import open_dataset

    if isinstance(corpus, datasets.Dataset | datasets.DatasetDict):
        return open_dataset(corpus, label_type, task, **columns)
    if isinstance(corpus, datasets.IterableDataset | datasets.IterableDatasetDict):
        raise RankerValueError(
            "This is an IterableDataset, which streams its rows, and ranking needs to count and sample them. Load it "
            "without streaming=True, or pass a part of one split: Dataset.from_list(list(stream.take(10_000)))."
        )
    raise RankerValueError(
        f"corpus must be a Flair Corpus, or a datasets Dataset or DatasetDict; got {type(corpus).__name__}. "
        "Wrap sentences as Corpus(train=sentences, sample_missing_splits=False), a DataFrame as "
        "Dataset.from_pandas(frame), and open a name or a file with datasets.load_dataset."
    )
