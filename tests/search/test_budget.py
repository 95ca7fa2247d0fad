"""On a clock of our own, on which a step of the n-th model takes n + 1 seconds and nothing else takes any."""

import gc
import json
import re
import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
from datasets import DatasetDict
from flair.data import Sentence
from flair.embeddings import OneHotEmbeddings
from flair.nn import Model
from flair.trainers.plugins import TrainerPlugin

from flair_ranker import ModelSelector, RankerError, Ranking, load_corpus
from flair_ranker.analysis import layers
from flair_ranker.budget import Budget
from flair_ranker.cli.main import main
from flair_ranker.data.source import Text
from flair_ranker.encoders.runtime.hardware import Precision
from flair_ranker.encoders.transformer import Transformer
from flair_ranker.errors import OutOfTimeError
from flair_ranker.inference.heads import Head
from flair_ranker.inference.training_data import TrainingData, share_trained_on
from flair_ranker.results.plan import PlannedModel
from flair_ranker.scoring.model import ModelScorer
from flair_ranker.scoring.options import read_rank_options
from flair_ranker.search import costs, estimates, winner
from flair_ranker.search.costs import Cost
from flair_ranker.training import attempt, checkpoints, head_start, schedule
from flair_ranker.training.method import Method
from flair_ranker.training.options import read_train_options
from flair_ranker.training.trainer import Trainer
from tests import tiny

pytestmark = pytest.mark.usefixtures("many_labels")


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
    steps = Steps(graded[::-1])

    def fixed(encoder, *rest):
        seconds = {
            "step_seconds": steps.models.index(encoder.name) + 1,
            "text_seconds": 0.01,
            "evaluation_seconds": 0.01,
        }
        return PlannedModel(
            model=encoder.name, parameters=1, licence=None, download_mb=0, steps=100, rank_seconds=1, **seconds
        )

    # These tests count steps, so a step need not read its whole batch. A frozen heap takes long to count.
    monkeypatch.setattr(Trainer, "get_batch_steps", lambda self, batch, mini_batch_chunk_size: [batch[:3]])
    monkeypatch.setattr(winner, "_short_pauses", lambda budget: nullcontext())
    monkeypatch.setattr(costs, "tokenizer_of", lambda encoder: None)
    monkeypatch.setattr(costs, "estimate", fixed)
    monkeypatch.setattr("flair_ranker.training.recipe.fastest_precision", lambda device: Precision.FLOAT32)  # Quicker.
    start = time.time()
    monkeypatch.setattr(
        "flair_ranker.budget.time", SimpleNamespace(time=lambda: start + steps.now, thread_time=lambda: 0)
    )
    for module in ("search.costs", "training.trial"):
        monkeypatch.setattr(f"flair_ranker.{module}.STEPS", 10)
    monkeypatch.setattr(costs, "forward_cost", lambda encoder: steps.models.index(encoder.name))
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
    def slowly(head, texts):
        clock.now += len(texts)
        return predict(head, texts)

    predict = Head.predict
    monkeypatch.setattr(Head, "predict", slowly)
    monkeypatch.setattr(schedule, "_CHECKED_EXAMPLES", 0)
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=120, plugins=[clock])
    assert (result.evaluation.examples, 0.9 * 120 < clock.now <= 120) == (40, True)


@pytest.mark.parametrize("callers", [gc.unfreeze, gc.freeze])
def test_the_garbage_collector_is_left_as_it_was(callers, selector, graded, tmp_path):
    callers()
    try:
        selector.fine_tune(tmp_path, graded[0], time_budget=1000, max_epochs=1)
        assert (gc.get_freeze_count() > 0) == (callers is gc.freeze)
    finally:
        gc.unfreeze()


def test_only_waiting_counts_as_a_download(monkeypatch):
    times = SimpleNamespace(time=lambda: wall, thread_time=lambda: cpu)
    monkeypatch.setattr("flair_ranker.budget.time", times)
    wall = cpu = 0
    with (budget := Budget(60)).downloading():
        wall, cpu = 10, 3
    assert (budget.left, budget.phases) == (57, {"downloads": 7, "planning": 3})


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
    [
        (450, {}, 0, False),
        (560, {}, 2, True),
        (560, {"learning_rate": 1e-3}, 2, False),
        (560, {"max_epochs": 1}, 2, False),
        (2000, {}, 3, False),
    ],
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
    assert ("trials" in result.seconds, sum(result.seconds.values())) == (bool(tried), pytest.approx(clock.now))


