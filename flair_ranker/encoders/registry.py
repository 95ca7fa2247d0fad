"""Turns what a user passes as `models` into encoders."""

import os
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import count
from typing import TypeAlias

from flair.embeddings import Embeddings, StackedEmbeddings

from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.catalogue import AUTO
from flair_ranker.encoders.objects import EmbeddingsObject
from flair_ranker.encoders.presets import PRESETS
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.errors import RankerValueError, option
from flair_ranker.results.records import Entry

Model: TypeAlias = str | os.PathLike[str] | Embeddings | Entry


class Registry:
    """A ranking holds only names, so the objects are kept here for the hand-off."""

    def __init__(self, language: str | None, trust_remote_code: bool, segment_ids: bool) -> None:
        if language is not None and not isinstance(language, str):
            raise RankerValueError(f"{option('language')} must be a code such as 'de'; got {language!r}.")
        for name, value in (("trust_remote_code", trust_remote_code), ("segment_ids", segment_ids)):
            if not isinstance(value, bool):
                raise RankerValueError(f"{option(name)} must be True or False; got {value!r}.")
        self._segment_ids = segment_ids
        self.language, self._trust_remote_code = language, trust_remote_code
        self._objects: dict[str, EmbeddingsObject] = {}

    def read(self, models: Model | Iterable[Model], auto: Callable[[], Sequence[str]]) -> dict[str, Encoder]:
        """By name, in the order given, each once. A preset stands for its models, unless a folder has its name."""
        given = [models] if isinstance(models, str) or not isinstance(models, Iterable) else list(models)
        if not given:
            raise RankerValueError(
                f"{option('models')} is empty. Give a name such as 'FacebookAI/roberta-base', or 'small'."
            )
        encoders: dict[str, Encoder] = {}
        for model in given:
            name = self._name(model)
            for own in [name] if os.path.isdir(name) else auto() if name == AUTO else PRESETS.get(name, [name]):
                encoders.setdefault(own, self.encoder(own, model.revision if isinstance(model, Entry) else None))
        return encoders

    def encoder(self, name: str, revision: str | None = None, segment_ids: bool = False) -> Encoder:
        if name.startswith("<") and name not in self._objects:
            raise RankerValueError(f"{name} was an embeddings object in another selector. Pass that object itself.")
        return self._objects.get(name) or Transformer(
            name, revision, self.language, self._trust_remote_code, wants_segment_ids=segment_ids or self._segment_ids
        )

    def _name(self, model: object) -> str:
        if isinstance(model, Embeddings):
            name = next((name for name, known in self._objects.items() if known.embeddings is model), None)
            name = name or unused_name(f"<{_describe(model)}>", self._objects)
            self._objects[name] = EmbeddingsObject(name, model)
            return name
        given = (
            model.model if isinstance(model, Entry) else os.fspath(model) if isinstance(model, os.PathLike) else model
        )
        if not isinstance(given, str) or not given.strip():
            received = repr(given) if given is None or isinstance(given, str) else f"a {type(given).__name__}"
            raise RankerValueError(f"A model must be a hub name, a folder or Flair embeddings; got {received}.")
        return given


def unused_name(name: str, taken: Container[str]) -> str:
    return next(free for n in count(1) if (free := name if n == 1 else f"{name}_{n}") not in taken)


def _describe(embeddings: Embeddings) -> str:
    if isinstance(embeddings, StackedEmbeddings):
        return " + ".join(map(_describe, embeddings.embeddings))
    return f"{type(embeddings).__name__} {os.path.basename(str(embeddings.name))}"
