"""Runs one model over the sample, or over a growing part of it, and scores every task."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from flair_ranker.budget import Budget
from flair_ranker.data.source import Query
from flair_ranker.encoders.base import Encoder, Extractor
from flair_ranker.encoders.failures import explain, is_out_of_memory
from flair_ranker.encoders.layers import EveryLayer, LayerSelection
from flair_ranker.encoders.runtime.hardware import Precision, machine
from flair_ranker.errors import LeftOutError, OutOfTimeError
from flair_ranker.isolation import isolated
from flair_ranker.scoring.options import RankOptions
from flair_ranker.scoring.robustness import RobustnessScorer
from flair_ranker.scoring.scores import ModelScore
from flair_ranker.scoring.task import NOT_LEARNED
from flair_ranker.tasks.task_data import TaskData, TaskSet


class _FastPathError(Exception):
    """The model failed on the fast kernels or in half precision, and may still run without them."""


class ModelScorer:
    """Holds what a model has embedded so far, so that a larger sample costs only the new texts."""

    def __init__(self, tasks: TaskSet, options: RankOptions) -> None:
        self._tasks, self._options = tasks, options
        self._extractor: Extractor | None = None
        self._held = ExitStack()
        self._reset(fallback=None)

    @property
    def bytes_held(self) -> int:
        """The weights are kept for the next round of a race, until `unload`."""
        return 0 if self._extractor is None else 4 * self._extractor.parameters

    def unload(self) -> None:
        self._held.close()
        self._extractor = None

    def _reset(self, fallback: str | None) -> None:
        self._fallback = fallback  # Why the fast path was given up.
        self.task_scorers: list[Any] = []
        self.fraction = self._seconds = 0.0
        self._texts = self._texts_cut = 0
        self._ran_out_of_memory = False
        self._latency: float | None = None

    def _measures_latency(self) -> bool:
        return not self._options.robustness

    def _selection(self) -> LayerSelection | EveryLayer:
        return self._options.selection

    def _new_task_scorer(self, data: TaskData) -> Any:
        return RobustnessScorer(data) if self._options.robustness else self._options.task_scorer(data)

    def score(
        self, encoder: Encoder, fraction: float, budget: Budget, on_progress: Callable[[float], None] | None
    ) -> tuple[ModelScore, "ModelScorer | None"]:
        """Also gives the scorer to go on with, unless the sample is used up. On Ray, that is a copy of this one."""
        start = time.perf_counter()
        self.embed(encoder, fraction, budget, on_progress)
        with isolated(self._tasks.seed, self._options.device):
            tasks = {scorer.data.label_type: scorer.result() for scorer in self.task_scorers}
        self._seconds += time.perf_counter() - start
        notes = self.notes
        if any(task.layer_weights and task.uniform_score is None for task in tasks.values()):
            notes.append(NOT_LEARNED)
        if any(task.errors is None for task in tasks.values()):
            notes.append("There is no interval: the estimator fails on parts of the sample.")
        score = ModelScore(
            tasks=tasks,
            parameters=self._parameters,
            seconds=self._seconds,
            precision=self.precision,
            truncated=self._texts_cut / self._texts,
            notes=tuple(notes),
            latency_ms=self._latency,
            machine=machine(self._options.device),
        )
        return score, self if fraction < 1 else None

    def embed(
        self, encoder: Encoder, fraction: float, budget: Budget, on_progress: Callable[[float], None] | None
    ) -> None:
        """Load and run the model. If the fast path fails, start again in plain float32.

        `on_progress` takes the share that is done. Raises OutOfTimeError between two batches if the budget is over.
        """
        try:
            return self._attempt(encoder, fraction, budget, on_progress)
        except _FastPathError as error:
            self._reset(fallback=str(error))
        finally:
            if self._options.device.type == "cuda":
                torch.cuda.empty_cache()
        # Outside the handler, whose traceback keeps the first copy of the model alive.
        return self._attempt(encoder, fraction, budget, on_progress)

    @property
    def notes(self) -> list[str]:
        cut, share = self._texts_cut, self._texts_cut / self._texts
        notes = {
            f"Scored again in plain float32, after this error: {self._fallback}": self._fallback,
            f"{share:.1%} of the texts ({cut:,}) were cut at {self._max_length:,} subwords.": cut,
            "Some batches ran out of memory and were halved.": self._ran_out_of_memory,
        }
        return [note for note, applies in notes.items() if applies]

    def _attempt(
        self, encoder: Encoder, fraction: float, budget: Budget, on_progress: Callable[[float], None] | None
    ) -> None:
        options, done = self._options, 0.0
        self.task_scorers = self.task_scorers or list(map(self._new_task_scorer, self._tasks))
        queries: list[Query] = []
        for scorer in self.task_scorers:
            examples = scorer.data.groups.examples(self.fraction, fraction)
            queries += scorer.expect(examples, sum(query.rows for query in queries))

        budget.check()
        # Seeded for each model, so that its score does not depend on the others in the list.
        with isolated(self._tasks.seed, options.device), ExitStack() as stack:
            stack.enter_context(self._held.pop_all())
            extractor, self._extractor, is_fast = self._extractor, None, self._fallback is None
            is_new = extractor is None
            if extractor is None:
                extractor = stack.enter_context(encoder.extractor(self._tasks.queries(), queries))
            else:
                extractor.ask(queries)
            try:
                is_fast = is_fast and (not is_new or extractor.optimise(Precision(options.precision)))
                if self._latency is None and self._measures_latency():
                    self._latency = extractor.latency()
                    options.check_latency(self._latency)
                for batch in extractor.batches(self._selection(), options.mini_batch_size):
                    budget.check()
                    for scorer in self.task_scorers:
                        scorer.add(batch)
                    done += batch.share
                    if on_progress is not None:
                        on_progress(done)
            except Exception as error:
                if is_fast and not is_out_of_memory(error) and not isinstance(error, OutOfTimeError | LeftOutError):
                    raise _FastPathError(explain(error)) from error
                raise
            if fraction < 1 and options.backend == "local" and options.device.type == "cpu":
                self._extractor, self._held = extractor, stack.pop_all()
        self.fraction, self._max_length = fraction, extractor.max_length
        self._parameters, self.precision = extractor.parameters, extractor.precision.value
        self._texts += len(queries)
        self._texts_cut += extractor.texts_cut
        self._ran_out_of_memory |= extractor.ran_out_of_memory
