"""Runs a trained Flair model over many texts, in batches of similar length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import flair
import torch
from flair.data import Sentence
from flair.embeddings import Embeddings
from flair.models import MultitaskModel

from flair_ranker.data.neighbours import placed
from flair_ranker.encoders.forward import transformers_in
from flair_ranker.encoders.windows import plan_batches
from flair_ranker.tasks.task_data import TaskData

PREDICTED, CARD_KEY = "predicted", "flair_ranker"


def head_for(model: Any, data: TaskData) -> Any:
    """The part of a model that predicts this task."""
    return model.tasks[data.task_id] if isinstance(model, MultitaskModel) else model


def words_read(model: Any) -> int | None:
    """How many words of a long text can reach the model. None if it reads them all."""
    parts = [module for module in model.modules() if isinstance(module, Embeddings)]
    if len(parts) != 1 or not transformers_in(model) or parts[0].allow_long_sentences or parts[0].token_embedding:
        return None
    return int(parts[0].tokenizer.model_max_length) if parts[0].truncate else None


def predict(head: Any, points: Sequence[Any]) -> None:
    """Label each Flair data point under `PREDICTED`."""
    context = max((2 * embeddings.context_length for embeddings in transformers_in(head)), default=0)
    lengths = [2 + context + len(point.text) // 4 for point in points]  # About their subwords.
    with _exact_offset(head) as offset:
        for rows in plan_batches(lengths, torch.device(flair.device), None):
            head.predict([points[row] for row in rows], mini_batch_size=len(rows), label_name=PREDICTED)
    for point in points if offset else ():
        point.set_label(PREDICTED, repr(offset + float(point.get_label(PREDICTED).value)))


@contextmanager
def _exact_offset(head: Any) -> Iterator[float]:
    """Take the bias out of a regressor whose targets lie far from zero. Added in float32, it would round them."""
    if not (offset := (head.model_card or {}).get(CARD_KEY, {}).get("target_offset", 0.0)):
        yield 0.0
        return
    bias, head.decoder.bias.data = head.decoder.bias.data, torch.zeros_like(head.decoder.bias)
    try:
        yield offset
    finally:
        head.decoder.bias.data = bias


def join_pairs_by_batch(head: Any) -> Any:
    """Flair takes a forward pass for each pair, and keeps the first model's separator on it."""
    if getattr(head, "embed_separately", None) is False:
        # On the instance, so that the model is of Flair's own class and is saved as such.
        head._encode_data_points = partial(_encode_pairs, head)
    return head


def _encode_pairs(head: Any, pairs: list[Any], *rest: Any) -> torch.Tensor:
    for pair in pairs:
        joined = pair.first.to_tokenized_string() + head.sep + pair.second.to_tokenized_string()
        pair.concatenated_data = placed(Sentence(joined, use_tokenizer=False), None)
    try:
        head.embeddings.embed([pair.concatenated_data for pair in pairs])
        return type(head)._encode_data_points(head, pairs, *rest)
    finally:
        for pair in pairs:
            pair.concatenated_data = None
