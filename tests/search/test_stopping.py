"""The statistics of a race, on simulated scores whose truth is known."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from flair_ranker.scoring.scores import ModelScore, PairedScore, TaskScore, is_behind, paired_scores
from flair_ranker.search.frozen import FrozenStage
from flair_ranker.search.halving import Search
from flair_ranker.search.stopping import carried, survivors
from flair_ranker.tasks.groups import BLOCKS

FRACTIONS = [1 / 8, 1 / 4, 1 / 2, 1]


def model(*tasks):
    by_name = {f"task {number}": task for number, task in enumerate(tasks)}
    return ModelScore(tasks=by_name, parameters=0, seconds=0, precision="float32", truncated=0, notes=())


def task(score, error=0.01, seed=0, measure=0.5):
    errors = np.random.default_rng(seed).normal(size=BLOCKS)
    return TaskScore(score, {}, (error * errors / np.linalg.norm(errors)).tolist(), measure)


class Means:
    """In place of a `FrozenScorer`. A score is the mean of a value for each example."""

    def __init__(self, values, places=1):
        self.values = values
        self.options = SimpleNamespace(places=places)
        self.tasks = [SimpleNamespace(label_type="task 0")]
        self.in_order = lambda: list(values)
        self.unload_all_but = lambda names: None
        self.knows = lambda name, fraction: True
        self.score = lambda names, fraction: {}

    def result(self, name, fraction):
        seen = self.values[name][: int(fraction * len(self.values[name]))]
        errors = np.bincount(np.arange(len(seen)) % BLOCKS, (seen - seen.mean()) / len(seen))
        return model(TaskScore(seen.mean(), {}, errors.tolist(), 0.5))


def race(truth, rng, noise=0.3, places=1):
    shared = rng.normal(0, 0.3, 1920)
    scorer = Means({str(n): mean + shared + rng.normal(0, noise, 1920) for n, mean in enumerate(truth)}, places)
    search = Search({}, None)
    search.run([FrozenStage(scorer, fraction, len(FRACTIONS)) for fraction in FRACTIONS])
    return search.rounds


def test_several_looks_name_no_more_false_winners_than_one():
    """Without the wider errors, over a tenth of these races would have a winner, and over a tenth an interval miss."""
    rng, winners, misses = np.random.default_rng(0), [], []
    for _ in range(400):
        rounds = race([0.5, 0.5], rng)
        winners.append(any(is_behind(*reversed(played.scores.values())) for played in rounds))
        intervals = [played.scores["0"].interval for played in rounds]
        misses.append(not all(low < 0.5 < high for low, high in intervals))
    assert 0.01 < np.mean(winners) < 0.065
    assert 0.01 < np.mean(misses) < 0.065


def test_a_model_that_is_better_by_enough_to_matter_is_seldom_put_out():
    rng = np.random.default_rng(1)
    kept = ["0" in race([0.52] + [0.5] * 7, rng)[-1].scored for _ in range(200)]
    assert np.mean(kept) > 0.975


@pytest.mark.parametrize(
    ("truth", "noise", "rounds"),
    [([0.7, 0.4], 0.3, 1), ([0.5, 0.5], 0.01, 1), ([0.5, 0.5], 0.6, 4), ([0.0, 0.0], 0.01, 4)],
    ids=["far apart", "known to be alike", "in doubt", "at chance"],
)
def test_a_race_goes_on_only_while_the_pick_could_change(truth, noise, rounds):
    assert len(race(truth, np.random.default_rng(2), noise)) == rounds


def test_every_round_orders_all_models_and_only_the_close_ones_go_on():
    last = race([0.2, 0.6, 0.4, 0.6], np.random.default_rng(3))[-1]
    assert (set(last.scored), list(last.scores)[2:]) == ({"1", "3"}, ["2", "0"])
    assert [score.score for score in last.scores.values()] == pytest.approx([0.6, 0.6, 0.4, 0.2], abs=0.06)


def test_a_race_for_two_places_settles_the_second():
    rounds = race([0.9, 0.5, 0.5, 0.1], np.random.default_rng(4), places=2)
    assert set(rounds[-1].scored) == {"0", "1", "2"}


@pytest.mark.parametrize(("measure", "expected"), [(0.5, [0.0, 0.3]), (None, [0.2, 0.35])], ids=["probe", "other"])
def test_a_score_is_carried_by_its_share_of_the_leaders_or_by_its_gap(measure, expected):
    then, now = model(task(0.2, seed=1, measure=measure)), model(task(0.4, seed=2, measure=measure))
    scores = [carried(model(task(own, measure=measure)), then, now).tasks["task 0"].score for own in (0.0, 0.15)]
    assert scores == pytest.approx(expected)


@pytest.mark.parametrize("measure", [0.5, None], ids=["probe", "other"])
def test_a_carried_scores_errors_are_what_each_block_moves_it_by(measure):
    tasks = [task(score, 1e-5, seed, measure) for seed, score in enumerate([0.1, 0.2, 0.4])]
    result = carried(*map(model, tasks)).tasks["task 0"]
    for block in range(5):
        moved = [model(replace(one, score=one.score + one.errors[block])) for one in tasks]
        assert carried(*moved).tasks["task 0"].score - result.score == pytest.approx(result.errors[block], rel=1e-3)


def test_a_model_that_stops_is_clearly_behind_or_near_the_leader():
    """Otherwise a weak one would be left as too close to call."""
    leader = PairedScore.of(task(0.5, 0.015, seed=1))
    kinds = set()
    for score in np.linspace(0.4, 0.5, 101):
        for error in (0.001, 0.02):
            rival = replace(leader, score=score, errors=leader.errors + task(0, error).errors)
            if not survivors({"leader": leader, "rival": rival}, 1):
                kinds.add((is_behind(rival, leader), score > 0.48))
    assert kinds == {(True, True), (True, False), (False, True)}


@pytest.mark.parametrize(("error", "doubted"), [(0.001, []), (0.02, ["first", "second"])])
def test_what_is_too_small_to_matter_holds_for_several_tasks_too(error, doubted):
    """Their standard scores make any gap between two models look large."""
    models = {
        "first": model(task(0.501, error, 1), task(0.301, error, 2)),
        "second": model(task(0.5, error, 3), task(0.3, error, 4)),
    }
    assert survivors(paired_scores(models, ()), 1) == doubted
