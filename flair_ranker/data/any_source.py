"""The source behind a corpus that is already in memory."""

from typing import Any

from flair.data import Corpus

from flair_ranker.data.flair_source import FlairSource
from flair_ranker.data.source import Origin, Source
from flair_ranker.data.tables.roles import Chosen
from flair_ranker.errors import RankerValueError, option


class SourceCorpus(Corpus):
    """A Flair corpus that was read from a source, which knows more than its sentences do."""

    def _unchanged_source(self) -> Source | None:
        """None once a split has been replaced, as `downsample` does."""
        raise NotImplementedError


def open_source(
    corpus: Any,
    label_type: str | None,
    task: str | None = None,
    columns: Chosen | None = None,
    trained: Origin | None = None,
) -> Source:
    """`trained` has the columns of a model that is to be scored on the data."""
    columns = columns or Chosen()
    if label_type is not None and (not isinstance(label_type, str) or not label_type):
        raise RankerValueError(
            f"{option('label_type')} must be the name of one label type, such as 'ner'; got {label_type!r}."
        )
    if isinstance(corpus, Corpus):
        given = [role for role, column in columns._asdict().items() if column is not None]
        if given:
            raise RankerValueError(
                f"{option(f'{given[0]}_column')} is for a table. For a Flair corpus, use {option('label_type')}."
            )
        source = corpus._unchanged_source() if isinstance(corpus, SourceCorpus) else None
        if source is not None and label_type in (None, source.label_type):
            return source
        return FlairSource(corpus, label_type)

    import datasets  # Takes a second, which a Flair corpus need not pay.

    from flair_ranker.data.any_dataset import open_dataset

    if isinstance(corpus, datasets.Dataset | datasets.DatasetDict):
        return open_dataset(corpus, label_type, task, columns, trained)
    if isinstance(corpus, datasets.IterableDataset | datasets.IterableDatasetDict):
        raise RankerValueError(
            "This is an IterableDataset, which streams its rows, and ranking needs to count and sample them. Load it "
            "without streaming=True, or pass a part of one split: Dataset.from_list(list(stream.take(10_000)))."
        )
    raise RankerValueError(
        "corpus must be a path, a DataFrame, a Flair Corpus, or a datasets Dataset or DatasetDict; got "
        f"{type(corpus).__name__}. Wrap sentences as Corpus(train=sentences, sample_missing_splits=False)."
    )