def test_a_head_on_frozen_features_gets_no_trials(selector, graded, clock, tmp_path):
    assert selector.fine_tune(tmp_path, graded[:2], time_budget=1e6, frozen=-1, max_epochs=1).ranking.strategy == "full"


@pytest.mark.filterwarnings("ignore:.*skipped")
def test_skipped_rows_are_not_put_down_to_the_time(graded, clock, tmp_path):
    rows = tiny.graded_corpus(1300).map(lambda row, n: {"text": "" if n >= 1100 else row["text"]}, with_indices=True)
    result = ModelSelector(rows).fine_tune(tmp_path, graded[-1], time_budget=60, plugins=[clock])
    assert (result.head_only, "For lack of time" in result.reason) == (False, False)


def test_a_shortened_run_that_diverged_says_so(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=70, plugins=[clock], learning_rate=0.5)
    assert (result.steps <= 70, any("Training diverged" in warning for warning in result.warnings)) == (True, True)


class Diverges(TrainerPlugin):
    def __init__(self, clock, at):
        super().__init__()
        self.clock, self.at = clock, at

    @TrainerPlugin.hook
    def before_training_batch(self, **batch):
        if self.clock.now == self.at:
            self.model.decoder.bias.data.fill_(float("nan"))


@pytest.mark.parametrize(("at", "is_head"), [(5, False), (30, True)])
def test_a_run_that_diverges_starts_again_or_else_gives_a_head(at, is_head, selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=60, plugins=[clock, Diverges(clock, at)])
    said = any("Training diverged" in own and "no time to start again" in own for own in result.warnings)
    assert (result.head_only, said, clock.now <= 60) == (is_head, is_head, True)


def test_a_run_that_diverges_too_late_for_a_head_does_not_blame_the_budget(selector, graded, clock, tmp_path):
    with pytest.raises(RankerError, match=r"Training diverged: the loss is nan.* no time to start again.*Try a lower"):
        selector.fine_tune(tmp_path, graded[-1], time_budget=60, plugins=[clock, Diverges(clock, 58)])


