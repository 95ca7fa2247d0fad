"""Where training depends on what a library or a device really does."""

import gc
import json
import shutil
import weakref
from types import SimpleNamespace

import pytest
import torch
from flair.data import Corpus, Sentence
from flair.embeddings import TransformerDocumentEmbeddings, TransformerWordEmbeddings
from flair.models import TextClassifier, TextRegressor
from flair.nn import Model
from flair.trainers.plugins import TrainerPlugin

from flair_ranker import ModelSelector, Predictor, RankerError
from flair_ranker.encoders import catalogue, forward
from flair_ranker.search.pool import auto_pool
from flair_ranker.training import building, run, trial
from tests import tiny


def with_memory_for(monkeypatch, examples, after=0):
    """Gives the size of each training pass that fitted. Memory is short from the pass `after` on."""
    sizes, forward_loss = [], TextClassifier.forward_loss

    def limited(model, batch):
        if model.training and len(batch) > examples and len(sizes) >= after:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        sizes.extend([len(batch)] * model.training)
        return forward_loss(model, batch)

    monkeypatch.setattr(TextClassifier, "forward_loss", limited)
    return sizes


@pytest.mark.parametrize("after", [0, 7])
def test_running_out_of_memory_splits_the_batch_and_goes_on(after, bert, tmp_path, monkeypatch):
    monkeypatch.setattr("flair_ranker.training.checkpoints._NEGLIGIBLE_SECONDS", 1e9)
    sizes = with_memory_for(monkeypatch, 3, after)
    options = {"max_epochs": 3, "mini_batch_size": 8, "learning_rate": 5e-3}
    result = tiny.selector("text_classification").fine_tune(tmp_path, bert, **options)
    assert (result.steps, result.test_score, set(sizes[after:])) == (15, 1, {2})
    assert sum(sizes) == 3 * 40 + (2 * 8 if after else 0)  # Only the epoch under way is begun again.


def test_where_one_example_is_too_much_the_error_says_what_would_fit(bert, tmp_path, monkeypatch):
    with_memory_for(monkeypatch, 0)
    with pytest.raises(RankerError, match=r"even with one example.*GB\. frozen=-1"):
        tiny.selector("text_classification").fine_tune(tmp_path, bert, max_epochs=1)


def test_a_dev_split_without_spans_survives_an_epoch_that_predicts_none(bert, tmp_path):
    class Marks(TrainerPlugin):
        @TrainerPlugin.hook
        def after_training_epoch(self, epoch):
            outside = self.model.label_dictionary.get_idx_for_item("O")
            self.model.linear.bias.data[outside] = -1e3 if epoch == 1 else 1e3

    corpus = tiny.corpus("span_tagging")
    corpus = Corpus(corpus.train, [Sentence("the day")], sample_missing_splits=False)
    result = ModelSelector(corpus, "y").fine_tune(
        tmp_path, bert, max_epochs=2, learning_rate=1e-6, plugins=[Marks()], use_amp=False
    )
    assert (result.dev_score, len((tmp_path / "loss.tsv").read_text().splitlines())) == (0, 3)


def test_the_auto_pool_holds_only_models_that_the_gpu_can_train(monkeypatch):
    def largest(gigabytes):
        properties = SimpleNamespace(total_memory=gigabytes * 1e9)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: properties)
        names = auto_pool(tiny.selector("text_classification")._tasks, "en", "cuda", None)
        return max(float(catalogue.listing_of(name).millions) for name in names)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert largest(80) > 300 > 4000 / 16 > largest(4) > 100


@pytest.mark.parametrize("kind", ["trial", "finalist"])
def test_a_finished_run_frees_its_weights_without_a_garbage_collection(kind, graded, tmp_path, monkeypatch):
    weights, alive = [], []

    def build(*arguments):
        alive.append(sum(weight().numel() for weight in weights if weight() is not None))
        built = building.build(*arguments)
        weights.append(weakref.ref(built.embeddings.model.encoder.layer[0].output.dense.weight))
        return built

    monkeypatch.setattr(trial if kind == "trial" else run, "build", build)
    monkeypatch.setattr(trial, "STEPS", 2)
    selector = tiny.selector("pair_classification", train=16)
    gc.disable()
    try:
        if kind == "trial":
            selector.rank(graded[:2], strategy="trial")
        else:
            selector.fine_tune(tmp_path, graded[:2], top_k=2, max_epochs=1)
    finally:
        gc.enable()
    assert alive == [0, 0]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_trial_runs_as_the_ranking_was_told(precision, graded, monkeypatch):
    sizes, halves, states = with_memory_for(monkeypatch, 99), set(), forward._forward

    def noting(embeddings, half, *rest):
        halves.add(half)
        return states(embeddings, half, *rest)

    monkeypatch.setattr(forward, "_forward", noting)
    monkeypatch.setattr(trial, "STEPS", 2)
    tiny.selector("text_classification").rank(graded[:2], strategy="trial", precision=precision, mini_batch_size=2)
    assert (set(sizes), halves) == ({2}, {torch.bfloat16 if precision == "bfloat16" else None})


