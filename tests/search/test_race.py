"""Racing and the time limit."""

import json
from collections import Counter
from dataclasses import replace
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import datasets
import pytest
import torch
import transformers

from flair_ranker import ModelSelector, RankerError, Ranking
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.runtime.int8 import weight_levels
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
    assert raced.data.used == raced.best.examples
    assert "Examples" in str(raced)


def test_the_default_gives_more_examples_only_to_the_close_models(selector, close, clock):
    ranking = selector.rank(close[::-1], **EXACT)
    assert clock[0] == sum(entry.examples for entry in ranking)
    full = selector.rank(close, strategy="full", **EXACT)
    assert (ranking.strategy, [entry.model for entry in ranking]) == ("race", [entry.model for entry in full])
    assert [entry.examples for entry in ranking] == [1000, 1000, 232, 232, 232]
    assert [entry.own_score is None for entry in ranking] == [True, True, False, False, False]
    assert [entry.score for entry in ranking[:2]] == pytest.approx([entry.score for entry in full[:2]], abs=1e-3)
    assert [entry.score for entry in ranking] == sorted((entry.score for entry in ranking), reverse=True)
    assert ranking.best.interval[1] > full.best.interval[1] + 1e-3  # It had three looks.
    assert "stopped early" in str(ranking)
    assert len(ranking.plot().axes) == 1
    assert len(ranking.plot("size").axes[0].texts) == 5


def test_the_default_is_the_same_in_any_order_and_whatever_the_cache_holds(selector, close):
    first = selector.rank(close, **EXACT)
    selector.rank(close, strategy="full", precision="float32")
    second = selector.rank(close[::-1], precision="float32")
    assert [(e.model, e.examples) for e in second] == [(e.model, e.examples) for e in first]
    assert [e.score for e in second] == pytest.approx([e.score for e in first], abs=1e-3)


def test_twins_stop_at_once_and_are_tied(selector, graded, tmp_path):
    twin = tiny.graded_models(tmp_path, [6])[0]
    ranking = selector.rank([graded[0], twin], **EXACT)
    assert ([entry.examples for entry in ranking], ranking.tied) == ([232, 232], (ranking[1].model,))


@pytest.mark.parametrize(
    "option", [{"estimator": "logme"}, {"layer_aggregator": "bestlayer"}, {"robustness": True}, {"strategy": "full"}]
)
def test_options_that_ask_about_every_model_give_each_the_whole_sample(option, graded):
    ranking = ModelSelector(tiny.graded_corpus(500)).rank(graded[::4], **option)
    assert (ranking.strategy, {entry.examples for entry in ranking}) == ("full", {500})


def test_labels_that_nothing_predicts_get_the_whole_sample_before_the_warning(graded):
    ranking = ModelSelector(tiny.graded_corpus(500, shuffled=True)).rank(graded[:3])
    assert ({entry.examples for entry in ranking}, "better than chance" in str(ranking)) == ({500}, True)


def test_a_rare_label_makes_the_first_round_larger(graded):
    rows = tiny.graded_corpus(2000).to_list()
    rare = [row for row in rows if row["label"] == "good"][:100]
    corpus = datasets.Dataset.from_list([*rare, *(row for row in rows if row["label"] == "bad")])
    assert 450 < ModelSelector(corpus).rank(graded[::4])[-1].examples < 650


@pytest.mark.parametrize(("accuracy", "warns"), [(0.5, False), (1.0, True)])
def test_after_an_early_stop_only_a_baseline_that_leads_is_warned_of(accuracy, warns, selector, graded, monkeypatch):
    score_baseline = frozen.score_baseline
    monkeypatch.setattr(frozen, "score_baseline", lambda *args: replace(score_baseline(*args), measure=accuracy))
    ranking = selector.rank(graded, **EXACT)
    assert (ranking.best.examples, "so the order says little" in str(ranking)) == (232, warns)