def test_a_small_budget_gives_a_head_on_frozen_features_and_says_so(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[0], time_budget=10)
    assert (result.head_only, result.frozen, "only a head" in result.reason, result.test_score > 0.9) == (
        True,
        -1,
        True,
        True,
    )
    assert (Model.load(result.path).embeddings.fine_tune, result.steps) == (False, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_budget": 1}, "too small to train even a head"),
        ({"time_budget": -1}, "above 0"),
        ({"time_budget": 9, "attach_default_scheduler": False}, "Leave out"),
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
    assert main([*command, "--max-latency-ms", "1000", "--time-limit", "0.001", "--no-cache"]) != 0
    assert "no time to measure its latency. Raise --time-limit" in capsys.readouterr().err
    assert main([*command, "--save", str(tmp_path / "none.json"), "--time-limit", "0.001", "--no-cache"]) == 0
    assert "no time to rank the models. Raise --time-limit" in capsys.readouterr().out
    assert main([*command, "--estimator", "logme", "--strategy", "trial"]) == 0
    assert "--estimator and --strategy had no effect" in capsys.readouterr().out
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
        encoder, tasks = selector._choices.encoders(graded[0], None)[graded[0]].look_up(), selector._tasks
        here = read_rank_options().on_this_machine()
        return costs.estimate(encoder, tasks, here, None, read_train_options(tasks, **options))

    assert cost(max_epochs=2, mini_batch_size=20).steps == 2 * 200 / 20 < cost().steps
    assert max(cost(frozen=-1).step_seconds, cost(top_layer=-2).step_seconds) < cost().step_seconds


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


@pytest.mark.parametrize("name", ["frozen", "top_layer"])
def test_a_head_reads_the_layer_of_an_analysis_that_is_there_already(name, selector, graded, clock, tmp_path):
    analysis = replace(ModelSelector(tiny.graded_corpus(100)).analyze_layers(graded[0]), best_layer=-2)
    result = selector.fine_tune(tmp_path, analysis, time_budget=10, **{name: "best"})
    assert (result.steps, result.frozen, result.analysis, result.warnings) == (0, -2, analysis, ())


@pytest.mark.parametrize(("options", "layer"), [({}, -2), ({"frozen": -1}, -1)])
def test_a_head_for_words_reads_a_lower_layer(options, layer, bert, clock, tmp_path):
    clock.models[0] = bert
    result = tiny.selector("span_tagging").fine_tune(tmp_path, bert, time_budget=10, **options)
    assert (result.head_only, result.frozen) == (True, layer)


def test_each_of_several_tasks_gets_its_head(bert, clock, tmp_path):
    clock.models[0], selector = bert, ModelSelector(list(map(tiny.corpus, ["span_tagging", "classification"])))
    result = selector.fine_tune(tmp_path, bert, time_budget=10)
    assert (result.steps, list(map(bool, TrainingData.beside(result.path).hashes.values()))) == (0, [True, True])


def test_a_head_for_numbers_far_from_zero_keeps_its_intercept(graded, clock, tmp_path):
    def fitted(shift):
        rows = tiny.graded_corpus(240).map(lambda row: {"year": shift + float(row["label"] == "good")})
        splits = rows.remove_columns("label").train_test_split(40, seed=0)
        result = ModelSelector(splits, label_column="year", task="regression").fine_tune(
            tmp_path, graded[0], time_budget=10
        )
        Model.load(result.path).predict(point := Sentence(rows[0]["text"]), label_name="guess")
        return result.head_only, result.evaluation.scores["rmse"], float(point.get_label("guess").value) - shift

    assert fitted(2000) == pytest.approx(fitted(0), abs=0.005)


def test_a_head_stops_reading_when_the_time_is_up(graded, clock, tmp_path, monkeypatch):
    def slowly(model, head, data, examples, offset):
        clock.now += len(examples) / 20  # Five times the estimate.
        return features(model, head, data, examples, offset)

    features = head_start.features_of
    monkeypatch.setattr(head_start, "features_of", slowly)
    result = (selector := ModelSelector(tiny.graded_corpus(1000))).fine_tune(tmp_path, graded[0], time_budget=20)
    assert 0.75 * 20 < clock.now <= 20
    assert f"given {(read := round(20 * clock.now))} of the 1,000 train examples" in result.reason
    log = (tmp_path / "training.log").read_text()
    assert (f"in closed form, on {read} train examples" in log, result.learning_rate) == (True, 0)
    hashes = TrainingData.beside(result.path).hashes["label"]
    assert share_trained_on(hashes, selector._tasks[0].splits["train"]) == pytest.approx(read / 1000, abs=0.05)


@pytest.mark.parametrize(
    ("options", "unused"),
    [
        ({"warmup_fraction": 0.0}, None),
        ({"model_options": {"loss_weights": "balanced"}}, "the weights of classes"),
        ({"frozen": "trainable_mix"}, "frozen='trainable_mix'"),
        ({"train_with_test": True}, "train_with_test"),
        ({"learning_rate": 1e-4}, "learning_rate"),
        ({"decoder_learning_rate": 1.0, "warmup_fraction": 0.0}, None),
        ({"embeddings_options": {"layers": "-2"}}, "the layers in embeddings_options"),
    ],
)
def test_a_head_is_the_closed_form_and_names_what_it_did_not_use(options, unused, selector, graded, clock, tmp_path):
    plain, result = (selector.fine_tune(tmp_path, graded[0], time_budget=10, **own) for own in ({}, options))
    assert torch.equal(plain.model.decoder.weight, result.model.decoder.weight)
    said = [warning for warning in result.warnings if "fitted without" in warning]
    assert [f"without {unused}," in warning for warning in said] == [True] * (unused is not None)


def test_a_crf_is_refused_with_a_budget_that_would_do(bert, clock, tmp_path):
    clock.models[0], selector = bert, tiny.selector("span_tagging")
    assert selector.fine_tune(tmp_path, bert, time_budget=10, model_options={"use_crf": False}).head_only
    with pytest.raises(ValueError, match="use_crf needs training") as refusal:
        selector.fine_tune(tmp_path, bert, time_budget=10, model_options={"use_crf": True})
    seconds = int(re.search(r"at least (\d+) s", str(refusal.value))[1])
    assert selector.fine_tune(tmp_path, bert, time_budget=seconds, model_options={"use_crf": True}, max_epochs=1).steps


def test_a_run_on_a_part_of_the_corpus_goes_on_from_its_checkpoint(graded, clock, tmp_path, monkeypatch):
    class Stop(TrainerPlugin):
        @TrainerPlugin.hook
        def after_training_batch(self, **batch):
            if len(clock.rates) == 5:
                raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "_SECONDS_AT_RISK", 0)
    monkeypatch.setattr(checkpoints, "_SHARE_OF_TIME", float("inf"))
    selector, options = ModelSelector(tiny.graded_corpus(3000), max_examples=50), {"plugins": [clock, Stop()]}
    first = selector.fine_tune(tmp_path, graded[-1], time_budget=80, **options)
    estimate = costs.estimate
    monkeypatch.setattr(costs, "estimate", lambda *given: replace(estimate(*given), step_seconds=1.1))
    monkeypatch.setattr(checkpoints, "_SECONDS_AT_RISK", 60)
    again = selector.fine_tune(tmp_path, graded[-1], time_budget=80, **options)
    assert (first.interrupted, "of the 3,000 train" in first.reason, again.resumed) == (True, True, True)


