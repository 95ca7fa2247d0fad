"""The two kinds of candidate: a pretrained transformer by name, and a Flair embeddings object."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from flair_ranker.data.source import Query
from flair_ranker.extraction.checkpoints import Checkpoint, LoadOptions, look_up
from flair_ranker.extraction.embeddings import load_embeddings, release
from flair_ranker.extraction.extractor import Extractor
from flair_ranker.extraction.frozen import Frozen, FrozenExtractor
from flair_ranker.tasks.workload import Workload

Candidate = Checkpoint | Frozen


def resolve(model: str | Frozen, workload: Workload, options: LoadOptions, revision: str | None = None) -> Candidate:
    """Raises at once for most models that cannot work."""
    if isinstance(model, Frozen):
        return model.check(needs_words=workload.needs_words)
    return look_up(model, options, revision)


@contextmanager
def extractor_for(candidate: Candidate, workload: Workload, queries: Sequence[Query]) -> Iterator[Any]:
    """An `Extractor`, or its stand-in for an embeddings object."""
    if isinstance(candidate, Frozen):
        yield FrozenExtractor(candidate, queries)
        return
    texts = [query.text for query in workload.queries()]
    embeddings = load_embeddings(
        candidate, texts, words=workload.needs_words, documents=workload.needs_texts, layers="all", fine_tune=False
    )
    try:
        yield Extractor(embeddings, queries)
    finally:
        release(embeddings)
