"""Fits the probe on clean text, and tests it on the same held-out text with worse spelling."""

import random
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from flair_ranker.data.source import Query, Text
from flair_ranker.encoders.base import Batch
from flair_ranker.estimators import Probe
from flair_ranker.estimators.probe import HeldOutRidge, best_penalty
from flair_ranker.scoring.scores import TaskScore
from flair_ranker.scoring.task import TaskScorer
from flair_ranker.tasks.task_data import TaskData

ROBUSTNESS_TEXTS = 1000  # About this many are tested.
_TYPO_RATE = 0.2
_SHORTEST_WORD = 4
_FEWEST_CHANGED = 0.1


def with_typos(words: Sequence[str], seed: int) -> tuple[str, ...]:
    """In a fifth of the longer words, a letter is dropped, doubled or swapped with the next. No keyboard is assumed."""
    rng = random.Random(repr((seed, tuple(words))))

    def typed(word: str) -> str:
        is_word = all(unicodedata.category(char)[0] in "LM" for char in word)  # Vowels are marks in many scripts.
        if len(word) < _SHORTEST_WORD or not is_word or rng.random() >= _TYPO_RATE:
            return word
        at = rng.randrange(1, len(word) - 1)
        return (
            word[:at]
            + rng.choice([word[at + 1], word[at] * 2 + word[at + 1], word[at + 1] + word[at]])
            + word[at + 2 :]
        )

    return tuple(map(typed, words))


_VARIANTS: dict[str, Callable[[Sequence[str], int], tuple[str, ...]]] = {
    "clean": lambda words, seed: tuple(words),
    "lowercase": lambda words, seed: tuple(word.lower() for word in words),
    "typos": with_typos,
}


def robustness_warnings(data: TaskData) -> Iterator[str]:
    texts = [example.text.words for example in data.sample[:ROBUSTNESS_TEXTS]]
    for name in ("lowercase", "typos"):
        share = fmean(_VARIANTS[name](words, data.seed) != words for words in texts)
        if share < _FEWEST_CHANGED:
            yield f"The {name!r} test changes only {share:.0%} of the texts for {data.label_type!r}."


class RobustnessScorer:
    """Stands in for a `TaskScorer`, with one of its own for each way of writing the texts."""

    def __init__(self, data: TaskData) -> None:
        self.data = data
        self._scorers = {name: TaskScorer(Probe(), data) for name in _VARIANTS}

    def expect(self, examples: np.ndarray, start: int) -> list[Query]:
        queries: list[Query] = []
        for name, scorer in self._scorers.items():
            asked = scorer.expect(examples, start + sum(query.rows for query in queries))
            queries += [replace(query, text=self._rewritten(query.text, name)) for query in asked]
        return queries

    def add(self, batch: Batch) -> None:
        for scorer in self._scorers.values():
            scorer.add(batch)

    def result(self) -> TaskScore:
        clean = self._scorers["clean"].layers[None]
        moments = clean.moments()
        kept = clean.kept()
        measures = {}
        ridge = HeldOutRidge(moments, kept)
        penalty = best_penalty(ridge)[0]
        for name, scorer in self._scorers.items():
            outputs = ridge.outputs(ridge.residuals_with(scorer.layers[None].kept().features, penalty))
            measures[name] = self._measure(kept.rows, outputs)
        return TaskScore(measures["clean"], {}, [], None, robustness=measures)

    def _measure(self, rows: torch.Tensor, outputs: torch.Tensor) -> float:
        return self.data.measure(rows.numpy(), self.data.tensor_targets.values[rows].numpy(), outputs.numpy())

    def _rewritten(self, text: Text, variant: str) -> Text:
        rewrite = _VARIANTS[variant]
        seed = self.data.seed
        text = text.up_to(None)
        return Text(rewrite(text.words, seed), None if text.second is None else rewrite(text.second, seed))
