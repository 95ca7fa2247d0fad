"""On a clock of our own, on which a step of the n-th model takes n + 1 seconds and nothing else takes any."""

import json
import shutil
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from datasets import DatasetDict
from flair.nn import Model
from flair.trainers.plugins import TrainerPlugin

from flair_ranker import ModelSelector, RankerError, Ranking
from flair_ranker.cli.main import main
from flair_ranker.data.source import Text
from flair_ranker.execution.local import Backend
from flair_ranker.scoring.options import read_rank_options
from flair_ranker.search import scheduler
from flair_ranker.search.budget import Budget
from flair_ranker.serving.predictor import predict
from flair_ranker.training import attempt, schedule
from flair_ranker.training.options import read_train_options
from tests import tiny


class Steps(TrainerPlugin):
    def __init__(self, models):
        super().__init__()
        self.now, self.rates, self.models = 0.0, [], models

    @TrainerPlugin.hook
    def before_training_optimizer_step(self, **batch):
        self.now += self.models.index(self.model.model_card["flair_ranker"]["model"]) + 1
        self.rates.append(self.trainer.optimizer.param_groups[-1]["lr"])


@pytest.fixture
def clock(graded, monkeypatch):
    """The best model is the costliest."""
    steps, estimate = Steps(graded[::-1]), scheduler.estimate

    def costs(encoder, *rest):
        seconds = steps.models.index(encoder.name) + 1
        return replace(
            estimate(encoder, *rest),
            step_seconds=seconds,
            text_seconds=0.01,
            evaluation_seconds=0.01,
            steps=100,
            rank_seconds=1,
        )

    monkeypatch.setattr(scheduler, "estimate", costs)
    start = time.time()
    for module in ("search.budget", "training.schedule"):
        monkeypatch.setattr(
            f"flair_ranker.{module}.time", SimpleNamespace(time=lambda: start + steps.now, thread_time=lambda: 0)
        )
    for module in ("search.budget", "training.trial"):
        monkeypatch.setattr(f"flair_ranker.{module}.STEPS", 10)
    monkeypatch.setattr(scheduler, "forward_cost", lambda encoder: steps.models.index(encoder.name))
    return steps


@pytest.fixture(scope="module")
def selector():
    return ModelSelector(tiny.graded_corpus(240).train_test_split(40, seed=0))


def test_the_best_model_that_can_be_trained_properly_wins_and_its_schedule_fits(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded, time_budget=280, plugins=[clock], learning_rate=1e-3)
    assert (result.base_model, result.warnings, result.interrupted) == (graded[2], (), False)
    assert [failure.model for failure in result.ranking.failures] == graded[1::-1]
    assert 0.95 * 280 < clock.now <= 280
    assert (max(clock.rates) > 9e-4, clock.rates[-1] < 5e-5, result.steps) == (True, True, len(clock.rates))
    assert all(part in str(result) for part in ("came first of 3", "Time: ", "training and evaluation"))
    result.report(tmp_path / "report.html")
    assert "Why this model" in (tmp_path / "report.html").read_text()


def test_a_run_that_is_cut_short_takes_up_to_twice_the_rate(selector, graded, clock, tmp_path):
    def rate(seconds, **options):
        return selector.fine_tune(tmp_path, graded[-1], time_budget=seconds, max_epochs=1, **options).learning_rate

    assert (rate(60), rate(60, learning_rate=1e-5)) == (2 * rate(1e6), 1e-5)


def test_the_time_that_evaluation_takes_is_kept_back(selector, graded, clock, tmp_path, monkeypatch):
    def slowly(head, points):
        clock.now += len(points)
        predict(head, points)

    for module in ("training.schedule", "serving.evaluation"):
        monkeypatch.setattr(f"flair_ranker.{module}.predict", slowly)
    monkeypatch.setattr(schedule, "_CHECKED_EXAMPLES", 0)
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=120, plugins=[clock])
    assert (result.evaluation.examples, 0.9 * 120 < clock.now <= 120) == (40, True)


