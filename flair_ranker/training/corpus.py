"""The corpus that training sees: the user's examples as new Flair objects, in batches that need little padding.

Flair's trainer writes predictions, vectors and joined pairs onto the sentences that it is given, and crashes on the
rows that ranking skips. So it gets none of the user's own.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from flair.data import ConcatFlairDataset, Corpus, FlairDataset
from flair.datasets import FlairDatapointDataset
from flair.samplers import FlairSampler

from flair_ranker.data.flair_source import text_of
from flair_ranker.data.source import Text
from flair_ranker.encoders.fixes import separator
from flair_ranker.encoders.forward import TOKENS_AT_ONCE
from flair_ranker.tasks.base import Example
from flair_ranker.tasks.task_data import TaskData, TaskSet

_BATCHES_SORTED_TOGETHER = 16


class ExampleDataset(FlairDataset):
    """Builds a data point on each access, which takes far less memory than keeping them."""

    def __init__(self, data: TaskData, examples: Sequence[Example], most: int | None, offset: float) -> None:
        """A text is cut past `most` words, and `offset` is taken from a regression target."""
        self._data = data
        self._examples = examples
        self._most = most
        self._offset = offset

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: int) -> Any:
        example = self._examples[index]
        if self._offset:
            example = replace(example, target=example.target - self._offset)
        return self._data.task.flair_point(example, self._data.label_type, self._most)

    def is_in_memory(self) -> bool:
        return False


def build_corpus(
    tasks: TaskSet, *, in_memory: bool, dev_limit: int | None = None, most: int | None = None, offset: float = 0.0
) -> Corpus:
    """`in_memory` lets Flair keep frozen vectors between epochs. `dev_limit` is for each task."""
    datasets: dict[str, Any] = {}
    for name in ("train", "dev", "test"):
        parts = {}
        for data in tasks:
            examples = data.splits.get(name)
            if examples:
                if name == "dev" and dev_limit is not None and len(examples) > dev_limit:
                    examples = sorted(random.Random(data.seed).sample(examples, dev_limit), key=lambda e: e.text.length)
                lazy = ExampleDataset(data, examples, most, offset)
                parts[data.task_id] = FlairDatapointDataset(list(lazy)) if in_memory else lazy
        if parts:
            # Not a MultiCorpus, which gives a split's examples to the wrong task if another task lacks that split.
            several = len(tasks) > 1
            datasets[name] = ConcatFlairDataset(parts.values(), parts) if several else next(iter(parts.values()))
    return Corpus(**datasets, sample_missing_splits=False)


def subwords(embeddings: Any, texts: Sequence[Text], seen: set[int] | None = None) -> list[int]:
    """How many subwords the model reads for each text. Their ids are added to `seen`.

    Flair tokenizes word by word, so each different word is looked up only once.
    """
    tokenizer = embeddings.tokenizer
    is_whole = embeddings.allow_long_sentences
    cut = (text.up_to(None if is_whole else tokenizer.model_max_length) for text in texts)
    joined = [text.words if text.second is None else (*text.words, separator(embeddings), *text.second) for text in cut]
    words = list({word for text in joined for word in text})
    pieces = tokenizer(
        [[word] for word in words] or [[""]], is_split_into_words=True, add_special_tokens=False, verbose=False
    )
    sizes = dict(zip(words, map(len, pieces["input_ids"]), strict=False))
    special = tokenizer.num_special_tokens_to_add()
    if seen is not None:
        seen.update(tokenizer.all_special_ids, *pieces["input_ids"])
    counts = [special + sum(map(sizes.__getitem__, text)) for text in joined]
    return counts if is_whole else [min(count, tokenizer.model_max_length) for count in counts]


def chunks(embeddings: Any, batch: list[Any], mini_batch_chunk_size: int | None) -> list[list[Any]]:
    """The forward passes of a batch: of `mini_batch_chunk_size` examples, or of about `TOKENS_AT_ONCE` subwords."""
    size = mini_batch_chunk_size
    if size is None:
        room = TOKENS_AT_ONCE // len(batch) - 2 * embeddings.context_length
        if all(len(point.text) < room for point in batch):  # Then it has fewer subwords, too.
            return [batch]
        size = max(
            TOKENS_AT_ONCE // (max(subwords(embeddings, list(map(text_of, batch)))) + 2 * embeddings.context_length), 1
        )
    return [batch[start : start + size] for start in range(0, len(batch), size)]


class SimilarLengthSampler(FlairSampler):
    """A new random order for each epoch, in which the texts of a batch have similar lengths and need little padding."""

    def __init__(self, lengths: Sequence[int], mini_batch_size: int) -> None:
        self._lengths = lengths
        self._batch_size = mini_batch_size

    def __len__(self) -> int:
        return len(self._lengths)

    def __iter__(self) -> Iterator[int]:
        order = torch.randperm(len(self._lengths)).tolist()
        size = self._batch_size
        # Flair cuts the order into batches itself, so the one short batch has to come last.
        whole = len(order) - len(order) % size
        batches = []
        for start in range(0, whole, size * _BATCHES_SORTED_TOGETHER):
            pool = sorted(
                order[start : min(start + size * _BATCHES_SORTED_TOGETHER, whole)], key=self._lengths.__getitem__
            )
            batches += [pool[first : first + size] for first in range(0, len(pool), size)]
        for batch in torch.randperm(len(batches)).tolist():
            yield from batches[batch]
        yield from order[whole:]
