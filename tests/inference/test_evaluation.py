"""Scores, their intervals, and the doubts."""

import json
from functools import cache

import datasets
import numpy as np
import pytest
from flair.nn import Model
from scipy import stats
from sklearn import metrics as reference

from flair_ranker import ModelSelector
from flair_ranker.cli.main import main
from flair_ranker.inference import metrics
from flair_ranker.results import training_text
from tests import tiny

QUICK = {"max_epochs": 6, "learning_rate": 5e-3}


@pytest.fixture(scope="module")
def half_trained(bert, tmp_path_factory):
    """Gives the result of a short run on a task."""

    @cache
    def train(task):
        selector = tiny.selector(task, held_out=30)
        return selector.fine_tune(tmp_path_factory.mktemp(task), bert, max_epochs=2, learning_rate=2e-3)

    return train


@pytest.mark.parametrize("task", tiny.TASKS)
def test_the_scores_equal_flairs(task, half_trained):
    result = half_trained(task)
    flairs, ours = result.model.evaluate(tiny.corpus(task, held_out=30).test, "y").scores, result.evaluation.scores
    if "regression" in task:
        expected = {name: flairs[name] for name in ("pearson", "spearman", "mae")} | {"rmse": flairs["mse"] ** 0.5}
    else:
        expected = {f"{kind}_f1": flairs[f"{kind} avg", "f1-score"] for kind in ("micro", "macro")}
        expected |= {"accuracy": flairs["accuracy"]} if "accuracy" in ours else {}
    assert ours == pytest.approx(expected, rel=1e-3, abs=2e-3)
    assert (
        result.evaluation.interval[0] <= result.test_score == result.evaluation.score <= result.evaluation.interval[1]
    )


