"""Racing and the time limit."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest

from flair_ranker import ModelSelector, RankerError
from flair_ranker.extraction.extractor import Extractor
from flair_ranker.search import embedding, rounds, run
from tests import tiny

EXACT = {"precision": "float32", "cache": False}


@pytest.fixture(scope="module")
def selector():
    return ModelSelector(tiny.graded_corpus(1000))


@pytest.fixture
def clock(monkeypatch):
    """Time passes only with the work: a second for each text."""
    now, embed = [0.0], Extractor._embed

    def timed(self, windows, view):
        now[0] += len(windows)
        return embed(self, windows, view)

    monkeypatch.setattr(Extractor, "_embed", timed)
    for module in (embedding, rounds, run):
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: now[0]))
    return now


@pytest.mark.parametrize("estimator", ["probe", "logme", "hscore", "knn"])
def test_a_race_picks_the_full_runs_winner_with_less_work(estimator, selector, graded, clock):
    raced = selector.rank(graded[::-1], strategy="race", estimator=estimator, **EXACT)
    assert raced.best.model == graded[0]
    assert clock[0] == sum(entry.examples for entry in raced) < 0.7 * 5 * 1000  # No text twice.
    assert [entry.examples for entry in raced] == sorted((entry.examples for entry in raced), reverse=True)
    assert raced.data.used == raced.best.examples > raced[-1].examples
    assert "Examples" in str(raced)
    assert "left the race" in str(raced)


@pytest.mark.parametrize("task", ["span_tagging", "relation_extraction", "pair_regression"])
@pytest.mark.parametrize("estimator", ["probe", "logme"])
def test_a_sample_that_grew_scores_as_one_taken_at_once(task, estimator, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("flair_ranker.search.race._FEWEST_TEXTS", 15)
    models = [tiny_model("bert"), tiny.save_model("bert", tmp_path)]  # Twins, so that neither drops out.
    selector, options = tiny.selector(task, train=90, held_out=0), {"estimator": estimator, **EXACT}
    raced, full = (selector.rank(models, strategy=name, **options) for name in ("race", "full"))
    assert raced.best.examples == full.best.examples
    assert raced.best.interval == pytest.approx(full.best.interval, abs=1e-3)
    assert raced.tied == (raced[1].model,)


def test_the_hand_off_takes_the_winner_not_a_dropout_with_a_higher_number(selector, graded):
    ranking = selector.rank(graded, strategy="race")
    flattered = replace(ranking[-1], score=1e9)
    assert selector.build_model([flattered, ranking.best]).embeddings.base_model_name == graded[0]


def test_those_that_a_failed_leader_put_out_get_their_chance(selector, graded, monkeypatch):
    seen, score = Counter(), rounds.score_candidate

    def leaders_fail_late(job, tally):
        seen[job.candidate.name] += 1
        if job.candidate.name in graded[:3] and seen[job.candidate.name] > 1:
            raise MemoryError
        return score(job, tally)

    monkeypatch.setattr(rounds, "score_candidate", leaders_fail_late)
    ranking = selector.rank(graded, strategy="race", **EXACT)
    assert [failure.model for failure in ranking.failures] == graded[:3]
    assert {entry.model for entry in ranking} == set(graded[3:])


def test_a_time_limit_keeps_the_last_round_that_can_be_compared(selector, graded, clock):
    ranking = selector.rank(graded, time_limit=5 * 260 + 300, mini_batch_size=16, **EXACT)
    assert clock[0] <= 5 * 260 + 300 + 16
    assert (ranking.strategy, ranking.best.model, len(ranking)) == ("race", graded[0], 5)
    assert len({entry.examples for entry in ranking}) == 1
    assert "The time_limit came before these were scored" in str(ranking)


def test_a_full_run_with_a_time_limit_lists_the_models_that_it_did_not_reach(selector, graded, clock, loads):
    ranking = selector.rank(graded, strategy="full", time_limit=2500, mini_batch_size=16, **EXACT)
    assert [entry.model for entry in ranking] == graded[:2]
    assert [failure.model for failure in ranking.failures] == graded[2:]
    assert "time_limit of 2500 s" in ranking.failures[0].reason
    assert loads == graded[:3]


def test_a_time_limit_that_allows_nothing_is_an_error(selector, graded):
    with pytest.raises(RankerError, match="Not scored within the time_limit"):
        selector.rank(graded, time_limit=1e-9)


def test_a_small_sample_is_one_round(graded):
    ranking = ModelSelector(tiny.graded_corpus(150)).rank(graded, strategy="race")
    assert {entry.examples for entry in ranking} == {150}


@pytest.mark.parametrize(
    "option", [{"strategy": "fast"}, {"time_limit": 0}, {"time_limit": "5m"}, {"cache": 3}, {"backend": "dask"}]
)
def test_bad_options_are_named(option, selector, graded):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        selector.rank(graded, **option)
