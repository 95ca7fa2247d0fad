"""Segment ids for pairs, which Flair does not pass. Saved models name this module, so it may not move."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from flair.embeddings import TransformerDocumentEmbeddings
from flair.embeddings.base import register_embeddings

from flair_ranker.encoders.fixes import FixedEmbeddings
from flair_ranker.errors import RankerError
from flair_ranker.standalone.network import segment_ids

VERSION = 1


def add_segment_ids(separator: int, model: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """A forward hook. Everything after the first separator is the second text."""
    ids = inputs[0] if inputs else options["input_ids"]
    return inputs, options | {"token_type_ids": segment_ids(ids, separator)}


@register_embeddings
class SegmentedDocumentEmbeddings(TransformerDocumentEmbeddings, FixedEmbeddings):
    """Flair's document embeddings, which also tell the transformer where the second text of a pair starts."""

    def __init__(self, model: str, *, segments: Mapping[str, Any] | None = None, **options: Any) -> None:
        if segments is not None and segments["version"] != VERSION:
            raise RankerError(f"These embeddings have format version {segments['version']!r}. Upgrade flair-ranker.")
        super().__init__(model, **options)
        self.model.register_forward_pre_hook(partial(add_segment_ids, self.tokenizer.sep_token_id), with_kwargs=True)

    def to_params(self) -> dict[str, Any]:
        # Unpickling the function imports this module, which registers the class with Flair.
        return {**super().to_params(), "segments": {"version": VERSION, "needs": add_segment_ids}}
