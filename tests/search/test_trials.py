import numpy as np
import pytest
from scipy import stats

from flair_ranker import ModelSelector, Ranking
from flair_ranker.scoring.scores import PairedScore, is_behind
from flair_ranker.search import trials
from flair_ranker.training.trial import trial_tasks
from tests import tiny


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr("flair_ranker.training.trial.STEPS", 5)


def paired(scores, error, seed):
    noise = np.random.default_rng(seed).normal(size=(len(scores), 240)) * error / 240**0.5
    return {name: PairedScore(score, own) for name, score, own in zip("abc", scores, noise, strict=True)}


@pytest.mark.parametrize(("frozen_error", "trial_error", "best"), [(0.001, 0.2, "a"), (0.2, 0.001, "c")])
def test_the_evidence_with_the_smaller_error_decides(frozen_error, trial_error, best):
    table = trials.combined(paired([0.6, 0.5, 0.4], frozen_error, 0), paired([0.7, 0.8, 0.9], trial_error, 1))
    assert max(table, key=lambda name: table[name].score) == best


def test_without_error_it_is_the_mean_of_the_standard_scores():
    frozen, trial = np.array([0.6, 0.5, 0.1]), np.array([70.0, 90.0, 80.0])
    table = trials.combined(paired(frozen, 0, 0), paired(trial, 0, 1))
    expected = frozen.mean() + frozen.std() * (stats.zscore(frozen) + stats.zscore(trial)) / 2
    assert [model.score for model in table.values()] == pytest.approx(expected)


@pytest.mark.parametrize(("gap", "is_clear"), [(0.01, False), (0.1, True)])
def test_models_that_err_alike_still_differ_by_the_seed_of_their_runs(gap, is_clear):
    errors, frozen = paired([0] * 3, 0.02, 0)["a"].errors, paired([0.5, 0.5, 0.1], 0, 0)
    table = trials.combined(frozen, {"a": PairedScore(0.7 + gap, errors), "b": PairedScore(0.7, 1.01 * errors)})
    assert (is_behind(table["b"], table["a"]), is_behind(table["c"], table["a"])) == (is_clear, True)


@pytest.mark.parametrize("task", [*tiny.TASKS, "several"])
def test_every_task_has_trials(task, tiny_model):
    selector = (
        tiny.selector(task)
        if task != "several"
        else ModelSelector(list(map(tiny.corpus, ["span_tagging", "text_regression"])))
    )
    ranking = selector.rank([tiny_model("bert"), tiny_model("roberta")], strategy="trial")
    assert all(entry.trial_score is not None and entry.frozen_score is not None for entry in ranking), ranking.warnings
    assert (ranking.strategy, "Trial" in str(ranking), ranking[0].score >= ranking[1].score) == ("trial", True, True)


def test_clear_losers_get_no_trial_and_trials_are_cached(graded, tmp_path, monkeypatch):
    selector = ModelSelector(tiny.graded_corpus(400))
    ranking = selector.rank(graded, strategy="trial")
    assert (ranking.best.model, ranking[-1].trial_score) == (graded[0], None)
    assert ranking[0].trial_score > 0.75 > ranking[1].trial_score > ranking[2].trial_score
    monkeypatch.setattr(trials, "run_trial", lambda *_: pytest.fail("trained again"))
    selector.rank(graded, strategy="trial").save(tmp_path / "ranking.json")
    assert Ranking.load(tmp_path / "ranking.json").entries == ranking.entries


def test_on_shuffled_labels_there_is_no_clear_winner(graded):
    ranking = ModelSelector(tiny.graded_corpus(300, shuffled=True)).rank(graded[:3], strategy="trial")
    assert len(ranking.tied) == 2


@pytest.mark.parametrize("most", [None, 100])
def test_a_trial_is_judged_on_texts_that_it_did_not_see_and_never_on_test(most):
    splits = tiny.graded_corpus(240).train_test_split(40, seed=0)
    (data,) = trial_tasks(ModelSelector(splits, max_examples=most)._tasks)
    train, dev = ({" ".join(example.text.words) for example in data.splits[name]} for name in ("train", "dev"))
    assert (train & dev, (train | dev) <= set(splits["train"]["text"]), len(dev) > 30) == (set(), True, True)


@pytest.mark.parametrize(("dev", "is_used"), [(1, False), (10, False), (50, True)])
def test_a_tiny_dev_split_gives_way_to_a_part_of_train(dev, is_used):
    splits = tiny.graded_corpus(240 + dev).train_test_split(dev, seed=0)
    splits["dev"] = splits.pop("test")
    (data,) = trial_tasks(ModelSelector(splits)._tasks)
    held_out = {" ".join(example.text.words) for example in data.splits["dev"]}
    assert (held_out <= set(splits["dev" if is_used else "train"]["text"]), len(held_out) > 30) == (True, True)


def test_a_trial_that_fails_costs_the_others_nothing(graded, monkeypatch):
    run_trial = trials.run_trial
    monkeypatch.setattr(
        trials, "run_trial", lambda encoder, *rest: run_trial(encoder, *rest) if encoder.name != graded[1] else 1 / 0
    )
    ranking = ModelSelector(tiny.graded_corpus(200)).rank(graded, strategy="trial")
    assert (len(ranking), ranking.best.model) == (5, graded[0])
    assert any(f"{graded[1]} had no trial" in warning for warning in ranking.warnings)