class KeepsBiases(TrainerPlugin):
    def __init__(self):
        super().__init__()
        self.biases = []

    @TrainerPlugin.hook
    def after_training_epoch(self, epoch):
        self.biases.append(self.model.decoder.bias.item())


@pytest.mark.parametrize(("metric", "best"), [("pearson", 0), ("rmse", 1), ("mae", 2)])
def test_the_best_epoch_is_chosen_by_the_metric(metric, best, bert, tmp_path, monkeypatch):
    epochs, evaluate = iter([(0.9, 900, 30), (0.5, 100, 20), (0.6, 400, 10), (0.7, 800, 25)]), TextRegressor.evaluate

    def scripted(*arguments, **options):
        result = evaluate(*arguments, **options)
        result.main_score, result.scores["mse"], result.scores["mae"] = next(epochs)
        return result

    monkeypatch.setattr(TextRegressor, "evaluate", scripted)
    selector, plugin = ModelSelector(tiny.corpus("text_regression"), metric=metric), KeepsBiases()
    result = selector.fine_tune(tmp_path, bert, max_epochs=4, use_final_model_for_eval=False, plugins=[plugin])
    assert plugin.biases.index(result.model.decoder.bias.item()) == best


@pytest.mark.parametrize(("trained", "scored"), [("dev", "test"), ("test", "dev")])
def test_the_leak_check_covers_all_that_was_trained_on(trained, scored, bert, tmp_path):
    splits = tiny.graded_corpus(60).train_test_split(20, seed=0)
    splits["dev"] = splits["test"]
    result = ModelSelector(splits).fine_tune(tmp_path, bert, max_epochs=1, **{f"train_with_{trained}": True})
    assert f"20 of the 20 {scored} texts have leaked" in str(result)


@pytest.mark.parametrize(
    ("task", "kind"),
    [("span_tagging", TransformerWordEmbeddings), ("text_classification", TransformerDocumentEmbeddings)],
)
def test_the_users_own_embeddings_need_no_length_limit(task, kind, tiny_model, tmp_path):
    embeddings = kind(tiny_model("roberta"), fine_tune=True)
    tiny.selector(task).fine_tune(tmp_path, embeddings, max_epochs=1)
    assert Predictor.load(tmp_path).predict("anna bob saw a great rome " * 40)[0].value is not None
    assert embeddings.tokenizer.model_max_length > 1e20


def test_modernbert_does_not_compile_itself_after_a_reload(tiny_model, tmp_path):
    tiny.selector("text_classification").build_model(tiny_model("modernbert")).save(tmp_path / "model.pt")
    assert Model.load(tmp_path / "model.pt").embeddings.model.config.reference_compile is False


def test_a_pass_that_is_computed_twice_replays_the_dropout_of_its_own_device(monkeypatch):
    monkeypatch.setattr(forward, "checkpoint", lambda function, anchor, **options: anchor)
    assert forward._computed_twice(None, slice(1), torch.device("meta")).device.type == "meta"


@pytest.mark.parametrize("family", ["gpt2", "t5", "llama", "xlnet", "xlm", "slow_tokenizer"])
def test_no_word_gets_a_zero_vector_where_windows_join(family, tiny_model):
    embeddings, sentence = tiny.selector("span_tagging").embeddings(tiny_model(family)), Sentence(tiny.WORDS * 8)
    with forward.tuned_forward(embeddings, None):
        embeddings.embed(sentence)
    assert all(token.embedding.any() for token in sentence)


@pytest.mark.parametrize("model_type", ["bert", "own_bert"])
def test_a_model_with_its_own_code_needs_trust_and_reloads_with_that_code(model_type, bert, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder = shutil.copytree(bert, tmp_path / f"remote_{model_type}")
    (folder / "own.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        f"class Config(BertConfig): model_type = {model_type!r}\n"
        "class Model(BertModel):\n"
        "    config_class = Config\n"
        "    def forward(self, input_ids, **options): return super().forward(input_ids.flip(1), **options)\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": model_type, "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    corpus = tiny.corpus("span_tagging")
    assert "trust_remote_code" in ModelSelector(corpus).rank([folder, bert]).failures[0].reason
    selector = ModelSelector(corpus, trust_remote_code=True)
    result = selector.fine_tune(tmp_path / "model", str(folder), max_epochs=1, top_layer=-2)
    with pytest.raises(RankerError, match="trust_remote_code=True"):
        Predictor.load(result.path)
    text = "anna bob saw a rome"
    assert Predictor.load(result.path, trust_remote_code=True).predict(text) == result.predictor.predict(text)
    assert type(Model.load(result.path).embeddings.model).__name__ == "Model"
