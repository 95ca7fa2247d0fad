"""Scores a scalar mix of layers on rows that its weights were not learned on."""

from collections.abc import Mapping
from statistics import fmean

import numpy as np
import torch

from flair_ranker.errors import RankerValueError
from flair_ranker.estimators.base import Kept
from flair_ranker.estimators.scalar_mix import learn_weights
from flair_ranker.search.scored import TaskScore
from flair_ranker.search.scorers import LayerScore, Scorer, Scoring
from flair_ranker.tasks.problem import Problem

_FEWEST_TEXTS = 20
NOT_LEARNED = "The mix is uniform: one half of the texts has only one label, so no weights can be tested."


def check_mixable(problem: Problem) -> None:
    if (texts := problem.units.count(1.0)) < _FEWEST_TEXTS:
        raise RankerValueError(
            f"Weighing the layers takes at least {_FEWEST_TEXTS} different texts, and the sample has {texts}. "
            "Give more, or rank with layer_aggregator='bestlayer'."
        )


def score_mix(layers: Mapping[int, Kept], scoring: Scoring) -> TaskScore:
    """Each half of the texts is scored with the weights of the other. The result is the mean of the two."""
    kept = next(iter(layers.values()))
    features, quarters = torch.stack([own.features for own in layers.values()]), _quarters(kept, scoring)
    uniform = torch.full((len(layers),), 1 / len(layers))

    def score(weights: torch.Tensor, half: torch.Tensor) -> LayerScore:
        scorer = Scorer(scoring)
        scorer.add(torch.tensordot(weights, features[:, half].float(), dims=1), kept.rows[half])
        return scorer.result()

    halves = [quarters % 2 == side for side in (0, 1)]
    if not all(scoring.targets.of_rows(kept.rows[half]).varies for half in halves):
        whole = score(uniform, quarters >= 0)
        errors = whole.errors()
        by_layer = dict(zip(layers, uniform.tolist(), strict=True))
        return TaskScore(whole.score, {}, None if errors is None else errors.tolist(), whole.measure(), by_layer)
    weights = [learn_weights(features[:, ~h], scoring.targets.dense(kept.rows[~h]), quarters[~h] < 2) for h in halves]
    learned = [score(own.float(), half) for own, half in zip(weights, halves, strict=True)]
    known = [errors for one in learned if (errors := one.errors()) is not None]
    measures = [measure for one in learned if (measure := one.measure()) is not None]
    return TaskScore(
        score=fmean(one.score for one in learned),
        layer_scores={},
        errors=np.mean(known, axis=0).tolist() if len(known) == 2 else None,
        measure=fmean(measures) if measures else None,
        layer_weights=dict(zip(layers, torch.stack(weights).mean(dim=0).tolist(), strict=True)),
        uniform_score=fmean(score(uniform, half).score for half in halves),
    )


def _quarters(kept: Kept, scoring: Scoring) -> torch.Tensor:
    """Texts are dealt out in the order of their mean target, so that rare labels reach every part."""
    _, groups, sizes = kept.groups.unique(return_inverse=True, return_counts=True)
    values = scoring.targets.values[kept.rows].double()
    values = values if values.ndim == 1 else values @ torch.arange(1, values.shape[1] + 1).double()
    means = torch.zeros(len(sizes)).double().index_add_(0, groups, values) / sizes
    return (means.argsort(stable=True).argsort() % 4)[groups]
