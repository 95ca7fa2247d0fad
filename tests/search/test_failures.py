"""One candidate's failure names its cause, and costs the others nothing."""

import json
import shutil

import pytest
import requests
import torch
import transformers
from huggingface_hub import errors as hub

from flair_ranker import ModelSelector, RankerError
from flair_ranker.encoders import transformer
from flair_ranker.encoders.extractor import TransformerExtractor
from flair_ranker.encoders.runtime import kernels
from tests import tiny


@pytest.fixture(scope="module")
def selector():
    return ModelSelector(tiny.corpus("text_classification"))


def remote_code(folder):
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (folder / "own.py").write_text("raise SystemExit('this code was run')")


def nan_weights(folder):
    model = transformers.AutoModel.from_pretrained(folder)
    model.encoder.layer[0].output.dense.bias.data.fill_(torch.nan)
    model.save_pretrained(folder)


def other_weights(folder):
    torch.save({"unrelated.weight": torch.zeros(2)}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"not weights"), "weights file is corrupt"),
        (lambda folder: (folder / "model.safetensors").unlink(), "no file named"),
        (lambda folder: [(folder / name).unlink() for name in ("vocab.txt", "tokenizer.json")], "tokenizer"),
        (lambda folder: transformers.ViTConfig().save_pretrained(folder), "images or sound"),
        (remote_code, "code from its own repository"),
        (nan_weights, "NaN or infinite hidden states in float32"),
        (other_weights, "would be random"),
    ],
)
def test_a_broken_model_is_listed_and_the_rest_are_ranked(damage, cause, selector, bert, tmp_path):
    broken = shutil.copytree(bert, tmp_path / "broken")
    damage(broken)
    ranking = selector.rank([broken, bert])
    assert [entry.model for entry in ranking] == [bert]
    assert [failure.model for failure in ranking.failures] == [str(broken)]
    assert cause in ranking.failures[0].reason
    assert cause in str(ranking)


def http_error(kind, status):
    response = requests.Response()
    response.status_code = status
    return kind("from the hub", response=response)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (http_error(hub.GatedRepoError, 403), "gated"),
        (http_error(hub.RepositoryNotFoundError, 401), "Check the spelling"),
        (http_error(hub.HfHubHTTPError, 403), "HTTP 403"),
        (requests.ConnectionError(), "cannot be reached"),
    ],
)
def test_hub_errors_are_named_by_their_true_cause(error, cause, selector, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("We couldn't connect") from error

    monkeypatch.setattr(transformer.AutoConfig, "from_pretrained", fail)
    with pytest.raises(RankerError, match=f"No model could be ranked.\n  some/model: .*{cause}"):
        selector.rank("some/model")


def test_a_wrong_name_is_reported_before_any_model_runs(selector, bert, tmp_path, flair_log):
    selector.rank([bert, tmp_path / "missing"])
    assert flair_log.text.index("missing failed") < flair_log.text.index(f"{bert}: ")


def test_a_batch_that_runs_out_of_memory_is_halved(selector, bert, monkeypatch):
    expected = selector.rank(bert, precision="float32", cache=False).best.score
    run = TransformerExtractor._hidden_states

    def small_memory(self, windows):
        if len(windows) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run(self, windows)

    monkeypatch.setattr(TransformerExtractor, "_hidden_states", small_memory)
    entry = selector.rank(bert, precision="float32").best
    assert entry.score == pytest.approx(expected, abs=1e-4)
    assert "halved" in entry.notes[0]


def test_no_memory_for_a_single_text_is_a_failure(selector, bert, monkeypatch):
    def no_memory(self, windows):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setattr(TransformerExtractor, "_hidden_states", no_memory)
    with pytest.raises(RankerError, match="Out of memory"):
        selector.rank(bert)


def test_overflow_in_half_precision_is_retried_in_float32(selector, bert, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "huge")
    model = transformers.AutoModel.from_pretrained(folder)
    model.encoder.layer[0].intermediate.dense.weight.data *= 1e7
    model.save_pretrained(folder)
    entry = selector.rank(folder, precision="float16").best
    assert (entry.precision, "NaN or infinite" in entry.notes[0]) == ("float32", True)
    assert entry.score == pytest.approx(selector.rank(folder, precision="float32").best.score, abs=1e-4)
    analysis = selector.analyze_layers(folder, precision="float16")
    assert (analysis.precision, "NaN or infinite" in analysis.warnings[0]) == ("float32", True)


def test_a_model_that_the_fast_kernel_cannot_run_is_run_without_it(selector, bert, monkeypatch):
    expected = selector.rank(bert, precision="float32", cache=False).best.score
    monkeypatch.setattr(kernels, "fastest_cpu_kernel", lambda dtype: kernels.WidenedKernel)
    monkeypatch.setattr(kernels.WidenedKernel, "forward", lambda self, x: 1 / 0)
    entry = selector.rank(bert, precision="float32").best
    assert entry.score == pytest.approx(expected, abs=1e-4)
    assert "ZeroDivisionError" in entry.notes[0]


@pytest.mark.parametrize(
    ("score", "cause"), [(lambda: float("nan"), "returned nan"), (lambda: 1 / 0, "estimator failed")]
)
def test_a_users_estimator_that_fails_is_named_as_the_cause(score, cause, selector, bert):
    estimator = type("Own", (), {"score": lambda self, features, targets: score()})()
    with pytest.raises(RankerError, match=cause):
        selector.rank(bert, estimator=estimator)


def test_remote_code_runs_when_it_is_trusted(bert, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder = shutil.copytree(bert, tmp_path / "own")
    (folder / "own.py").write_text(
        "from transformers import BertConfig, BertModel\n"
        "class Config(BertConfig): model_type = 'own_bert'\n"
        "class Model(BertModel): config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own_bert", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    ranking = ModelSelector(tiny.corpus("span_tagging"), trust_remote_code=True).rank([folder, bert])
    assert ranking[0].score == pytest.approx(ranking[1].score)
