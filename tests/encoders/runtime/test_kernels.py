import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flair_ranker import ModelSelector
from flair_ranker.encoders.runtime import hardware, int8, kernels
from flair_ranker.encoders.runtime.kernels import fuse_activations
from flair_ranker.standalone.subwords import plan_batches
from tests import tiny

CPU = torch.device("cpu")


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(
    ("kernel", "precision"),
    [
        (kernels.PackedKernel, "float32"),
        (kernels.PackedKernel, "bfloat16"),
        (kernels.Kernel, "bfloat16"),
        (kernels.WidenedKernel, "bfloat16"),
    ],
)
def test_each_kernel_gives_the_plain_vectors(kernel, precision, family, tiny_model, recorder, monkeypatch):
    try:
        kernel(torch.ones(2, 2), None, getattr(torch, precision))
    except (RuntimeError, AttributeError):
        pytest.skip(f"oneDNN has no {precision} on this CPU")
    selector = ModelSelector(tiny.corpus("span_tagging", train=6), language="en")
    for chosen, used in ((kernels.Kernel, "float32"), (kernel, precision)):
        monkeypatch.setattr(kernels, "fastest_cpu_kernel", lambda dtype, chosen=chosen: chosen)
        assert selector.rank(tiny_model(family), estimator=recorder, precision=used).best.notes == ()
    plain, tuned = recorder.features
    assert np.linalg.norm(tuned - plain) / np.linalg.norm(plain) < (1e-5 if precision == "float32" else 2e-2)


@pytest.mark.parametrize(
    "fault", [lambda self, x: 1 / 0, lambda self, x: torch.zeros(512, 768)], ids=["raises", "wrong"]
)
def test_a_private_operator_that_misbehaves_is_not_chosen(fault, monkeypatch):
    monkeypatch.setattr(kernels.PackedKernel, "forward", fault)
    assert kernels.fastest_cpu_kernel.__wrapped__(torch.float32) is kernels.Kernel


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(
    ("features", "precision"),
    [({"avx512_bf16": True}, "bfloat16"), ({"amx_bf16": True}, "bfloat16"), ({"avx512_f": True}, "float32")],
)
def test_auto_takes_bfloat16_only_where_the_cpu_has_it(features, precision, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features, raising=False)
    assert hardware.choose_precision("auto", CPU) == precision


@pytest.mark.parametrize(("generation", "precision"), [(9, "bfloat16"), (7, "float16"), (6, "float32")])
def test_auto_takes_the_half_precision_that_the_gpu_has(generation, precision, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (generation, 0))
    assert hardware.choose_precision("auto", torch.device("cuda")) == precision


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=200))
def test_batches_hold_each_input_once_within_the_budget(lengths):
    batches = plan_batches(lengths, is_on_cpu=True)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[i] for i in batch) <= 1536 for batch in batches)


def test_batches_of_sentence_like_lengths_have_little_padding():
    lengths = np.random.default_rng(0).lognormal(3, 0.6, 1000).astype(int).tolist()
    padded = sum(len(batch) * max(lengths[i] for i in batch) for batch in plan_batches(lengths, is_on_cpu=True))
    assert padded < 1.07 * sum(lengths)


def test_mini_batch_size_sets_the_batches():
    assert plan_batches([1, 5, 3, 4, 2], is_on_cpu=True, mini_batch_size=2) == [[1, 3], [2, 4], [0]]


class Block(torch.nn.Module):
    def __init__(self, reuses):
        super().__init__()
        self.linear, self.activation, self.reuses = torch.nn.Linear(8, 8), torch.nn.ReLU(), reuses

    def forward(self, x):
        x = self.linear(x)
        return self.activation(x) + (x if self.reuses else 0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize("reuses", [False, True])
@torch.no_grad()
def test_an_activation_is_fused_only_if_nothing_else_reads_its_input(reuses, monkeypatch):
    monkeypatch.setattr(kernels, "fastest_cpu_kernel", lambda dtype: kernels.PackedKernel)
    block, x = Block(reuses), torch.randn(5, 8, generator=torch.Generator().manual_seed(0))
    expected = block(x)
    kernels.install_kernels(block, torch.float32, CPU)
    fuse_activations(block, lambda: block(x), exact=True)
    assert isinstance(block.activation, torch.nn.ReLU) == reuses
    assert torch.allclose(block(x), expected, atol=1e-5)


needs_int8 = pytest.mark.skipif(int8.weight_levels() is None, reason="this CPU has no int8 kernel")


@needs_int8
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_int8_gives_nearly_the_plain_vectors(family, tiny_model, recorder):
    selector = ModelSelector(tiny.corpus("span_tagging", train=6), language="en")
    for precision in ("float32", "int8"):
        entry = selector.rank(tiny_model(family), estimator=recorder, precision=precision).best
    plain, rounded = recorder.features
    assert (entry.precision, entry.notes) == ("int8", ())
    assert 0 < np.linalg.norm(rounded - plain) / np.linalg.norm(plain) < 0.08


@needs_int8
def test_in_int8_a_huge_token_does_not_blur_the_others():
    x, weight = torch.randn(2, 64, 64, generator=torch.Generator().manual_seed(0))
    x[0, 0], x[1] = 1e4, 0
    y = int8.Int8Kernel(weight, None, int8.weight_levels())(x)
    assert (y - x @ weight.T)[2:].norm() < 0.02 * (x @ weight.T)[2:].norm()
    assert not y[1].any()


def test_int8_is_refused_where_its_operators_fail(monkeypatch):
    monkeypatch.setattr(int8.Int8Kernel, "forward", lambda self, x: 1 / 0)
    monkeypatch.setattr(hardware, "weight_levels", int8.weight_levels.__wrapped__)
    with pytest.raises(ValueError, match="int8 runs only"):
        hardware.choose_precision("int8", CPU)
