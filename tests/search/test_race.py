"""Racing and the time limit."""

from collections import Counter
from dataclasses import replace
from itertools import chain
from types import SimpleNamespace

import datasets
import pytest
import transformers

from flair_ranker import ModelSelector, RankerError
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.search import frozen
from tests import tiny

EXACT = {"precision": "float32", "cache": False}


@pytest.fixture(scope="module")
def selector():
    return ModelSelector(tiny.graded_corpus(1000))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Knows nothing, and has more dimensions than a first round has texts."""
    folder = tiny.save_model("bert", tmp_path_factory.mktemp("wide"))
    config = transformers.AutoConfig.from_pretrained(folder, hidden_size=320, num_hidden_layers=1)
    transformers.set_seed(0)
    model, tokenizer = transformers.AutoModel.from_config(config), transformers.AutoTokenizer.from_pretrained(folder)
    model.embeddings.word_embeddings.weight.data[tokenizer.convert_tokens_to_ids(list(chain(*tiny.MOODS.values())))] = 0
    model.save_pretrained(folder)
    return folder


@pytest.fixture
def clock(monkeypatch):
    """Time passes only with the work: a second for each text."""
    now, embed = [0.0], TransformerExtractor._embed

    def timed(self, windows, selection):
        now[0] += len(windows)
        return embed(self, windows, selection)

    monkeypatch.setattr(TransformerExtractor, "_embed", timed)
    monkeypatch.setattr("flair_ranker.budget.time", SimpleNamespace(time=lambda: now[0]))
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
    seen, score = Counter(), ModelScorer.score

    def leaders_fail_late(scorer, encoder, *rest):
        seen[encoder.name] += 1
        if encoder.name in graded[:3] and seen[encoder.name] > 1:
            raise MemoryError
        return score(scorer, encoder, *rest)

    monkeypatch.setattr(ModelScorer, "score", leaders_fail_late)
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


@pytest.mark.parametrize("strategy", ["auto", "full"])
def test_a_time_limit_takes_the_cheapest_first_in_one_round_too(strategy, graded, wide, clock):
    selector = ModelSelector(tiny.graded_corpus(150))
    ranking = selector.rank([wide, graded[0]], strategy=strategy, time_limit=200, mini_batch_size=16, **EXACT)
    assert (ranking.best.model, ranking.failures[0].model) == (graded[0], wide)


def test_a_time_limit_takes_a_finished_ranking_from_the_cache(selector, graded, loads):
    first = selector.rank(graded[:2])
    assert (selector.rank(graded[:2], time_limit=1e-9), loads) == (first, graded[:2])


def test_a_model_without_rivals_gets_the_whole_sample(selector, graded):
    assert selector.rank(graded[0], time_limit=600).best.examples == 1000


def test_a_failure_in_the_first_round_does_not_start_the_race_again(selector, graded, tmp_path, flair_log):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    ranking = selector.rank([*graded[:3], tmp_path], strategy="race")
    assert (len(ranking.failures), flair_log.text.count("Round 1:")) == (1, 1)


def test_h_score_does_not_race_models_of_different_widths(selector, graded, wide):
    asked, timed = (
        selector.rank([graded[0], wide], estimator="hscore", **EXACT, **option)
        for option in ({"strategy": "race"}, {"time_limit": 600})
    )
    assert {(ranking.best.model, ranking.strategy) for ranking in (asked, timed)} == {(graded[0], "full")}
    assert ("not raced" in str(asked), timed.warnings) == (True, ())


def test_logme_skips_the_rounds_in_which_repeats_would_decide(graded, wide):
    selector = ModelSelector(datasets.concatenate_datasets([tiny.graded_corpus(900)] * 2))
    ranking = selector.rank([graded[0], wide], strategy="race", estimator="logme", **EXACT)
    assert (ranking.best.model, ranking[-1].examples) == (graded[0], 1800)


def test_a_shortlist_from_a_race_says_that_it_is_unsure(selector, graded, tmp_path):
    ranking = selector.rank(graded, strategy="race")
    with pytest.warns(UserWarning, match="settles only first place"):
        tiny.selector("text_classification").fine_tune(tmp_path, ranking, top_k=2, max_epochs=1, use_amp=False)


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


@pytest.mark.parametrize("room", [0, 10**9])
def test_weights_are_kept_between_rounds_as_far_as_there_is_room(room, selector, graded, loads, monkeypatch):
    monkeypatch.setattr(frozen, "_MOST_BYTES_HELD", room)
    ranking = selector.rank(graded, strategy="race", **EXACT)
    assert (loads.count(ranking.best.model) == 1) == bool(room)


def test_a_race_for_a_shortlist_settles_as_many_places(selector, graded, tmp_path):
    options = {"top_k": 4, "strategy": "race", "frozen": -1, "max_epochs": 1}
    ranking = selector.fine_tune(tmp_path, graded, **options).ranking
    assert (ranking.best.model, len({entry.examples for entry in ranking[:4]})) == (graded[0], 1)


@pytest.mark.parametrize("stages", [["trial", "race"], ["race", "full"], [], 3])
def test_stages_in_an_order_that_makes_no_sense_are_refused(stages, selector, graded):
    with pytest.raises(ValueError, match="strategy must be"):
        selector.rank(graded, strategy=stages)


def test_a_time_limit_that_allows_nothing_still_gives_the_cached_scores(selector, graded):
    selector.rank(graded[1])
    ranking = selector.rank(graded[:2], time_limit=1e-9)
    assert (ranking.best.model, ranking.failures[0].model) == (graded[1], graded[0])
