"""What a ranking says about how sure it is."""

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset
from scipy.stats import norm

from flair_ranker import ModelSelector
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.scoring.scores import PairedScore, is_behind
from flair_ranker.tasks import measures
from tests import tiny


def standing(values):
    return PairedScore(values.mean(), (values - values.mean()) / len(values))


def test_a_small_lead_is_clear_when_both_models_err_on_the_same_texts():
    shared, own = np.random.default_rng(0).normal(size=(2, 200))
    leader, close, apart = (
        standing(shared + 0.05),
        standing(shared + 0.1 * own),
        standing(own - own.mean() + shared.mean()),
    )
    assert leader.interval[0] < close.score
    assert (is_behind(close, leader), is_behind(apart, leader)) == (True, False)


def test_among_many_equal_models_a_given_one_is_rarely_ruled_out():
    rng, ruled_out = np.random.default_rng(0), []
    for _ in range(200):
        models = list(map(standing, rng.normal(size=(20, 60))))
        leader = max(models, key=lambda model: model.score)
        ruled_out.append((is_behind(models[0], leader, models), is_behind(models[0], leader)))
    corrected, naive = np.mean(ruled_out, axis=0)
    assert corrected < 0.05 < 0.1 < naive


def test_a_clear_winner_is_named_with_its_measure_and_the_baseline(graded):
    ranking = ModelSelector(tiny.graded_corpus(300)).rank([graded[4], graded[0]], estimator="probe")
    assert (ranking.best.model, ranking.tied) == (graded[0], ())
    assert ranking.best.measure > 0.95 > 0.6 > ranking[1].measure
    assert (ranking.baselines[0].metric, ranking.baselines[0].measure) == ("accuracy", 1)
    assert "clearly higher" in str(ranking)
    assert "No model clearly beats the bag-of-words baseline" in str(ranking)


@pytest.fixture(scope="module")
def widths(tmp_path_factory):
    folders = []
    for width in (8, 64, 256):
        tokenizer, config = tiny.bert(folder := tmp_path_factory.mktemp(f"width{width}"))
        config.update({"hidden_size": width, "num_hidden_layers": 1})
        tokenizer.save_pretrained(folder)
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        folders.append(str(folder))
    return folders


@pytest.mark.parametrize("seed", range(6))
def test_shuffled_labels_have_no_winner_whatever_the_widths(seed, widths):
    corpus = tiny.graded_corpus(100)
    labels = np.random.default_rng(seed).permutation(list(corpus["label"])).tolist()
    ranking = ModelSelector(Dataset.from_dict({"text": list(corpus["text"]), "label": labels})).rank(
        widths, estimator="probe"
    )
    assert len(ranking.tied) == 2
    assert f"The smallest of these is {widths[0]}" in str(ranking)
    assert "No model predicts 'label' better than chance" in str(ranking)


def test_a_small_sample_gets_a_warning(bert):
    small, large = (ModelSelector(tiny.graded_corpus(size)).rank(bert, estimator="logme") for size in (30, 150))
    assert "too small to rely on: 30 different texts" in str(small)
    assert large.warnings == ()


def test_the_copies_of_a_text_are_held_out_together(widths):
    corpus = tiny.graded_corpus(60, shuffled=True)
    copies = Dataset.from_dict(
        {"text": [*corpus["text"], *(t.upper() + "!" for t in corpus["text"])], "label": [*corpus["label"]] * 2}
    )
    assert ModelSelector(copies).rank(widths[2], estimator="probe").best.score < 0.1


def test_the_interval_covers_a_known_answer(bert, monkeypatch):
    """The feature is the label plus noise, so the accuracy of its sign is known."""
    rng, covered = np.random.default_rng(0), []
    good = transformers.AutoTokenizer.from_pretrained(bert).convert_tokens_to_ids(tiny.MOODS["good"])

    class Sign:
        def score(self, features, targets):
            return float(((features[:, 0] > 0) == targets).mean())

    def embed(self, windows, selection):
        signs = np.array([1 if window.ids[1] in good else -1 for window in windows])
        return {None: torch.tensor(signs + rng.normal(size=len(signs))).float()[:, None]}

    monkeypatch.setattr(TransformerExtractor, "_embed", embed)
    selector = ModelSelector(tiny.graded_corpus(200))
    for _ in range(60):
        low, high = selector.rank(bert, estimator=Sign(), precision="float32").best.interval
        covered.append(low < norm.cdf(1) < high)
        assert high - low < 0.25
    assert np.mean(covered) > 0.86