def test_only_waiting_counts_as_a_download(monkeypatch):
    times = SimpleNamespace(time=lambda: wall, thread_time=lambda: cpu)
    monkeypatch.setattr("flair_ranker.search.budget.time", times)
    wall = cpu = 0
    with (budget := Budget(60)).fetching():
        wall, cpu = 10, 3
    assert (budget.left, budget.seconds) == (57, {"downloads": 7, "planning": 3})


def test_an_ample_budget_buys_trials_and_the_whole_recipe(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[:2], time_budget=1e6, plugins=[clock], max_epochs=2)
    assert (result.ranking.strategy, result.base_model, result.steps) == ("trial", graded[0], 2 * 14)


@pytest.fixture
def timed_trials(clock, monkeypatch):
    """The clock runs in trials too, which take no plugins. Gives each run's model and its first and last weights."""
    runs = []

    class Timed(schedule.SchedulePlugin):
        def weights(self):
            return self.model.decoder.weight.detach().clone()

        @TrainerPlugin.hook
        def before_training_optimizer_step(self, **batch):
            name = self.model.model_card["flair_ranker"]["model"]
            clock.now += clock.models.index(name) + 1
            if not self.steps:
                runs.append(SimpleNamespace(model=name, first=self.weights()))

        @TrainerPlugin.hook
        def _training_finally(self):
            runs[-1].last = self.weights()

    monkeypatch.setattr(attempt, "SchedulePlugin", Timed)
    return runs


@pytest.mark.parametrize(
    ("seconds", "options", "tried", "goes_on"),
    [(450, {}, 0, False), (560, {}, 2, True), (560, {"learning_rate": 1e-3}, 2, False), (2000, {}, 3, False)],
)
def test_the_time_decides_how_many_get_a_trial_and_whether_the_winner_goes_on_from_it(
    seconds, options, tried, goes_on, selector, graded, clock, timed_trials, tmp_path
):
    result = selector.fine_tune(tmp_path, graded, time_budget=seconds, **options)
    *trials, final = timed_trials
    assert [trial.model for trial in trials] == [e.model for e in result.ranking if e.trial_score is not None]
    assert (len(trials), result.base_model, clock.now <= seconds) == (tried, graded[0], True)
    assert any(torch.equal(trial.last, final.first) for trial in trials) == goes_on
    assert ("went on from its trial" in result.reason, result.test_score > 0.9) == (goes_on, True)


def test_a_head_on_frozen_features_gets_no_trials(selector, graded, clock, tmp_path):
    assert selector.fine_tune(tmp_path, graded[:2], time_budget=1e6, frozen=-1, max_epochs=1).ranking.strategy == "full"


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_skipped_rows_are_not_put_down_to_the_time(graded, clock, tmp_path):
    rows = tiny.graded_corpus(1300).map(lambda row, n: {"text": "" if n >= 1100 else row["text"]}, with_indices=True)
    result = ModelSelector(rows).fine_tune(tmp_path, graded[-1], time_budget=60, plugins=[clock])
    assert (result.head_only, "There was time for" in result.reason) == (False, False)


def test_a_shortened_run_that_diverged_says_so(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=70, plugins=[clock], learning_rate=0.5)
    assert (result.steps <= 70, any("Training diverged" in warning for warning in result.warnings)) == (True, True)


def test_a_small_budget_gives_a_head_on_frozen_features_and_says_so(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[0], time_budget=10)
    assert (result.head_only, result.frozen, "only a head" in result.reason, result.test_score > 0.9) == (
        True,
        -1,
        True,
        True,
    )
    assert Model.load(result.path).embeddings.fine_tune is False


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_budget": 1}, "too small to train even a head"),
        ({"time_budget": -1}, "above 0"),
        ({"time_budget": 9, "top_k": 2}, "Leave out"),
    ],
)
def test_a_budget_that_cannot_work_is_refused(options, message, selector, graded, clock, tmp_path):
    with pytest.raises(ValueError, match=message):
        selector.fine_tune(tmp_path, graded[:2], **options)