def test_a_race_in_format_version_3_opens_whole():
    fixture = Path(__file__).parents[1] / "fixtures" / "ranking-v3.json"
    stored = [
        (e["model"], e["score"], e["examples"], e["own_score"]) for e in json.loads(fixture.read_text())["entries"]
    ]
    assert [(e.model, e.score, e.examples, e.own_score) for e in Ranking.load(fixture)] == stored
    assert stored[-1][-1] is not None


@pytest.mark.parametrize("task", ["span_tagging", "relation_extraction", "pair_regression"])
@pytest.mark.parametrize("estimator", ["probe", "logme"])
def test_a_sample_that_grew_scores_as_one_taken_at_once(task, estimator, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("flair_ranker.search.race._FEWEST_TEXTS", 15)
    monkeypatch.setattr(frozen, "survivors", lambda scores, places: list(scores))
    monkeypatch.setattr(frozen, "for_several_looks", lambda score, looks: score)
    models = [tiny_model("bert"), tiny.save_model("bert", tmp_path)]
    selector, options = tiny.selector(task, train=90, held_out=0), {"estimator": estimator, **EXACT}
    raced, full = (selector.rank(models, strategy=name, **options) for name in ("race", "full"))
    assert raced.best.examples == full.best.examples
    assert raced.best.interval == pytest.approx(full.best.interval, abs=1e-3)
    assert raced.tied == (raced[1].model,)


def test_in_a_race_of_an_earlier_release_a_dropout_with_a_higher_number_stays_behind(selector, graded):
    ranking = selector.rank(graded)
    flattered = replace(ranking[-1], score=1e9, examples=100)
    assert selector.build_model([flattered, ranking.best]).embeddings.base_model_name == graded[0]
    assert "Compare only scores with the same" in str(replace(ranking, entries=(ranking.best, flattered)))


def test_those_that_a_failed_leader_put_out_get_their_chance(selector, close, monkeypatch):
    seen, score = Counter(), ModelScorer.score

    def leaders_fail_late(scorer, encoder, *rest):
        seen[encoder.name] += 1
        if encoder.name in close[:2] and seen[encoder.name] > 1:
            raise MemoryError
        return score(scorer, encoder, *rest)

    monkeypatch.setattr(ModelScorer, "score", leaders_fail_late)
    ranking = selector.rank(close, **EXACT)
    assert [failure.model for failure in ranking.failures] == close[:2]
    assert [entry.model for entry in ranking] == close[2:]


@pytest.mark.parametrize(("more", "sizes"), [(100, 1), (400, 2)], ids=["in the leader's turn", "in the second's"])
def test_a_time_limit_keeps_the_order_of_the_shared_examples(more, sizes, selector, close, clock):
    ranking = selector.rank(close, time_limit=5 * 232 + more, mini_batch_size=16, **EXACT)
    assert clock[0] <= 5 * 232 + more + 16
    assert [entry.model for entry in ranking][2:] == close[2:]
    assert len({entry.examples for entry in ranking}) == sizes
    assert ranking.best.examples == ranking.data.used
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
def test_weights_are_kept_between_rounds_as_far_as_there_is_room(room, selector, close, loads, monkeypatch):
    monkeypatch.setattr(frozen, "_MOST_BYTES_HELD", room)
    ranking = selector.rank(close, **EXACT)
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


@pytest.mark.skipif(weight_levels() is None, reason="needs an x86 CPU")
@pytest.mark.parametrize(
    ("features", "options", "precision"),
    [
        (["avx_vnni"], {}, "int8"),
        (["avx512_vnni"], {}, "int8"),
        (["avx512_vnni", "avx512_bf16"], {}, "bfloat16"),
        ([], {}, "float32"),
        (["avx_vnni"], {"strategy": "full"}, "float32"),
        (["avx_vnni"], {"estimator": "hscore"}, "float32"),
    ],
)
def test_auto_takes_int8_where_it_is_fastest_and_only_the_order_counts(
    features, options, precision, graded, monkeypatch
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True), raising=False)
    selector = ModelSelector(tiny.graded_corpus(100))
    ranking = selector.rank(graded[::-4], **options)
    assert (ranking.precision, ranking.best.precision, ranking.best.model) == (precision, precision, graded[0])
    assert selector.analyze_layers(graded[0]).precision != "int8"
