"""Fused attention in plain operations, which needs none of the GPU's kernels."""

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import gradsan
from gradsan.pytorch.internals.dispatch import in_this_thread
from gradsan.pytorch.replay.attention import PlainAttention

aten = torch.ops.aten


def flash(q, k, v, bias, causal):
    return aten._scaled_dot_product_flash_attention(q, k, v, 0.3, causal)[0]


def efficient(q, k, v, bias, causal):
    return aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, 0.3, causal)[0]


def cudnn(q, k, v, bias, causal):
    return aten._scaled_dot_product_cudnn_attention(q, k, v, bias, True, 0.3, causal)[0]


def public(q, k, v, bias, causal):
    return F.scaled_dot_product_attention(q, k, v, bias, 0.3, causal, enable_gqa=True)


@pytest.mark.parametrize(
    ("fused", "key_heads", "biased", "causal"),
    [(flash, 2, False, True), (efficient, 4, True, False), (cudnn, 4, False, False)],
)
def test_dropout_inside_draws_as_pytorch_s_plain_attention_does(fused, key_heads, biased, causal):
    def results(attend):
        torch.manual_seed(0)
        shapes = [(2, 4, 5, 8), *[(2, key_heads, 7, 8)] * 2, *[(2, 4, 5, 7)] * biased]
        leaves = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
        q, k, v, bias = [*leaves, None][:4]
        with in_this_thread(PlainAttention()):
            twice = attend(attend(q, k, v, bias, causal), k, v, bias, causal)
            return twice, *torch.autograd.grad(twice.square().sum(), leaves)

    torch.testing.assert_close(results(fused), results(public))


@pytest.mark.every_torch
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("is_module", [False, True])
def test_a_job_that_allows_no_kernel_for_float64_is_traced(is_module):
    """A CPU has one, so this allows none at all once the graph is compiled."""
    layer, mask = torch.nn.MultiheadAttention(8, 2), torch.ones(5, 5, dtype=torch.bool).tril()

    def loss(x):
        if is_module:
            return layer(x, x, x, need_weights=False, attn_mask=~mask)[0].sin().sum()
        heads = layer.out_proj(x).transpose(0, 1)[None]
        return F.scaled_dot_product_attention(heads, heads, heads, mask, scale=0.3).sin().sum()

    with gradsan.watch() as watch:
        result = torch.compile(loss, backend="aot_eager", fullgraph=True)(torch.randn(5, 2, 8))
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            result.backward()
    assert watch.report.verdict == "pass", str(watch.report)
    assert [one["ran"] for one in watch.report.to_dict()["checks"] if one["name"] == "trace"] == [
        True
    ]