def test_of_a_ranking_only_the_model_that_is_trained_is_downloaded(selector, graded, clock, tmp_path, monkeypatch):
    ranking, fetched = selector.rank(graded), []
    monkeypatch.setattr(Transformer, "download", lambda self: fetched.append(self.name) or ())
    result = selector.fine_tune(tmp_path, ranking, time_budget=200, max_epochs=1)
    assert (result.base_model, fetched) == (graded[2], [graded[2]])
    assert f"there was time for. It was trained for 14 steps. {graded[0]}, {graded[1]}: Left out" in result.reason


def test_the_time_is_blamed_only_where_it_was_the_cause(selector, graded, clock, tmp_path):
    clock.models[-1] = broken = str(shutil.copytree(graded[0], tmp_path / "broken"))
    ranking, options = selector.rank([broken, graded[3]]), {"time_budget": 1e308, "max_epochs": 1}
    assert "models that were given." in selector.fine_tune(tmp_path / "out", ranking[1], **options).reason
    (tmp_path / "broken" / "model.safetensors").write_bytes(b"cut off")
    reason = selector.fine_tune(tmp_path / "out", ranking, **options).reason
    assert ("models that could be used." in reason, f"{broken}: " in reason) == (True, True)


@pytest.mark.parametrize(
    ("spare", "trained_on", "most"),
    [(0, ["train"], 1490), (5, ["train"], 1990), (99, ["train"], 5000), (0, ["train", "dev"], 1500)],
)
def test_a_held_out_split_gets_the_time_that_the_rest_leaves(spare, trained_on, most):
    plan = PlannedModel(model="m", parameters=1, licence=None, download_mb=0, evaluation_seconds=0.01)
    tasks = [SimpleNamespace(sizes={"train": 100, "dev": 10, "test": 5000})]
    assert Cost(plan, plan, tasks, 100, SimpleNamespace(trained_on=trained_on, method=Method())).most_held_out(
        spare
    ) == pytest.approx(most, abs=1)


def test_a_trial_is_priced_by_the_default_recipe():
    default = PlannedModel(model="m", parameters=1, licence=None, download_mb=0, steps=250, step_seconds=1)
    tasks, own = [SimpleNamespace(sizes={"train": 100})], replace(default, steps=7, step_seconds=0.5)
    assert Cost(
        own, default, tasks, 100, SimpleNamespace(trained_on=["train"], method=Method())
    ).trial == pytest.approx(100, abs=2)


