"""Runs a model once, and puts every layer to every test."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import stats

from flair_ranker.analysis import diagnostics
from flair_ranker.analysis.description_length import description_length
from flair_ranker.budget import Budget
from flair_ranker.data.source import Query
from flair_ranker.encoders.base import Batch, Encoder
from flair_ranker.encoders.layers import EveryLayer
from flair_ranker.errors import OutOfTimeError
from flair_ranker.estimators import KNN, HScore, LogME, Probe
from flair_ranker.estimators.base import FeatureRows
from flair_ranker.isolation import isolated
from flair_ranker.log import log
from flair_ranker.results.public import LayerAnalysis
from flair_ranker.results.records import Layer
from flair_ranker.scoring.layer import ROWS_BY_LAYER, LayerScorer
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.scoring.options import RankOptions
from flair_ranker.scoring.progress import Progress
from flair_ranker.scoring.scores import PairedScore, is_behind
from flair_ranker.scoring.task import NOT_LEARNED, TaskScorer, check_mixable, score_mix
from flair_ranker.tasks.task_data import TaskData, TaskSet
from flair_ranker.version import versions

_DIAGNOSTIC_ROWS, _CKA_ROWS = 4_000, 1_000
_FEWEST_OF_A_CLASS = 5
_COMPARED = ("hscore", "logme", "knn", "probe", "measure", "compression")


def analyse(encoder: Encoder, data: TaskData, options: RankOptions, budget: Budget) -> LayerAnalysis:
    """Raises OutOfTimeError as soon as it is clear that it will overrun the budget."""
    start = time.perf_counter()
    options = options.on_this_machine()
    check_mixable(data)
    scorer = _EveryLayerScorer(TaskSet([data]), options)
    with closing(Progress([encoder])) as progress:
        scorer.embed(encoder, 1.0, budget, partial(progress.advance, encoder.name))
    raw, normalised, warnings = scorer.task_scorers[0].raw, scorer.task_scorers[0].normalised, scorer.notes
    with isolated(data.seed, options.device):
        numbers = sorted(raw.layers, reverse=True)
        log.info(f"Testing {len(numbers)} layers")
        tests = _LayerTests(data)
        tested: list[tuple[Layer, PairedScore]] = []
        testing = budget.part()
        for number in numbers:
            if tested and testing.spent / len(tested) * len(numbers) > testing.total:
                raise OutOfTimeError
            tested.append(tests.run(number, raw.layers[number], normalised.layers[number]))
        layers, paired_scores = zip(*tested, strict=True)
        rows = torch.randperm(len(raw.layers[-1].kept().rows))[:_CKA_ROWS]
        cka = diagnostics.linear_cka([raw.layers[number].kept().features[rows] for number in numbers])
        mix = score_mix({n: normalised.layers[n].kept() for n in numbers[:-1]}, data, normalised.new_layer)

    inner = dict(zip(numbers[:-1], paired_scores, strict=False))
    best = max(inner, key=lambda number: inner[number].score)
    rivals = list(inner.values())
    lowest = min(number for number in inner if not is_behind(inner[number], inner[best], rivals))
    warnings += [NOT_LEARNED] * (mix.uniform_score is None)
    if not is_behind(PairedScore(0.0, np.zeros_like(inner[best].errors)), inner[best], rivals):
        warnings.append("No layer predicts the labels better than chance.")
        lowest = -1  # Layers that tie in knowing nothing are no reason to cut.
    elif not is_behind(paired_scores[-1], inner[best], rivals):
        warnings.append("No layer is clearly better than the embedding layer, which sees no context.")
    return LayerAnalysis(
        model=encoder.name,
        revision=encoder.revision,
        layers=layers,
        metric=data.task.metric,
        best_layer=best,
        lowest_tied_layer=lowest,
        class_layers={
            name: max(layers[:-1], key=lambda layer, name=name: layer.class_scores[name]).layer  # type: ignore[misc]
            for name in layers[0].class_scores
        },
        agreement=_agreement(layers),
        cka=tuple(map(tuple, cka.tolist())),
        layer_weights=mix.layer_weights,
        mix_score=mix.score,
        uniform_score=mix.score if mix.uniform_score is None else mix.uniform_score,
        warnings=tuple(warnings),
        precision=scorer.precision,
        device=str(options.device),
        seconds=time.perf_counter() - start,
        data=data.report,
        versions=versions(),
    )


class _EveryLayerScorer(ModelScorer):
    def _measures_latency(self) -> bool:
        return False

    def _selection(self) -> EveryLayer:
        return EveryLayer()

    def _new_task_scorer(self, data: TaskData) -> "_RawAndNormalised":
        return _RawAndNormalised(data)


class _RawAndNormalised:
    """The published estimators take raw features, and the probe normalised ones. One pass feeds both."""

    def __init__(self, data: TaskData) -> None:
        self.data = data
        self.raw = TaskScorer(LogME(), data, kept_rows=_DIAGNOSTIC_ROWS)
        self.normalised = TaskScorer(Probe(), data, kept_rows=ROWS_BY_LAYER)

    def expect(self, examples: np.ndarray, start: int) -> list[Query]:
        self.raw.expect(examples, start)
        return self.normalised.expect(examples, start)

    def add(self, batch: Batch) -> None:
        for scorer in (self.raw, self.normalised):
            own = {key[0]: values for key, values in batch.features.items() if key[1] is (scorer is self.normalised)}
            scorer.add(replace(batch, features=own))


class _LayerTests:
    def __init__(self, data: TaskData) -> None:
        self._data, self._targets = data, data.tensor_targets
        self._control = diagnostics.control_targets(self._targets, diagnostics.word_types(data), data.seed)
        self._is_diagnosed = torch.from_numpy(data.groups.first_rows(_DIAGNOSTIC_ROWS))
        self._copies = torch.from_numpy(data.row_copies())

    def run(self, number: int, raw: LayerScorer, normalised: LayerScorer) -> tuple[Layer, PairedScore]:
        moments, kept, probe = raw.moments(), raw.kept(), normalised.result()
        paired = PairedScore(probe.score, probe.errors())
        few = normalised.kept().where(self._is_diagnosed[normalised.kept().rows])
        bits, blind_bits = description_length(few, self._targets)
        assert probe.predictions is not None
        layer = Layer(
            layer=number,
            hscore=None if self._data.task.regression else HScore()._estimate(moments, kept).score,
            logme=LogME()._estimate(moments, kept).score,
            knn=KNN()._estimate(kept.features, self._targets.of_rows(kept.rows), self._copies[kept.rows]).score,
            probe=probe.score,
            interval=paired.interval or (probe.score, probe.score),
            measure=probe.measure() or 0.0,
            selectivity=diagnostics.selectivity(few, self._targets, self._control),
            description_length=bits,
            compression=blind_bits / bits,
            anisotropy=diagnostics.anisotropy(kept.features, kept.groups),
            class_scores=dict(self._by_class(normalised.kept(), probe.predictions)),
        )
        return layer, paired

    def _by_class(self, kept: FeatureRows, predictions: torch.Tensor) -> Iterator[tuple[str, float]]:
        gold = self._targets.dense(kept.rows)
        scores = 1 - (gold - predictions).square().mean(dim=0) / gold.var(dim=0)
        for column, name in self._data.column_names().items():
            if _FEWEST_OF_A_CLASS <= gold[:, column].sum() < len(gold):
                yield name, float(scores[column])


def _agreement(layers: Sequence[Layer]) -> dict[str, dict[str, float | None]]:
    curves = {name: [getattr(layer, name) for layer in layers] for name in _COMPARED}
    curves = {name: curve for name, curve in curves.items() if None not in curve}
    return {
        one: {
            other: float(stats.spearmanr(a, b).statistic) if len(set(a)) > 1 and len(set(b)) > 1 else None
            for other, b in curves.items()
        }
        for one, a in curves.items()
    }
