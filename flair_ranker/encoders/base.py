"""What ranking and training need of a model. `Transformer` and `EmbeddingsObject` are the two kinds."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch

from flair_ranker.data.source import Query
from flair_ranker.encoders.layers import EveryLayer, LayerSelection
from flair_ranker.encoders.runtime.hardware import Precision
from flair_ranker.log import log


@dataclass(frozen=True)
class Batch:
    rows: torch.Tensor  # [n]: which words or texts of the sample these are.
    features: dict[Any, torch.Tensor]  # Float32 [n, width], under the keys of the selection's states.
    share: float  # Of the whole work.


class Extractor(Protocol):
    """Embeds a list of queries."""

    parameters: int
    precision: Precision
    max_length: int
    texts_cut: int  # At `max_length` subwords.
    ran_out_of_memory: bool

    def latency(self) -> float:
        """The median milliseconds for one of the texts on its own."""

    def ask(self, queries: Sequence[Query]) -> None:
        """Take these in place of the earlier queries."""

    def optimise(self, precision: Precision) -> bool:
        """Move to the fastest kernels for `precision`. False if there are none to move to."""

    def batches(self, selection: LayerSelection | EveryLayer, mini_batch_size: int | None = None) -> Iterator[Batch]:
        """The pooled features of every row once, in no particular order.

        Args:
            selection: The layers to pool.
            mini_batch_size: The texts in a forward pass. By default batches are cut to need little padding.
        """


class Encoder(Protocol):
    """Only `name`, `revision` and the flags are known before `look_up`."""

    has_layers: ClassVar[bool]  # Whether its layers can be told apart, to test, cut or mix them.

    @property
    def is_trainable(self) -> bool:
        """Whether it holds a transformer to fine-tune. Otherwise training uses Flair's recipe for fixed features."""

    @property
    def is_fine_tuned(self) -> bool:
        """Whether training changes any of its weights."""

    @property
    def name(self) -> str: ...
    @property
    def revision(self) -> str | None: ...
    @property
    def trust_remote_code(self) -> bool: ...

    @property
    def wants_segment_ids(self) -> bool | None:
        """The user's choice. None leaves it to the model."""

    @property
    def segment_ids(self) -> bool:
        """Whether a pair gets segment ids: as the user chose, or else if this is a cross-encoder."""

    @property
    def width(self) -> int: ...
    @property
    def depth(self) -> int: ...
    @property
    def is_causal(self) -> bool: ...

    def look_up(self, *, needs_words: bool) -> "Encoder":
        """The same encoder, ready for use. Raises for most that cannot work, and loads no weights."""

    def frozen(self) -> "Encoder":
        """An embeddings object that stays as it is in training, whatever it asks for. Any other encoder itself."""

    def licence(self) -> str | None:
        """As the hub spells it. None if it is not known."""

    def count_parameters(self) -> int: ...

    def fingerprint(self) -> str | None:
        """Equal for the same weights. None if nothing tells whether they have changed."""

    def download(self) -> Iterator[None]:
        """Fetch the weights, pausing before each file."""

    def extractor(self, sample: Sequence[Query], queries: Sequence[Query]) -> AbstractContextManager[Extractor]:
        """For `queries`, which are a part of `sample` or rewritten from it."""

    def load(self, sample: Sequence[Query], **layer_options: Any) -> Any:
        """New Flair embeddings to train on. Only an encoder that has layers takes options."""


def forward_cost(encoder: Encoder) -> int:
    """Of a forward pass for one subword, roughly, and in no unit."""
    return encoder.depth * encoder.width**2


@contextmanager
def download_ahead(encoders: Sequence[Encoder]) -> Iterator[None]:
    """Fetch weights in the background until the block ends. A model that loads meanwhile waits on the hub's lock."""
    stop = threading.Event()
    threading.Thread(target=_download, args=(encoders, stop), name="flair-ranker downloads", daemon=True).start()
    try:
        yield
    finally:
        stop.set()


def _download(encoders: Sequence[Encoder], stop: threading.Event) -> None:
    for encoder in encoders:
        try:
            for _ in encoder.download():
                if stop.is_set():
                    return
        except Exception:  # Loading will meet the same error, and report it.
            log.debug(f"Could not download {encoder.name!r} ahead:", exc_info=True)