def test_context_is_priced_where_the_texts_have_neighbours(bert, tmp_path):
    def factor(selector):
        encoder, tasks = selector._choices.encoders(bert, None)[bert].look_up(), selector._tasks
        here = read_rank_options().on_this_machine()
        with patch.object(estimates, "_time_layer", lambda *sizes: estimates._Rates(1, 1, 1, sizes[2])):
            plain, own = (
                estimates.estimate(encoder, tasks, here, None, read_train_options(tasks, embeddings_options=options))
                for options in ({}, {"use_context": 10})
            )
        return own.step_seconds / plain.step_seconds, own.evaluation_seconds / plain.evaluation_seconds

    (tmp_path / "train.conll").write_text("".join(f"w{n} O\nin O\nfar O\nRome B-LOC\nnow O\n\n" for n in range(30)))
    assert factor(ModelSelector(load_corpus(tmp_path))) == pytest.approx(((5 + 20) / 5,) * 2, rel=0.15)
    assert factor(ModelSelector(tiny.graded_corpus(60))) == (1, 1)


def test_a_model_that_is_slower_than_its_estimate_gets_a_head(selector, graded, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(attempt, "seconds_to_finish", lambda *given, **options: 50)
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=60, plugins=[clock])
    assert (result.head_only, result.steps, "only a head" in result.reason) == (True, 0, True)


def test_a_slow_start_from_the_probe_leaves_time_for_steps(graded, clock, tmp_path, monkeypatch):
    def slowly(model, head, data, examples, offset):
        clock.now += len(examples) / 10
        return features(model, head, data, examples, offset)

    features = head_start.features_of
    monkeypatch.setattr(head_start, "features_of", slowly)
    result = ModelSelector(tiny.graded_corpus(1000)).fine_tune(tmp_path, graded[-1], time_budget=80, plugins=[clock])
    assert (result.steps >= 40, clock.now <= 80) == (True, True)


@pytest.mark.parametrize(("examples", "is_head"), [(1200, False), (3000, True)])
def test_many_classes_need_more_steps_where_a_head_could_read_more(examples, is_head, graded, clock, tmp_path):
    rows = tiny.graded_corpus(examples).map(lambda row, n: {"label": f"{row['label']}{n % 30}"}, with_indices=True)
    result = ModelSelector(rows, max_examples=200).fine_tune(tmp_path, graded[-1], time_budget=70, plugins=[clock])
    assert result.head_only == is_head


def test_a_brief_run_starts_from_a_larger_head(selector, graded, clock, timed_trials, tmp_path):
    for seconds in (240, 600):
        selector.fine_tune(tmp_path, graded[0], time_budget=seconds)
    brief, whole = (run.first.abs().mean() for run in timed_trials)
    assert brief > 1.5 * whole


@pytest.mark.parametrize("options", [{"top_layer": "best"}, {"frozen": "fixed_mix"}])
@pytest.mark.parametrize(("seconds", "is_analysed"), [(1, True), (20, False)])
def test_a_layer_analysis_keeps_to_its_share(options, seconds, is_analysed, graded, clock, tmp_path, monkeypatch):
    def slowly(*given):
        clock.now += seconds
        return run(*given)

    run, selector = layers._LayerTests.run, ModelSelector(tiny.graded_corpus(200))
    monkeypatch.setattr(layers._LayerTests, "run", slowly)
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=100, plugins=[clock], **options)
    assert (result.analysis is not None, "no time for a layer analysis" not in str(result)) == (is_analysed,) * 2
    assert (result.seconds["layer analysis"] <= 25, result.steps > 40, clock.now <= 100) == (True, True, True)


def test_a_layer_analysis_that_ends_late_is_still_used(graded, clock, tmp_path, monkeypatch):
    def slow_at_last(tests, number, *features):
        clock.now += 30 * (number == -Transformer(graded[-1]).look_up().depth - 1)
        return run(tests, number, *features)

    run, selector = layers._LayerTests.run, ModelSelector(tiny.graded_corpus(200))
    monkeypatch.setattr(layers._LayerTests, "run", slow_at_last)
    result = selector.fine_tune(tmp_path, graded[-1], time_budget=100, plugins=[clock], top_layer="best")
    assert (result.seconds["layer analysis"], result.analysis is not None, clock.now <= 100) == (30, True, True)


def test_spare_time_goes_to_the_test_split(graded, clock, tmp_path):
    estimate, selector = costs.estimate, ModelSelector(tiny.graded_corpus(260).train_test_split(200, seed=0))
    with patch.object(costs, "estimate", lambda *given: replace(estimate(*given), evaluation_seconds=1)):
        assert selector.fine_tune(tmp_path, graded[-1], time_budget=600, max_epochs=1).evaluation.examples == 200


