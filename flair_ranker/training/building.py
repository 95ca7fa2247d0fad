"""From a pick to what Flair trains: embeddings, a model, or a trainer."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from flair_ranker.encoders.base import Encoder
from flair_ranker.errors import ModelError
from flair_ranker.inference.card import TaskRecord
from flair_ranker.inference.flair_forward import words_read
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.public import Ranking
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.corpus import build_corpus
from flair_ranker.training.divergence import DivergencePlugin
from flair_ranker.training.flair_options import FlairOptions
from flair_ranker.training.layers import LayerChoice
from flair_ranker.training.model import BuiltModel, build_model, load_embeddings
from flair_ranker.training.plugins import NumericsPlugin, RankingPlugin
from flair_ranker.training.schedule import Limit
from flair_ranker.training.trainer import Trainer


@dataclass(frozen=True)
class Pick:
    """The model to train, and the ranking that it came from, if any."""

    encoder: Encoder
    ranking: Ranking | None = None
    estimate: float = math.nan
    layers: LayerChoice = field(default_factory=LayerChoice)
    options: FlairOptions = field(default_factory=FlairOptions)
    limit: Limit | None = None
    start: Path | None = None  # The weights of its trial, in place of the pretrained ones and a new head.

    @property
    def was_scored(self) -> bool:
        return not math.isnan(self.estimate)

    @property
    def is_probe_alone(self) -> bool:
        return self.limit is not None and self.limit.is_probe_alone


def build(pick: Pick, tasks: TaskSet) -> BuiltModel:
    for name, earlier in (("ranking", pick.ranking), ("layer analysis", pick.layers.analysis)):
        made_for = None if earlier is None else (earlier.data.task, earlier.data.label_type)
        if made_for not in (None, (tasks.report.task, tasks.report.label_type)):
            log.warning(f"The {name} was made for another task, {made_for}, and may not hold for this one.")
    try:
        with isolated(tasks.seed):
            built = build_model(pick.encoder.look_up(needs_words=tasks.needs_words), tasks, pick.layers, pick.options)
    except ModelError as error:
        raise ModelError(f"Cannot build a model on {pick.encoder.name!r}. {error}") from error
    if pick.start is not None:
        built.model.load_state_dict(torch.load(pick.start, map_location="cpu", weights_only=True))
    return built


def build_trainer(pick: Pick, tasks: TaskSet) -> Trainer:
    built = build(pick, tasks)
    trainer = plain_trainer(pick, built, tasks)
    DivergencePlugin(built, will_retry=False).attach_to(trainer)
    return trainer


def build_embeddings(pick: Pick, tasks: TaskSet) -> Any:
    try:
        with isolated(tasks.seed):
            encoder = pick.encoder.look_up(needs_words=tasks.needs_words)
            return load_embeddings(encoder, tasks, pick.layers.settled(encoder, tasks), pick.options.embeddings)
    except ModelError as error:
        raise ModelError(f"Cannot load {pick.encoder.name!r}. {error}") from error


def ranking_plugin(pick: Pick, tasks: TaskSet) -> RankingPlugin:
    records = {data.label_type: TaskRecord.of(data).as_plain_data() for data in tasks}
    about = pick.options.as_plain_data() | {"tasks": records}
    return RankingPlugin(pick.encoder.name, pick.ranking, pick.layers, about)


def plain_trainer(
    pick: Pick, built: BuiltModel, tasks: TaskSet, dev_limit: int | None = None, offset: float = 0.0
) -> Trainer:
    in_memory = not built.encoder.is_trainable or built.layers.is_static
    corpus = build_corpus(tasks, in_memory=in_memory, dev_limit=dev_limit, most=words_read(built.model), offset=offset)
    trainer = Trainer(built, corpus)
    ranking_plugin(replace(pick, layers=built.layers), tasks).attach_to(trainer)
    NumericsPlugin(built, offset).attach_to(trainer)
    return trainer
