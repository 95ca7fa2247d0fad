"""A GPU's results against the CPU's."""

import gc

import flair
import pytest
import torch
from flair.nn import Model

from flair_ranker import ModelSelector
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def on_both(selector, model, **options):
    return [selector.rank(model, device=device, precision="float32", **options).best for device in ("cpu", "cuda")]


@pytest.mark.parametrize("aggregator", ["layermean", "bestlayer", "scalarmix"])
@pytest.mark.parametrize("estimator", ["probe", "logme", "hscore", "knn"])
def test_each_estimator_gives_the_cpus_score(estimator, aggregator, graded):
    selector = ModelSelector(tiny.graded_corpus(300))
    cpu, gpu = on_both(selector, graded[1], estimator=estimator, layer_aggregator=aggregator, cache=False)
    assert gpu.notes == cpu.notes
    assert [gpu.score, *gpu.interval] == pytest.approx([cpu.score, *cpu.interval], abs=5e-3)


@pytest.mark.parametrize("task", tiny.TASKS)
def test_each_task_gives_the_cpus_score(task, bert):
    cpu, gpu = on_both(tiny.selector(task, train=120), bert, cache=False)
    assert gpu.notes == cpu.notes
    assert gpu.score == pytest.approx(cpu.score, abs=5e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_family_runs_in_half_precision(family, precision, tiny_model):
    selector, model = tiny.selector("token_tagging", train=120), tiny_model(family)
    half = selector.rank(model, device="cuda", precision=precision).best
    assert half.precision == precision, half.notes
    assert half.score == pytest.approx(selector.rank(model, device="cpu", precision="float32").best.score, abs=0.02)


def test_a_ranking_leaves_the_gpus_memory_and_generator_as_they_were(graded):
    selector = ModelSelector(tiny.graded_corpus(500))
    selector.rank(graded[0], device="cuda", cache=False)  # cuBLAS keeps a workspace from its first call.
    gc.collect()
    memory, state = torch.cuda.memory_allocated(), torch.cuda.get_rng_state()
    selector.rank(graded, device="cuda", strategy="race", cache=False)
    assert torch.cuda.memory_allocated() <= memory
    assert torch.equal(torch.cuda.get_rng_state(), state)


@pytest.mark.parametrize(("home", "device"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_model_trained_on_one_device_predicts_on_the_other(home, device, bert, tmp_path, monkeypatch):
    monkeypatch.setattr(flair, "device", torch.device(home))
    corpus = tiny.corpus("span_tagging", train=120)
    result = ModelSelector(corpus, "y").fine_tune(tmp_path, bert, device=device, max_epochs=8, learning_rate=5e-3)
    assert result.test_score > 0.9
    for model in (result.model, Model.load(result.path)):
        assert {parameter.device.type for parameter in model.parameters()} == {home}
        assert model.evaluate(corpus.test, "y").main_score == pytest.approx(result.test_score, abs=0.05)