def test_an_embeddings_object_and_the_cheapest_model_do_not_push_each_other_out(graded, clock, tmp_path, monkeypatch):
    estimate, corpus = costs.estimate, tiny.corpus("span_tagging")
    monkeypatch.setattr(costs, "forward_cost", lambda encoder: not encoder.has_layers)
    monkeypatch.setattr(
        costs, "estimate", lambda own, *rest: (estimate if own.has_layers else estimates.estimate)(own, *rest)
    )
    models = [graded[-1], OneHotEmbeddings.from_corpus(corpus)]
    result = ModelSelector(corpus, "y").fine_tune(tmp_path, models, time_budget=20, max_epochs=1)
    assert (len(result.ranking), result.ranking.failures) == (2, ())


def test_the_language_is_among_the_doubts_where_nothing_is_ranked(selector, graded, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(winner, "language_mismatch", lambda *given: "Another language.")
    assert selector.fine_tune(tmp_path, graded[0], time_budget=10).warnings == ("Another language.",)


@pytest.mark.parametrize(("models", "remedy"), [(slice(-2, None), "Check"), (slice(None), "Raise time_budget")])
def test_where_nothing_beats_chance_the_models_left_out_come_before_the_labels(models, remedy, graded, clock, tmp_path):
    selector = ModelSelector(tiny.graded_corpus(150, shuffled=True))
    result = selector.fine_tune(tmp_path, graded[models], time_budget=280, max_epochs=1)
    assert f"better than chance. {remedy}" in str(result.ranking)


def test_embeddings_objects_that_had_no_time_say_so(tmp_path):
    corpus = tiny.corpus("span_tagging")
    result = ModelSelector(corpus, "y").fine_tune(tmp_path, OneHotEmbeddings.from_corpus(corpus), time_budget=1e-6)
    assert "ran out after 1 step, so" in str(result.warnings)


def test_a_shortlist_shares_the_budget_and_has_the_best_that_fit_together(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded, time_budget=440, top_k=3, plugins=[clock], strategy="full")
    assert [finalist.model for finalist in result.finalists] == [graded[0], graded[3]]  # 300 s and 120 s at the least.
    assert all(finalist.dev_score is not None for finalist in result.finalists)
    assert (0.9 * 440 < clock.now <= 440, result.steps >= 55, result.test_score > 0.9) == (True, True, True)
    assert ("did best on dev, of the 2" in result.reason, "For lack of time" in result.reason) == (True, False)


def test_a_finalist_that_was_cut_short_is_not_taken_for_a_whole_run(selector, graded, clock, tmp_path):
    options = {"top_k": 2, "plugins": [clock], "max_epochs": 1}
    for seconds, is_reused in ((1000, False), (1000, True), (None, False)):
        result = selector.fine_tune(tmp_path, graded[-2:], time_budget=seconds, strategy="full", **options)
        assert [finalist.resumed for finalist in result.finalists] == [is_reused] * 2


@pytest.mark.parametrize("seconds", [None, 1000])
def test_the_limits_hold_with_and_without_a_budget(seconds, selector, graded, clock, tmp_path):
    clock.models[0] = free = str(shutil.copytree(graded[-1], tmp_path / "free"))
    (tmp_path / "free" / "README.md").write_text("---\nlicense: mit\n---\n")
    options = {"time_budget": seconds, "max_epochs": 1}
    result = selector.fine_tune(tmp_path / "out", [graded[0], free], licences=["mit"], max_latency_ms=1e4, **options)
    assert (result.base_model, "its licence is unknown" in result.ranking.failures[0].reason) == (free, True)
    with pytest.raises(RankerError, match="its latency is"):
        selector.fine_tune(tmp_path / "out", free, max_latency_ms=1e-6, **options)
    with pytest.raises(ValueError, match="licences has no effect where the models are ranked already"):
        selector.fine_tune(tmp_path / "out", result.ranking, licences=["mit"], **options)


def test_a_race_is_followed_by_trials_within_a_budget(graded, clock, tmp_path):
    selector, file = ModelSelector(tiny.graded_corpus(900)), tmp_path / "saved.json"
    options = {"strategy": ["race", "trial"], "max_epochs": 1, "save_ranking": file}
    ranking = selector.fine_tune(tmp_path / "out", graded, time_budget=5000, **options).ranking
    assert (ranking.strategy, ranking.best.model, Ranking.load(file)) == ("race,trial", graded[0], ranking)
    assert (ranking.best.trial_score > 0.75, ranking[-1].trial_score) == (True, None)
    assert ranking.best.examples < 900


def test_a_head_says_that_it_ran_no_plugins(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[0], time_budget=10, plugins=[clock])
    assert any("fitted without the plugins" in warning for warning in result.warnings)


@pytest.mark.parametrize("seconds", [None, 1000])
def test_a_model_whose_latency_was_not_measured_is_no_finalist(seconds, selector, graded, clock, tmp_path, monkeypatch):
    def late_for_the_best(scorer, encoder, *rest):
        if encoder.name == graded[0]:
            raise OutOfTimeError
        return score(scorer, encoder, *rest)

    score = ModelScorer.score
    monkeypatch.setattr(ModelScorer, "score", late_for_the_best)
    options = {"top_k": 2, "max_latency_ms": 1e4, "strategy": "full", "cache": False, "max_epochs": 1}
    result = selector.fine_tune(tmp_path, graded[:2], time_budget=seconds, **options)
    assert (result.base_model, result.finalists) == (graded[1], ())


def test_a_shortlist_shrinks_rather_than_give_heads_and_says_so(selector, graded, clock, tmp_path):
    ranking = selector.rank(graded[-2:])
    for seconds in (186, 192):  # Their proper runs take 120 s and 60 s, and 4 s more each.
        result = selector.fine_tune(tmp_path, ranking, time_budget=seconds, top_k=2, max_epochs=1)
        is_single = any("time to train 1 model of the 2" in warning for warning in result.warnings)
        assert (result.head_only, is_single, not result.finalists) == (False, seconds < 191, seconds < 191)


def test_of_equally_cheap_models_the_best_is_taken(selector, graded, clock, tmp_path, monkeypatch):
    monkeypatch.setattr(costs, "forward_cost", lambda encoder: 1)
    ranking = selector.rank(graded[:3])
    backwards = [replace(entry, score=-entry.score) for entry in ranking]
    assert selector.fine_tune(tmp_path, backwards, time_budget=10).base_model == graded[2]


@pytest.mark.parametrize("options", [{"max_latency_ms": 1e4, "time_budget": 70}, {"top_k": 2, "top_layer": "best"}])
def test_a_broken_model_gives_way_in_every_stage(options, selector, graded, clock, tmp_path):
    clock.models[0] = broken = str(shutil.copytree(graded[-1], tmp_path / "broken"))
    choice = selector.rank([broken, graded[-2]]) if "top_k" in options else [broken, graded[-2]]
    (tmp_path / "broken" / "model.safetensors").write_bytes(b"cut off")
    result = selector.fine_tune(tmp_path / "out", choice, max_epochs=1, **{"time_budget": 1000} | options)
    assert (result.base_model, broken in f"{result.ranking}{result}") == (graded[-2], True)


def test_trials_that_were_asked_for_and_had_no_time_are_named(selector, graded, clock, tmp_path):
    result = selector.fine_tune(tmp_path, graded[-2:], time_budget=175, strategy="trial", time_limit=20, max_epochs=1)
    assert any("no time for the trials of" in warning for warning in result.warnings)


def test_finalists_on_a_part_of_the_corpus_are_not_trained_again(graded, clock, tmp_path):
    selector = ModelSelector(tiny.graded_corpus(300).train_test_split(200, seed=0))
    ranking, estimate = selector.rank(graded[-2:]), costs.estimate
    for slowness in (3, 3.3):
        with patch.object(
            costs, "estimate", lambda *given, s=slowness: replace(estimate(*given), evaluation_seconds=s)
        ):
            result = selector.fine_tune(tmp_path, ranking, time_budget=1500, top_k=2, max_epochs=1)
    assert (result.evaluation.examples < 200, [one.resumed for one in result.finalists]) == (True, [True, True])
