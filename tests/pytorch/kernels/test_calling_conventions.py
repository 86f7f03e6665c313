"""Kernels that autograd calls in an unusual way."""

import contextlib

import numpy as np
import pytest
import torch

import gradsan

pytestmark = pytest.mark.every_torch
VERDICTS = pytest.mark.parametrize(("factor", "found"), [(1, []), (2, ["wrong-derivative"])])


def train(kernel, context):
    torch.manual_seed(0)
    layer = torch.nn.Linear(8, 8)
    with context as watch:
        kernel(layer(torch.randn(4, 8))).square().sum().backward()
    return watch, layer.weight.grad


def assert_judged(make, found):
    watch, gradient = train(make(), gradsan.watch(kernels=True, on_finding=lambda _: None))
    assert [one.mechanism for one in watch.report.findings] == found
    assert watch.report.coverage["kernels"] == {"Kernel": None}
    assert torch.equal(gradient, train(make(), contextlib.nullcontext())[1])


def tanh_through_numpy(factor):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            np.tanh(x.detach().numpy(), out=x.detach().numpy())
            ctx.mark_dirty(x)
            ctx.y = x.detach().clone()
            return x

        @staticmethod
        def backward(ctx, g):
            return factor * g * (1 - ctx.y**2)

    return Kernel.apply


def tanh_with_setup_context(factor):
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return x.tanh_()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.mark_dirty(output)
            ctx.y = output.detach().clone()

        @staticmethod
        def backward(ctx, g):
            return factor * g * (1 - ctx.y**2)

    return Kernel.apply


def on_a_view(kernel, x):
    return kernel(x.view(2, 2, 8))


def on_two_slices(kernel, x):
    kernel(x[:, :4])
    kernel(x[:, 4:])
    x[0].mul_(3)
    return x


@VERDICTS
@pytest.mark.parametrize("use", [on_a_view, on_two_slices])
@pytest.mark.parametrize("make", [tanh_through_numpy, tanh_with_setup_context])
def test_a_kernel_that_marks_a_view_as_dirty(make, use, factor, found):
    assert_judged(lambda: lambda x: use(make(factor), x), found)


@VERDICTS
@pytest.mark.parametrize("repeats", [True, False])
def test_a_kernel_that_takes_its_gradients_in_a_list(repeats, factor, found):
    def make():
        generator = torch.Generator().manual_seed(0)

        class Kernel(torch.autograd.Function):
            boxed_grads_call = True

            @staticmethod
            def forward(ctx, x):
                ctx.mask = torch.rand(x.shape, generator=None if repeats else generator) > 0.5
                return x * ctx.mask

            @staticmethod
            def backward(ctx, given):
                is_boxed = hasattr(torch.autograd.Function, "boxed_grads_call")
                return factor * (given.pop() if is_boxed else given) * ctx.mask

        return Kernel.apply

    assert_judged(make, found)