def test_the_command_counts_its_reading(graded, tmp_path, capsys):
    tiny.graded_corpus(60).to_csv(tmp_path / "data.csv")
    flags = [
        "--models",
        *graded[:2],
        "--base-path",
        str(tmp_path / "out"),
        "--time-budget",
        "1000",
        "--max-epochs",
        "1",
    ]
    assert main(["train", str(tmp_path / "data.csv"), *flags, "--estimator", "logme", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert [*document["seconds"]] == ["reading", "downloads", "planning", "ranking", "training and evaluation"]
    assert document["ranking"]["estimator"] == "logme"


def test_a_lone_model_is_ranked_where_its_ranking_or_its_latency_is_asked_for(graded, tmp_path, capsys):
    tiny.graded_corpus(60).to_csv(tmp_path / "data.csv")
    command = ["train", str(tmp_path / "data.csv"), "--models", graded[0], "--base-path", str(tmp_path / "out")]
    command += ["--time-budget", "1000", "--max-epochs", "1"]
    assert main([*command, "--max-latency-ms", "0.0001"]) != 0
    assert "its latency is" in capsys.readouterr().err
    assert main([*command, "--save", str(tmp_path / "ranking.json")]) == 0
    assert Ranking.load(tmp_path / "ranking.json").best.model == graded[0]


def test_a_large_corpus_is_cut_before_its_texts_are_split(graded, clock, tmp_path, monkeypatch):
    selector, split, of = ModelSelector(tiny.graded_corpus(5000), max_examples=50), [], Text.of
    monkeypatch.setattr(Text, "of", lambda *texts, **options: split.append(texts) or of(*texts, **options))
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=70, plugins=[clock])
    assert 1200 <= len(split) < 1.5 * 16 * 70
    assert f"{len(split):,} of the 5,000 train examples" in result.reason


def test_a_run_that_got_only_a_few_steps_says_so(selector, graded, clock, tmp_path):
    class Slow(TrainerPlugin):
        @TrainerPlugin.hook
        def before_training_batch(self, **batch):
            clock.now += 30

    result = selector.fine_tune(tmp_path, graded[-1], time_budget=100, plugins=[Slow()])
    assert any(f"ran out after {result.steps} steps of about 100" in warning for warning in result.warnings)


@pytest.mark.parametrize("seconds", [70, 1e6])
def test_a_model_that_does_not_load_gives_way_to_the_next(seconds, selector, graded, clock, tmp_path):
    broken = shutil.copytree(graded[-1], tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut off")
    clock.models[0] = str(broken)
    options = {"time_budget": seconds, "max_epochs": 1}
    result = selector.fine_tune(tmp_path / "out", [broken, clock.models[1]], **options)
    assert result.base_model == clock.models[1]
    assert str(broken) in str(result.ranking or result.reason)
    with pytest.raises(RankerError, match=r"No model can be used\.\n .*broken: "):
        selector.fine_tune(tmp_path / "out", broken, **options)


def test_the_estimate_follows_the_users_options(selector, graded):
    def cost(**options):
        encoder, tasks = selector._encoders(graded[0], None)[graded[0]].look_up(), selector._tasks
        here = read_rank_options().for_backend(Backend(torch.device("cpu")))
        return scheduler.estimate(encoder, tasks, here, None, read_train_options(tasks, **options))

    assert cost(max_epochs=2, mini_batch_size=20).steps == 2 * 200 / 20 < cost().steps
    assert cost(frozen=-1).step_seconds < cost().step_seconds


def test_the_end_of_a_shortened_run_can_be_its_best_epoch(graded, clock, tmp_path):
    class Evaluated(TrainerPlugin):
        @TrainerPlugin.hook
        def after_evaluation(self, **details):
            self.after = len(clock.rates)

    splits = tiny.graded_corpus(240).train_test_split(40, seed=0)
    selector, last = ModelSelector(DatasetDict(train=splits["train"], dev=splits["test"])), Evaluated()
    options = {"plugins": [clock, last], "use_final_model_for_eval": False}
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=55, **options)
    assert (last.after, "quit early" in str(result)) == (result.steps, False)
    assert result.steps % 14 != 0


def test_a_head_that_replaces_fine_tuning_reads_the_layer_that_was_asked_for(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[0], time_budget=10, top_layer=-2)
    assert (result.frozen, "frozen layer -2" in result.reason) == (-2, True)
