"""Runs a model once, and puts every layer to every test."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from scipy import stats

from flair_ranker.analysis import control, geometry
from flair_ranker.analysis.description import description_length
from flair_ranker.data.source import Query
from flair_ranker.estimators import KNN, HScore, LogME, Probe
from flair_ranker.estimators.base import Kept
from flair_ranker.extraction.checkpoints import Checkpoint
from flair_ranker.extraction.extractor import Batch
from flair_ranker.extraction.layers import EveryLayer
from flair_ranker.isolation import isolated
from flair_ranker.layer_analysis import Layer, LayerAnalysis
from flair_ranker.log import log
from flair_ranker.search.comparison import Standing, is_behind
from flair_ranker.search.embedding import Job, embed
from flair_ranker.search.heads import Head
from flair_ranker.search.mixing import NOT_LEARNED, check_mixable, score_mix
from flair_ranker.search.progress import Progress
from flair_ranker.search.scorers import Scorer, Scoring
from flair_ranker.search.settings import Settings
from flair_ranker.tasks.problem import Problem
from flair_ranker.tasks.workload import Workload
from flair_ranker.version import versions

_DIAGNOSTIC_ROWS, _CKA_ROWS = 4_000, 1_000
_FEWEST_OF_A_CLASS = 5
_COMPARED = ("hscore", "logme", "knn", "probe", "measure", "compression")


def analyse(checkpoint: Checkpoint, problem: Problem, settings: Settings) -> LayerAnalysis:
    start = time.perf_counter()
    check_mixable(problem)
    with closing(Progress([checkpoint])) as progress:
        job = Job(checkpoint, Workload([problem]), settings, on_progress=partial(progress.advance, checkpoint.name))
        tally = embed(job, EveryLayer(), lambda: [_TwoHeads(problem)], None)
    raw, normalised, warnings = tally.heads[0].raw, tally.heads[0].normalised, tally.notes
    with isolated(problem.seed, settings.device):
        numbers = sorted((number for number in raw.scorers if number is not None), reverse=True)
        log.info(f"Testing {len(numbers)} layers")
        tests = _Tests(problem, normalised.scoring)
        layers, standings = zip(*(tests.run(n, raw.scorers[n], normalised.scorers[n]) for n in numbers), strict=True)
        rows = torch.randperm(len(raw.scorers[-1].kept().rows))[:_CKA_ROWS]
        cka = geometry.linear_cka([raw.scorers[number].kept().features[rows] for number in numbers])
        mix = score_mix({number: normalised.scorers[number].kept() for number in numbers[:-1]}, normalised.scoring)

    inner = dict(zip(numbers[:-1], standings, strict=False))
    best = max(inner, key=lambda number: inner[number].score)
    rivals = list(inner.values())
    lowest = min(number for number in inner if not is_behind(inner[number], inner[best], rivals))
    warnings += [NOT_LEARNED] * (mix.uniform_score is None)
    if not is_behind(Standing(0.0, np.zeros_like(inner[best].errors)), inner[best], rivals):
        warnings.append("No layer predicts the labels better than chance.")
        lowest = -1  # Layers that tie in knowing nothing are no reason to cut.
    elif not is_behind(standings[-1], inner[best], rivals):
        warnings.append("No layer is clearly better than the embedding layer, which sees no context.")
    return LayerAnalysis(
        model=checkpoint.name,
        revision=checkpoint.revision,
        layers=layers,
        metric=problem.task.metric,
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
        precision=tally.precision,
        device=str(settings.device),
        seconds=time.perf_counter() - start,
        data=problem.report,
        versions=versions(),
    )


class _TwoHeads:
    """The published estimators take raw features, and the probe normalised ones. One pass feeds both."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.raw = Head(Scoring(LogME(), problem, by_layer=True, rows=_DIAGNOSTIC_ROWS))
        self.normalised = Head(Scoring(Probe(), problem, by_layer=True))

    def expect(self, examples: np.ndarray, start: int) -> list[Query]:
        self.raw.expect(examples, start)
        return self.normalised.expect(examples, start)

    def add(self, batch: Batch) -> None:
        for head in (self.raw, self.normalised):
            own = {key[0]: values for key, values in batch.features.items() if key[1] is (head is self.normalised)}
            head.add(replace(batch, features=own))


class _Tests:
    def __init__(self, problem: Problem, scoring: Scoring) -> None:
        self._problem, self._targets = problem, scoring.targets
        self._control = control.control_targets(self._targets, control.word_types(problem), problem.seed)
        self._is_diagnosed = torch.from_numpy(problem.units.first_rows(_DIAGNOSTIC_ROWS))
        self._copies = torch.from_numpy(problem.groups())

    def run(self, number: int, raw: Scorer, normalised: Scorer) -> tuple[Layer, Standing]:
        moments, kept, probe = raw.moments(), raw.kept(), normalised.result()
        standing = Standing(probe.score, probe.errors())
        few = normalised.kept().where(self._is_diagnosed[normalised.kept().rows])
        bits, blind_bits = description_length(few, self._targets)
        assert probe.predictions is not None
        layer = Layer(
            layer=number,
            hscore=None if self._problem.task.regression else HScore()._estimate(moments, kept).score,
            logme=LogME()._estimate(moments, kept).score,
            knn=KNN()._estimate(kept.features, self._targets.of_rows(kept.rows), self._copies[kept.rows]).score,
            probe=probe.score,
            interval=standing.interval or (probe.score, probe.score),
            measure=probe.measure() or 0.0,
            selectivity=control.selectivity(few, self._targets, self._control),
            description_length=bits,
            compression=blind_bits / bits,
            anisotropy=geometry.anisotropy(kept.features, kept.groups),
            class_scores=dict(self._by_class(normalised.kept(), probe.predictions)),
        )
        return layer, standing

    def _by_class(self, kept: Kept, predictions: torch.Tensor) -> Iterator[tuple[str, float]]:
        gold = self._targets.dense(kept.rows)
        scores = 1 - (gold - predictions).square().mean(dim=0) / gold.var(dim=0)
        for column, name in self._problem.column_names().items():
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
