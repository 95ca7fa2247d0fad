"""A brief training of one model, judged on held-out examples."""

import random
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from flair_ranker.budget import Budget
from flair_ranker.disk import save_whole
from flair_ranker.encoders.base import Encoder
from flair_ranker.errors import RankerValueError
from flair_ranker.inference.evaluation import Split, resampled
from flair_ranker.inference.heads import heads_of
from flair_ranker.inference.metrics import LOWER_IS_BETTER
from flair_ranker.isolation import isolated
from flair_ranker.log import without_flairs_log
from flair_ranker.tasks.groups import BLOCKS
from flair_ranker.tasks.task_data import TaskSet
from flair_ranker.training.attempt import RunState
from flair_ranker.training.building import Candidate, build
from flair_ranker.training.plugins import half_precision
from flair_ranker.training.retrying import free, train
from flair_ranker.training.schedule import Limit

STEPS = 100
HELD_OUT = 600  # The most examples on which a trial is scored.
_SMALLEST_DEV = 50


@dataclass(frozen=True)
class TrialScore:
    """Plain data, as the cache keeps it."""

    score: float  # The task's metric. With several tasks, their mean.
    errors: list[float]  # Its sampling error, in parts that line up with those of any other model's trial.
    beats_baseline: bool
    seconds: float


def trial_tasks(tasks: TaskSet) -> TaskSet:
    """Train is the ranking's sample. Dev is the corpus's own or, if that is tiny, other texts of train."""
    parts = []
    for data in tasks:
        rng, train = random.Random(data.seed), data.sample
        sampled = {example.group for example in train}
        has_dev = data.sizes.get("dev", 0) >= max(min(_SMALLEST_DEV, len(train) // 4), 2)
        splits = data.parts({"train": 0 if has_dev else len(train) + 2 * HELD_OUT, "dev": HELD_OUT, "test": 0})
        held_out = splits["dev"] if has_dev else [e for e in splits["train"] if e.group not in sampled]
        if not has_dev and len(held_out) < min(HELD_OUT, len(train) // 4):
            aside = {train[row].group for row in data.groups.examples(0, min(HELD_OUT / len(train), 0.25))}
            held_out, train = (
                held_out + [e for e in train if e.group in aside],
                [e for e in train if e.group not in aside],
            )
        if len(held_out) < 2 or len(train) < 2:
            raise RankerValueError(
                f"A trial needs examples to train on and to test on, and there are only {len(data.sample)}."
            )
        parts.append(
            data.without_source(splits={"train": train, "dev": rng.sample(held_out, min(len(held_out), HELD_OUT))})
        )
    return TaskSet(parts)


def run_trial(
    encoder: Encoder,
    tasks: TaskSet,
    device: torch.device,
    budget: Budget,
    weights: Path | None = None,
    options: Mapping[str, Any] | None = None,
) -> TrialScore:
    """The trained model's state is saved as `weights`. `options` are for Flair's trainer."""
    budget.check()
    start = time.perf_counter()
    if len(tasks) > 1 and any(data.task.regression for data in tasks):  # Flair cannot train them together.
        alone = [run_trial(encoder, TaskSet([data]), device, budget, None, options) for data in tasks]
        errors = np.mean([own.errors for own in alone], axis=0).tolist()
        return TrialScore(
            fmean(own.score for own in alone),
            errors,
            any(own.beats_baseline for own in alone),
            time.perf_counter() - start,
        )
    candidate = Candidate(encoder, limit=Limit(budget, steps=STEPS, expected_steps=STEPS, gives_up=True))
    train_only = TaskSet(data.without_source(splits={"train": data.splits["train"]}) for data in tasks)
    options = {**(options or {}), "save_final_model": False}
    with isolated(tasks.seed, device), without_flairs_log(), tempfile.TemporaryDirectory() as folder:
        built, arguments, outcome = train(
            candidate, build(candidate, train_only), train_only, options, RunState(Path(folder))
        )
        if outcome.interrupted:
            raise KeyboardInterrupt  # Flair swallows it.
        if weights is not None:
            save_whole(weights, partial(torch.save, built.model.state_dict()))
        heads = heads_of(built.model, half_precision(arguments.get("use_amp", False)))
        splits = [Split(heads[data.label_type], data.metric, data.splits["dev"]) for data in tasks]
        scores, baseline = resampled(splits, tasks.seed)
        free(built.model)
    lead = (baseline - scores) if tasks[0].metric in LOWER_IS_BETTER else (scores - baseline)
    errors = ((scores[1 : BLOCKS + 1] - scores[1:].mean()) / BLOCKS**0.5).tolist()
    return TrialScore(float(scores[0]), errors, bool(np.percentile(lead[1:], 0.5) > 0), time.perf_counter() - start)