@pytest.mark.parametrize("task", tiny.TASKS)
def test_the_confusion_counts_give_flairs_score(task, half_trained, tmp_path):
    result = half_trained(task)
    result.report(tmp_path / "report.html")
    counts = training_text.merged(result.evaluation)
    assert ("confusion matrix" in (tmp_path / "report.html").read_text()) == bool(counts) == ("regression" not in task)
    if counts:
        right = sum(count for (true, given), count in counts.items() if true == given)
        labels = sum(count * (2 - pair.count(training_text.NO_LABEL)) for pair, count in counts.items())
        assert 2 * right / labels == pytest.approx(result.test_score, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_regression_metrics_equal_scipys_far_from_zero(seed):
    rng = np.random.default_rng(seed)
    true = 1.7e9 + rng.normal(size=50)
    given = true + rng.normal(size=50)
    scores = metrics.of_numbers(true, given, metrics.resampler(range(50), seed))
    expected = [
        stats.pearsonr(true, given)[0],
        stats.spearmanr(true, given)[0],
        reference.mean_absolute_error(true, given),
    ]
    assert [scores[name][0] for name in ("pearson", "spearman", "mae")] == pytest.approx(expected)


@pytest.mark.parametrize("copies", [1, 4])
def test_the_interval_holds_its_level_though_texts_repeat(copies):
    rng, covered = np.random.default_rng(0), 0
    total = metrics.resampler(np.repeat(range(60), copies), 0)
    for _ in range(300):
        sums = total(np.column_stack([np.repeat(rng.random(60) < 0.85, copies), np.ones(60 * copies)]))
        low, high = metrics.interval(sums[:, 0] / sums[:, 1], 60)
        covered += low <= 0.85 <= high
    assert 0.93 < covered / 300 < 0.995


def test_a_perfect_score_on_few_examples_has_a_wide_interval():
    assert metrics.interval(np.ones(100), 12) == pytest.approx(
        stats.binomtest(12, 12).proportion_ci(method="wilson"), abs=1e-4
    )


def test_a_majority_guesser_is_not_flattered(bert, tmp_path):
    rows = tiny.graded_corpus(400).to_dict() | {
        "label": ["rare\x1b[2J" if n % 100 == 0 else "usual" for n in range(400)]
    }
    data = datasets.Dataset.from_dict(rows)
    splits = datasets.DatasetDict(train=data.select(range(200)), test=data.select(range(200, 400)))
    result = ModelSelector(splits).fine_tune(tmp_path, [bert], max_epochs=2, learning_rate=5e-3)
    assert result.test_score == result.evaluation.baseline == 0.99
    assert result.evaluation.scores["macro_f1"] == pytest.approx(0.99 / 1.99)
    assert ["no better than the baseline" in result.warnings[-2], "never predicts" in result.warnings[-1]] == [
        True,
        True,
    ]
    assert all(part in str(result) for part in ("95% interval", "baseline 0.9900", "macro F1 0.4975", "Warning: "))
    result.report(tmp_path / "report.html")
    top = (tmp_path / "report.html").read_text().partition("<h2>")[0]
    assert ("Use the" in top, "no better than the baseline" in top) == (False, True)
    assert "\x1b" not in str(result) + (tmp_path / "training.log").read_text()


def test_flairs_own_table_of_classes_cannot_steer_the_terminal(bert, tmp_path, flair_log):
    corpus = tiny.corpus("text_classification", train=8)
    for point in corpus.get_all_sentences():
        point.set_label("y", f"\x1b[2J{point.tag}")
    ModelSelector(corpus).trainer(bert).fine_tune(tmp_path, max_epochs=1)
    assert any(r"\x1b[2Jgood" in message for message in flair_log.messages)
    assert not any("\x1b" in message for message in flair_log.messages)


def test_a_good_model_has_no_warning_unless_its_test_texts_have_leaked(graded, tmp_path):
    splits = tiny.graded_corpus(160).train_test_split(40, seed=0)
    assert ModelSelector(splits).fine_tune(tmp_path, graded[0], **QUICK).warnings == ()
    splits["test"] = splits["train"].select(range(40))
    (warning,) = ModelSelector(splits).fine_tune(tmp_path, graded[0], **QUICK).warnings
    assert warning.startswith("40 of the 40 test texts have leaked")


@pytest.mark.parametrize("task", ["text_regression", "pair_regression"])
@pytest.mark.parametrize("unit", [0.01, 100])
def test_regression_far_from_zero_learns(task, unit, bert, tmp_path):
    corpus = tiny.corpus(task, train=120)
    for point in corpus.get_all_sentences():
        point.set_label("y", repr(1.7e9 + unit * float(point.get_label("y").value)))
    result = ModelSelector(corpus, task="regression").fine_tune(
        tmp_path, bert, use_final_model_for_eval=unit > 1, **QUICK
    )
    assert result.test_score > 0.9
    assert any("float32" in warning for warning in result.warnings) == (unit < 1)
    if unit > 1:
        assert Model.load(result.path).evaluate(corpus.test, "y").scores["mae"] < 50 * unit


@pytest.mark.parametrize(
    ("task", "metric", "best"), [("text_classification", "macro_f1", max), ("text_regression", "mae", min)]
)
def test_the_metric_chooses_among_finalists_and_is_reported(task, metric, best, graded, tmp_path):
    result = ModelSelector(tiny.corpus(task), metric=metric).fine_tune(tmp_path, graded[::4], top_k=2, max_epochs=2)
    assert (result.metric, result.test_score) == (metric, result.evaluation.scores[metric])
    assert result.dev_score == best(finalist.dev_score for finalist in result.finalists)


def test_a_metric_of_another_task_is_refused():
    with pytest.raises(ValueError, match="metric must be one of 'pearson'"):
        ModelSelector(tiny.corpus("text_regression"), metric="accuracy")


def test_the_command_gives_it_all_as_json(bert, tmp_path, capsys):
    tiny.graded_corpus(60).to_csv(tmp_path / "data.csv")
    flags = ["--models", bert, "--base-path", str(tmp_path / "out"), "--max-epochs", "1", "--metric", "macro_f1"]
    assert main(["train", str(tmp_path / "data.csv"), *flags, "--learning-rate", "0", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert (
        document["interval"][0] <= document["test_score"] == document["scores"]["macro_f1"] <= document["interval"][1]
    )
    assert (document["resumed"], 0 < document["baseline"] < 1, len(document["warnings"]) > 0) == (False, True, True)
