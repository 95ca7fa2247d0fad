"""Any Flair embeddings object as a candidate. It has one layer: its output."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import flair
import numpy as np
import torch
from flair.data import Sentence
from flair.embeddings import TransformerEmbeddings
from flair.embeddings.base import load_embeddings

from flair_ranker.data.neighbours import placed
from flair_ranker.data.source import Query
from flair_ranker.encoders.base import Batch, Extractor
from flair_ranker.encoders.fixes import limit_length
from flair_ranker.encoders.forward import pair_limit_of, transformers_in
from flair_ranker.encoders.layers import EveryLayer, LayerSelection
from flair_ranker.encoders.runtime.hardware import Precision, median_milliseconds
from flair_ranker.errors import ModelError
from flair_ranker.standalone.words import Words

_BATCH_SIZE = 32


@dataclass(frozen=True)
class EmbeddingsObject:
    """An `Encoder`."""

    name: str
    embeddings: Any
    stays_frozen: bool = False  # Whatever it asks for.
    revision = wants_segment_ids = None
    segment_ids = False
    trust_remote_code = False
    depth = 1
    has_layers: ClassVar[bool] = False
    is_causal = False  # Whatever it is, it is trained with the very features that were scored.

    @property
    def is_trainable(self) -> bool:
        return any(isinstance(part, TransformerEmbeddings) for part in self._learners(self.embeddings))

    @property
    def is_fine_tuned(self) -> bool:
        return bool(self._learners(self.embeddings))

    def _learners(self, embeddings: Any) -> list[Any]:
        return [part for part in embeddings.modules() if getattr(part, "fine_tune", False) and not self.stays_frozen]

    @property
    def width(self) -> int:
        return int(self.embeddings.embedding_length)

    @property
    def gives_words(self) -> bool:
        return bool(self.embeddings.embedding_type == "word-level")

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.embeddings.parameters())

    def look_up(self, *, needs_words: bool) -> "EmbeddingsObject":
        if needs_words and not self.gives_words:
            raise ModelError("These embeddings give one vector for a text, and this task needs one for each word.")
        return self

    def frozen(self) -> "EmbeddingsObject":
        return replace(self, stays_frozen=True)

    def licence(self) -> None:
        return None

    def fingerprint(self) -> None:
        return None

    def download(self) -> Iterator[None]:
        return iter(())

    def extractor(self, sample: Sequence[Query], queries: Sequence[Query]) -> AbstractContextManager[Extractor]:
        return nullcontext(_ObjectExtractor(self, queries))

    def load(self, sample: Sequence[Query], **layer_options: Any) -> Any:
        """A copy, in which only the parts that were built with `fine_tune=True` learn."""
        assert not layer_options
        embeddings = _limited_copy(self.embeddings).requires_grad_(False)
        learners = self._learners(embeddings)
        for module in embeddings.modules():
            if module in learners:
                module.requires_grad_(True)
            elif isinstance(module, flair.embeddings.Embeddings):
                module.fine_tune = False
                module.static_embeddings = not self._learners(module)
        return embeddings


class _ObjectExtractor:
    """Embeds new sentences, so that nothing is stored on the user's."""

    ran_out_of_memory = False
    precision = Precision.FLOAT32

    def __init__(self, encoder: EmbeddingsObject, queries: Sequence[Query]) -> None:
        self.parameters = encoder.count_parameters()
        self._gives_words = encoder.gives_words
        self._embeddings = encoder.embeddings
        device = torch.zeros(1, device=flair.device).device  # With its index.
        is_elsewhere = any(weight.device != device for weight in self._embeddings.parameters())
        lacks_limit = any(not part.truncate for part in transformers_in(self._embeddings))
        if is_elsewhere or lacks_limit:
            self._embeddings = _limited_copy(self._embeddings).to(device)
        self._pair_limit = pair_limit_of(self._embeddings, separator="")
        self.max_length = self._pair_limit.max_length if self._pair_limit else 0
        self.ask(queries)

    def ask(self, queries: Sequence[Query]) -> None:
        self._uses: dict[tuple[str, ...], list[tuple[int, Query]]] = {}  # The first row and the query, by text.
        self.texts_cut = 0
        first_row = 0
        for query in queries:
            whole = query.text.up_to(None)
            text = Words(whole.words, whole.second)
            if self._pair_limit is not None:
                text = self._pair_limit.cut(text)
            self.texts_cut += text.is_cut
            self._uses.setdefault((*text.words, *(text.second or ())), []).append((first_row, query))
            first_row += query.rows

    def latency(self) -> float:
        return median_milliseconds(lambda text: self._embed([text]), list(self._uses))

    def optimise(self, precision: Precision) -> bool:
        """The object is the user's, so it keeps its kernels and its precision."""
        return False

    def batches(self, selection: LayerSelection | EveryLayer, mini_batch_size: int | None = None) -> Iterator[Batch]:
        texts = sorted(self._uses, key=len, reverse=True)
        size = mini_batch_size or _BATCH_SIZE
        total = sum(map(len, texts))
        for start in range(0, len(texts), size):
            batch = texts[start : start + size]
            rows = []
            features = []
            for words, output in zip(batch, self._embed(batch), strict=True):
                ((layer, vectors),) = selection.states([output, output])  # No embedding layer is below it.
                for first_row, query in self._uses[words]:
                    rows.append(np.arange(query.rows) + first_row)
                    ranges = [(0, len(vectors))] if query.ranges is None else query.ranges
                    features += [vectors[first:stop].mean(dim=0) for first, stop in ranges]
            pooled = torch.stack(features).float()
            if not pooled.isfinite().all():
                raise ModelError("The embeddings give NaN or infinite vectors.")
            yield Batch(torch.from_numpy(np.concatenate(rows)), {layer: pooled}, sum(map(len, batch)) / total)

    @torch.no_grad()
    def _embed(self, texts: list[tuple[str, ...]]) -> list[torch.Tensor]:
        """For each text [words, width], or [1, width] from document embeddings."""
        sentences = [placed(Sentence(list(words)), None) for words in texts]
        modes = {module: module.training for module in self._embeddings.modules()}
        try:
            self._embeddings.eval()
            self._embeddings.embed(sentences)
        finally:
            for module, training in modes.items():
                module.training = training
        groups = [sentence.tokens if self._gives_words else [sentence] for sentence in sentences]
        return [torch.stack([point.get_embedding() for point in points]) for points in groups]


def _limited_copy(embeddings: Any) -> Any:
    """A transformer whose tokenizer states no length limit gets that of its model."""
    copied = _copy(embeddings)
    for part in transformers_in(copied):
        if not part.truncate:
            limit_length(part, windows=part.token_embedding)
    return copied


def _copy(embeddings: Any) -> Any:
    """Flair's own classes are saved and loaded, not deep-copied.

    Its transformers fail on a deep copy. And some classes lose their name on a reload, which reorders a stack's
    vectors: training must see the order that the saved model will have.
    """
    parts = [module for module in embeddings.modules() if isinstance(module, flair.embeddings.Embeddings)]
    if all(type(part).__module__.startswith("flair.") for part in parts):
        return load_embeddings(embeddings.save_embeddings())
    transformers = [part for part in parts if isinstance(part, TransformerEmbeddings)]
    return copy.deepcopy(embeddings, {id(part): load_embeddings(part.save_embeddings()) for part in transformers})
