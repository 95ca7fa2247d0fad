"""Turns what a user passes as `models` or `choice` into encoders to rank and candidates to train."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import torch

from flair_ranker.budget import Budget
from flair_ranker.encoders.base import Encoder
from flair_ranker.encoders.catalogue import AUTO, language_code
from flair_ranker.encoders.languages import detect_language
from flair_ranker.encoders.registry import Model, Registry
from flair_ranker.errors import RankerValueError, option
from flair_ranker.log import log
from flair_ranker.results.public import LayerAnalysis, Ranking
from flair_ranker.results.records import Entry, comparable_groups
from flair_ranker.results.storage import checked_ranking_file
from flair_ranker.scoring.options import RankOptions, read_rank_options
from flair_ranker.search.pool import auto_pool, language_mismatch
from flair_ranker.search.winner import RankRequest
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.building import Candidate
from flair_ranker.training.options import TrainOptions, is_for_fixed_features

Choice: TypeAlias = Ranking | LayerAnalysis | Model | Iterable[Model]

# The options of `rank` that `fine_tune` takes too. The first act only where models are scored.
_SCORING = ("estimator", "layer_aggregator", "precision", "strategy")
RANK_OPTIONS = (*_SCORING, "max_parameters", "max_latency_ms", "licences", "time_limit", "cache", "robustness")


class Choices:
    """Reads the choices for one selector's tasks.

    Attributes:
        rankings: Those that the selector has made. An entry that is passed alone is traced to its ranking here.
        analyses: Likewise its layer analyses, by model.
    """

    def __init__(self, registry: Registry, tasks: TaskSet) -> None:
        self._registry = registry
        self._tasks = tasks
        self.rankings: list[Ranking] = []
        self.analyses: dict[str, LayerAnalysis] = {}

    @cached_property
    def language(self) -> str | None:
        """The corpus's, as given or detected."""
        given = self._registry.language
        return language_code(given) if given else detect_language([query.text for query in self._tasks.queries()])

    def encoders(
        self, models: Any, device: str | torch.device | None, limits: RankOptions | None = None
    ) -> dict[str, Encoder]:
        """By name. "auto" is the pool that suits the corpus, the device and the limits."""
        return self._registry.read(models, lambda: auto_pool(self._tasks, self.language, device, limits))

    def rank_request(
        self,
        choice: Choice,
        given: Mapping[str, Any],
        save_as: str | os.PathLike[str] | None,
        training: TrainOptions,
        budget: Budget,
    ) -> RankRequest | None:
        """How `fine_tune` is to rank, with the `given` options of `rank`. None if there is nothing to rank."""
        asked_for = [*given] if save_as is None else [*given, "save_ranking"]
        if is_ranked(choice):
            if asked_for:
                raise RankerValueError(
                    f"{option(asked_for[0])} has no effect where the models are ranked already. "
                    "Pass it to rank, or give the models' names."
                )
            return None
        settings: dict[str, Any] = {"estimator": "auto", "cache": True, **given}
        options = read_rank_options(backend=training.backend, device=training.device, places=training.top_k, **settings)
        if not (asked_for or budget.is_limited or self.is_several(choice, training)):
            return None
        return RankRequest(
            options=options,
            language=lambda: self.language,
            save_as=None if save_as is None else checked_ranking_file(save_as, "save_ranking"),
            scoring=[name for name in _SCORING if name in given],
        )

    def is_several(self, choice: Choice, options: TrainOptions) -> bool:
        """Whether it is a list of models, or a preset for several."""
        return isinstance(choice, list) or choice == AUTO or len(self.encoders(choice, options.device)) > 1

    def in_order(self, choice: Choice, options: TrainOptions) -> dict[str, Candidate]:
        """By name and best first, for a choice that needs no ranking."""
        if isinstance(choice, LayerAnalysis):
            candidate = self.candidate(self._registry.encoder(choice.model, choice.revision), options)
            return {choice.model: replace(candidate, layers=replace(options.layers, analysis=choice))}
        entries = _entries_of(choice)
        if not entries:
            encoders = self.encoders(choice, options.device)
            mismatch = language_mismatch(encoders, lambda: self.language)
            if mismatch:
                log.warning(mismatch)
            return {name: self.candidate(encoder, options) for name, encoder in encoders.items()}

        rankings = [choice] if isinstance(choice, Ranking) else self.rankings
        ranking = next((ranking for ranking in rankings if entries[0] in ranking), None)
        segment_ids = ranking is not None and ranking.segment_ids
        candidates: dict[str, Candidate] = {}
        for entry in entries:
            candidate = self.candidate(self._registry.encoder(entry.model, entry.revision, segment_ids), options)
            candidates.setdefault(entry.model, replace(candidate, ranking=ranking, estimate=entry.score))
        return candidates

    def candidate(self, encoder: Encoder, options: TrainOptions) -> Candidate:
        """With the analysis of these weights, if this selector has made one."""
        if is_for_fixed_features(options.trainer):
            encoder = encoder.frozen()
        analysis = self.analyses.get(encoder.name)
        if analysis is not None and encoder.revision not in (None, analysis.revision):
            analysis = None
        layers = replace(options.layers, analysis=analysis)
        return Candidate(encoder, layers=layers, options=options.flair, method=options.method.for_encoder(encoder))


def listed(choice: Choice) -> Choice:
    """With a list for any other collection of models."""
    if isinstance(choice, Iterable) and not isinstance(choice, str | Ranking):
        return list(choice)
    return choice


def _entries_of(choice: Choice) -> list[Entry]:
    """Best first. There are none unless it is a ranking, or made of its entries."""
    given = list(choice) if isinstance(choice, Ranking | list) else [choice]
    entries = [model for model in given if isinstance(model, Entry)]
    if len(entries) < len(given):
        return []
    return [entry for group in comparable_groups(entries) for entry in group]


def is_ranked(choice: Choice) -> bool:
    return isinstance(choice, LayerAnalysis) or bool(_entries_of(choice))
