"""A Flair model as a `Network`, where it is one transformer under one linear layer."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from flair.embeddings import TransformerEmbeddings
from transformers.tokenization_utils_base import LARGE_INTEGER

from flair_ranker.data.source import LabelLevel
from flair_ranker.encoders.fixes import separator
from flair_ranker.encoders.segments import SegmentedDocumentEmbeddings
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.encoders.windows import special_ids
from flair_ranker.standalone.network import Network
from flair_ranker.standalone.subwords import Encoding
from flair_ranker.tasks.base import Task


@dataclass(frozen=True)
class PlainModel:
    """It shares the Flair model's transformer."""

    network: Network
    encoding: Encoding
    embeddings: Any
    offset: float

    @property
    def tokenizer_json(self) -> str:
        return str(self.embeddings.tokenizer.backend_tokenizer.to_str())


def obstacle(model: Any, task: Task) -> str | None:
    """Why the model is no plain network, or None if it is one."""
    embeddings = _embeddings(model)
    if task.name in ("span_classification", "relation_extraction"):
        return "its head reads spans that the caller marks"
    is_flairs = type(embeddings).__module__.startswith(("flair.", "flair_ranker."))
    if not isinstance(embeddings, TransformerEmbeddings) or not is_flairs:
        return "its embeddings are not one transformer"
    pooling = _pooling(embeddings, task)
    pools_windows = embeddings.allow_long_sentences and task.level is not LabelLevel.WORDS
    takes = inspect.signature(embeddings.model.forward).parameters
    obstacles = {
        "its CRF decodes a whole sentence at once": getattr(model, "use_crf", False),
        "its RNN runs over words, which subword ids do not show": getattr(model, "use_rnn", False),
        "it reads the sentences around each sentence": embeddings.context_length,
        "it embeds the two texts of a pair apart": getattr(model, "embed_separately", False),
        "it joins the first and the last subword of each word": pooling == "first_last",
        f"it pools the windows of a long text by {pooling!r}": pools_windows and pooling != "mean",
        "its decoder is not one linear layer": type(task.head(model)) is not torch.nn.Linear,
        "its tokenizer has no tokenizer.json": not embeddings.tokenizer.is_fast,
        "it takes other inputs than ids and a mask": embeddings.use_lang_emb or "attention_mask" not in takes,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def plain_model(model: Any, task: Task, offset: float = 0.0) -> PlainModel:
    """For a model without an `obstacle`. `offset` is the bias of a regressor whose targets lie far from zero."""
    embeddings = _embeddings(model)
    tokenizer = embeddings.tokenizer
    transformer = embeddings.model
    head = _one_layer(model, task)
    before, after = special_ids(tokenizer)
    has_limit = embeddings.truncate and tokenizer.model_max_length < LARGE_INTEGER
    encoding = Encoding(
        before=before,
        after=after,
        pad_id=tokenizer.pad_token_id or 0,
        separator=getattr(model, "sep", separator(embeddings)).strip(),
        max_length=tokenizer.model_max_length if has_limit else None,
        windows=embeddings.allow_long_sentences,
        by_word=task.level is LabelLevel.WORDS,
        pooling=_pooling(embeddings, task),
        empty_logits=[0.0] * head.out_features if head.bias is None else head.bias.tolist(),
        segment_end=tokenizer.sep_token_id if isinstance(embeddings, SegmentedDocumentEmbeddings) else None,
    )
    network = Network(
        transformer.get_encoder() if transformer.config.is_encoder_decoder else transformer,
        head,
        encoding,
        layers=embeddings.layer_indexes,
        layer_mean=embeddings.layer_mean,
        offset=offset,
        is_causal=Transformer("", config=transformer.config).is_causal,
    )
    if hasattr(embeddings, "mixer"):  # A hook of the encoder runs it, and a trace must find its weights.
        network.add_module("mixer", embeddings.mixer)
    return PlainModel(network.eval(), encoding, embeddings, offset)


def _embeddings(model: Any) -> Any:
    return model.document_embeddings if hasattr(model, "document_embeddings") else model.embeddings


def _pooling(embeddings: Any, task: Task) -> str:
    if task.level is LabelLevel.WORDS:
        return str(embeddings.subtoken_pooling)
    return "last" if embeddings.cls_pooling == "cls" and not embeddings.initial_cls_token else embeddings.cls_pooling


@torch.no_grad()
def _one_layer(model: Any, task: Task) -> torch.nn.Linear:
    """The output layer, with a tagger's reprojection folded into it."""
    head = task.head(model)
    if not getattr(model, "reproject_embeddings", False):
        return head
    folded = copy.deepcopy(head)
    folded.weight.copy_(head.weight @ model.embedding2nn.weight)
    folded.bias.copy_(head(model.embedding2nn.bias))
    return folded
