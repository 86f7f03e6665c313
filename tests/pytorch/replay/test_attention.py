"""Fused attention in plain operations, which needs none of the GPU's kernels."""

import pytest
import torch
import torch.nn.functional as F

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
