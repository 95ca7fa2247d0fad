import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from flair_ranker.encoders.runtime.attention import ShortAttention


def arguments(case, length):
    generator = torch.Generator().manual_seed(length)
    heads = [4, 2, 2] if case == "grouped" else [4, 4, 4]
    qkv = [torch.randn(2, length, count, 8, generator=generator).bfloat16().transpose(1, 2) for count in heads]
    allowed = (torch.rand(2, 1, length, length, generator=generator) < 0.5) | torch.eye(length, dtype=torch.bool)
    bias = torch.randn(2, 4, length, length, generator=generator).masked_fill(~allowed, -torch.inf).bfloat16()
    options = {
        "plain": {},
        "mask": {"attn_mask": allowed},
        "bias": {"attn_mask": bias, "scale": 0.5},
        "causal": {"is_causal": True},
        "grouped": {"enable_gqa": True},
    }
    return qkv, options[case]


@pytest.mark.parametrize("is_native", [False, True])
@pytest.mark.parametrize("length", [1, 9, 100, 130])
@pytest.mark.parametrize("case", ["plain", "mask", "bias", "causal", "grouped"])
def test_it_is_torchs_attention(case, length, is_native):
    qkv, options = arguments(case, length)
    exact = {
        name: value.double() if case == "bias" and name == "attn_mask" else value for name, value in options.items()
    }
    expected = scaled_dot_product_attention(*(x.double() for x in qkv), **exact)
    with torch.autocast("cpu", torch.bfloat16), ShortAttention(is_native=is_native):
        found = scaled_dot_product_attention(*qkv, **options)
    assert (found - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("nothing", [False, -torch.inf, torch.finfo(torch.float32).min])
def test_a_padding_token_that_sees_nothing_stays_finite(nothing):
    with ShortAttention(is_native=True):
        assert scaled_dot_product_attention(*arguments("plain", 5)[0], torch.full((5, 5), nothing)).isfinite().all()
