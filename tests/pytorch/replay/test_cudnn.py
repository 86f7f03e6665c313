"""A replay's calls of cuDNN give the same results as the job's, under other keys in its caches."""

from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import gradsan
from gradsan.pytorch.checks import screen
from gradsan.pytorch.replay import cudnn

aten = torch.ops.aten
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)


@on_each_device
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("channels", [4, 16])
def test_each_convolution_has_a_tensor_of_another_alignment(layout, channels, device):
    image = torch.randn(2, 8, 6, 6, device=device).contiguous(memory_format=layout)
    weight = torch.randn(channels, 8, 3, 3, device=device)
    gradient = torch.randn(2, channels, 6, 6, device=device)
    how = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    forward, backward = (image, weight, None, *how), (gradient, image, weight, None, *how)
    backward += ([True, True, False],)
    spy = mock.Mock(wraps=aten)
    with mock.patch.multiple(cudnn, aten=spy, _goes_to_cudnn=lambda _: True):
        ours = [cudnn.convolution(*forward), *cudnn.convolution_backward(*backward)[:2]]
    theirs = [aten.convolution(*forward), *aten.convolution_backward(*backward)[:2]]
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0.05)

    def is_shifted(tensor):
        return tensor.data_ptr() % 32 == 16 and tensor.is_contiguous(memory_format=layout)

    assert is_shifted(spy.convolution.default.call_args.args[1])
    shifted = [*map(is_shifted, spy.convolution_backward.default.call_args.args[:3])]
    assert shifted == [channels < 8, channels > 8, True]


@pytest.mark.parametrize("samples", [1, 3])
def test_attention_has_one_layout_for_a_query_that_no_job_has(samples):
    packed = torch.randn(samples, 5, 2, 8).transpose(1, 2)
    gapped = torch.randn(samples, 5, 4, 8).transpose(1, 2)[:, :2]
    shared = torch.randn(2, 5, 8).expand_as(packed)
    layouts = set()
    with mock.patch.object(cudnn, "CUDNN_ATTENTION_BACKWARD", lambda *args: args):
        for one in (packed, gapped, shared, packed.contiguous()):
            given = cudnn.attention_backward(one, one, packed, packed, one)
            assert all(torch.equal(given[place], one) for place in (0, 1, 4))
            assert given[1].stride() != one.stride()
            layouts.add(tuple(tensor.stride() for tensor in given))
    assert len(layouts) == 1


@pytest.mark.gpu
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("is_screened", [True, False])
def test_attention_whose_gradient_has_gaps(monkeypatch, is_screened):
    """Its own number of tokens keeps each case from finding the plans of another."""
    monkeypatch.setattr(screen, "_SMALL_BYTES", 0 if is_screened else 1 << 30)
    torch.manual_seed(0)
    weights = [nn.Parameter(torch.randn(128, 128, device="cuda") / 11) for _ in range(3)]
    x = torch.randn(2, 192 if is_screened else 320, 128, device="cuda")
    last = torch.randn(8, 256, device="cuda")

    def loss():
        parts = (F.linear(x, one).unflatten(2, (2, 64)).transpose(1, 2) for one in weights)
        attended = F.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2)
        return F.linear(torch.cat([attended, x.to(attended.dtype)], 2), last).float().square().sum()

    expected = torch.autograd.grad(loss(), weights)
    with gradsan.watch() as watch, sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        with torch.autocast("cuda", torch.bfloat16):
            result = torch.compile(loss, backend="aot_eager")()
        result.backward()
    assert watch.report.verdict == "pass", str(watch.report)
    for weight, right in zip(weights, expected, strict=True):
        assert (weight.grad - right).norm() < 0.03 * right.norm()
