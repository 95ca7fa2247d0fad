"""The sentences around a sentence, for embeddings that read context."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from flair_ranker.disk import digest


class Passage:
    """Sentences in their order, as plain words. It stands in for the data set in which Flair looks for neighbours."""

    def __init__(self) -> None:
        self.sentences: list[tuple[tuple[str, ...], bool]] = []  # The words, and whether they only separate documents.

    def __len__(self) -> int:
        return len(self.sentences)

    def __getitem__(self, index: int) -> Any:
        from flair.data import Sentence

        words, is_boundary = self.sentences[index]
        sentence = Sentence(list(words))
        sentence.is_document_boundary = is_boundary
        return placed(sentence, (self, index))

    def add(self, words: Sequence[str], *, is_boundary: bool = False) -> "Place":
        self.sentences.append((tuple(words), is_boundary))
        return self, len(self.sentences) - 1

    def start_document(self) -> None:
        self.add(["-DOCSTART-"], is_boundary=True)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.sentences)


Place = tuple[Passage, int]


def placed(sentence: Any, place: Place | None) -> Any:
    """Without a place it has no neighbours. Flair would otherwise take those that it happens to have in a batch."""
    sentence._has_context = True
    sentence._position_in_dataset = place
    return sentence


def places_of(sentences: Iterable[Any]) -> list[Place | None]:
    """Follows Flair's links, which may lead to sentences that a downsampled corpus no longer holds."""

    from flair.data import Sentence

    def key(sentence: Any) -> Any:
        position = sentence._position_in_dataset  # A lazy data set builds a new sentence on each access.
        return id(sentence) if position is None else (id(position[0]), position[1])

    known: dict[Any, Place] = {}
    places: list[Place | None] = []
    for sentence in sentences:
        if not isinstance(sentence, Sentence) or (sentence.previous_sentence() is None is sentence.next_sentence()):
            places.append(None)
            continue
        if key(sentence) not in known:
            passage = Passage()
            before = list(_walk(sentence, Sentence.previous_sentence, key))
            for one in [*before[:0:-1], *_walk(sentence, Sentence.next_sentence, key)]:
                known[key(one)] = passage.add([token.text for token in one], is_boundary=one.is_document_boundary)
        places.append(known[key(sentence)])
    return places


def _walk(sentence: Any | None, step: Callable[[Any], Any], key: Callable[[Any], Any]) -> Iterator[Any]:
    seen = set()
    while sentence is not None and key(sentence) not in seen:
        seen.add(key(sentence))
        yield sentence
        sentence = step(sentence)