def test_an_own_estimator_that_needs_every_row_has_no_interval(bert):
    class Strict:
        def score(self, features, targets):
            return float(features.reshape(40, -1).std()) if len(features) == 40 else 1 / 0

    entry = tiny.selector("text_classification").rank(bert, estimator=Strict()).best
    assert (entry.interval, "no interval" in entry.notes[0]) == (None, True)


@pytest.mark.parametrize("task", tiny.TASKS)
def test_every_task_has_a_probe_a_measure_and_a_baseline(task, bert):
    ranking = tiny.selector(task, train=120).rank(bert, estimator="probe")
    assert ranking.best.interval[0] < ranking.best.score < ranking.best.interval[1]
    assert 0.6 < ranking.best.measure <= 1
    assert ranking.baselines[0].measure > 0.9


def test_a_span_counts_only_if_its_ends_and_its_type_are_right():
    outputs = np.eye(3)[[1, 1, 1, 0, 2, 0, 1]]  # The second sentence starts at row 2, and 0 is outside.
    gold = {(0, 2, 1), (2, 3, 1), (4, 6, 2), (6, 7, 2), (3, 4, 1)}
    assert measures.span_f1(gold, outputs, 0, np.array([0, 2])) == pytest.approx(2 * 2 / (5 + 4))


def test_past_the_cap_on_kept_rows_the_probe_is_tested_on_fewer_and_is_less_sure(graded, monkeypatch):
    selector, options = ModelSelector(tiny.graded_corpus(600)), {"estimator": "probe", "cache": False}
    whole = selector.rank(graded[1], **options).best
    monkeypatch.setattr("flair_ranker.scoring.layer._PROBE_ROWS", 100)
    capped = selector.rank(graded[1], **options).best
    assert np.ptp(capped.interval) > 1.5 * np.ptp(whole.interval)
    assert abs(capped.score - whole.score) < np.ptp(capped.interval)


def test_knn_says_when_it_took_only_a_part(bert, monkeypatch):
    for module in ("scoring.layer", "search.conclusion"):
        monkeypatch.setattr(f"flair_ranker.{module}.KNN_ROWS", 50)
    ranking = ModelSelector(tiny.graded_corpus(120)).rank(bert, estimator="knn")
    assert "a seeded 50 of the 120 rows" in ranking.warnings[0]
    assert ranking.best.score * 50 == pytest.approx(round(ranking.best.score * 50))


@pytest.mark.parametrize("copies", [1, 20])
def test_two_texts_teach_nothing_however_often_they_occur(copies, graded):
    corpus = Dataset.from_dict({"text": ["great a", "awful b"] * copies, "label": ["good", "bad"] * copies})
    ranking = ModelSelector(corpus).rank(graded)
    assert {(entry.score, entry.measure) for entry in ranking} == {(0, 0.5)}
    assert "better than chance" in str(ranking)


@pytest.mark.parametrize("estimator", ["auto", "hscore"])
def test_a_handful_of_texts_names_no_winner(estimator, graded):
    few, more = (ModelSelector(tiny.graded_corpus(n)).rank(graded[::4], estimator=estimator) for n in (19, 60))
    assert (len(few.tied), len(more.tied)) == (1, 0)


def test_a_task_that_no_model_learns_does_not_move_the_order(graded):
    corpus, noise = tiny.graded_corpus(200), tiny.graded_corpus(150, shuffled=True)
    alone, both = (ModelSelector(data).rank(graded) for data in (corpus, [corpus, noise]))
    assert len({entry.task_scores["label_2"] for entry in both}) > 1
    scores = np.array([entry.score for entry in alone])
    assert [entry.score for entry in both] == pytest.approx((scores - scores.mean()) / scores.std(), abs=0.01)
