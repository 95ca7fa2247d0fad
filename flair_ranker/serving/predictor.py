"""Runs a trained Flair model over many texts, in batches of similar length."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import flair
import torch
from flair.embeddings import Embeddings, TransformerEmbeddings
from flair.models import MultitaskModel

from flair_ranker.encoders.windows import plan_batches
from flair_ranker.tasks.task_data import TaskData

PREDICTED = "predicted"


def head_for(model: Any, data: TaskData) -> Any:
    """The part of a model that predicts this task."""
    return model.tasks[data.task_id] if isinstance(model, MultitaskModel) else model


def transformers_in(model: torch.nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, TransformerEmbeddings)]


def words_read(model: Any) -> int | None:
    """How many words of a long text can reach the model. None if it reads them all."""
    parts = [module for module in model.modules() if isinstance(module, Embeddings)]
    if len(parts) != 1 or not transformers_in(model) or parts[0].allow_long_sentences or parts[0].token_embedding:
        return None
    return int(parts[0].tokenizer.model_max_length) if parts[0].truncate else None


def predict(head: Any, points: Sequence[Any]) -> None:
    """Label each Flair data point under `PREDICTED`."""
    lengths = [2 + len(point) * 4 // 3 for point in points]  # About their subwords.
    with _exact_offset(head) as offset:
        for rows in plan_batches(lengths, torch.device(flair.device), None):
            head.predict([points[row] for row in rows], mini_batch_size=len(rows), label_name=PREDICTED)
    for point in points if offset else ():
        point.set_label(PREDICTED, repr(offset + float(point.get_label(PREDICTED).value)))


@contextmanager
def _exact_offset(head: Any) -> Iterator[float]:
    """Take the bias out of a regressor whose targets lie far from zero. Added in float32, it would round them."""
    if not (offset := (head.model_card or {}).get("flair_ranker", {}).get("target_offset", 0.0)):
        yield 0.0
        return
    bias, head.decoder.bias.data = head.decoder.bias.data, torch.zeros_like(head.decoder.bias)
    try:
        yield offset
    finally:
        head.decoder.bias.data = bias
