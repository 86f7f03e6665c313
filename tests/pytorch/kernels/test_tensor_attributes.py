"""Kernels that use attributes of their tensors, as Megatron's do with `weight.main_grad`."""

import contextlib

import pytest
import torch

import gradsan

pytestmark = pytest.mark.every_torch


def linear(deliver, read=lambda w: w, x_factor=1):
    """`deliver` gets the weight and its gradient, and gives what backward returns for it."""

    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ read(w).T

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            return x_factor * g @ read(w), deliver(w, g.T @ x)

    return Linear.apply


def train(kernel, prepare, context, dtype=torch.float32, between=lambda w: None):
    torch.manual_seed(0)
    w = torch.nn.Parameter(torch.randn(8, 8, dtype=dtype))
    x = torch.randn(4, 8, dtype=dtype, requires_grad=True)
    prepare(w)
    with context as watch:
        loss = kernel(kernel(x, w).tanh(), w).square().sum()
        between(w)
        loss.backward()
    left = {name: one for name, one in vars(w).items() if isinstance(one, torch.Tensor | bool)}
    return watch, (x.grad, w.grad, left)


def watched(kernel, prepare, **how):
    """The job must end with what it would have had."""
    context = gradsan.watch(kernels=True, on_finding=lambda _: None)
    watch, ours = train(kernel, prepare, context, **how)
    plain = train(kernel, prepare, contextlib.nullcontext(), **how)[1]
    torch.testing.assert_close(ours[::2], plain[::2], rtol=0, atol=0)
    if "added" not in ours[2]:  # Else `.grad` is unwritten.
        torch.testing.assert_close(ours[1], plain[1], rtol=0, atol=0)
    found = [(one.mechanism, one.tensors) for one in watch.report.findings]
    return found, watch.report.coverage["kernels"]["Linear"]


def with_main_grad(w, start=0.0):
    w.main_grad = torch.full(w.shape, start)


def zeros_if_fused(w, gradient):
    if not hasattr(w, "main_grad"):
        return gradient
    w.main_grad += gradient
    return torch.zeros_like(w)


def unwritten_placeholder(w, gradient):
    w.main_grad += gradient
    w.added = True
    return torch.empty_like(w)


def into_grad(w, gradient):
    w.grad = gradient if w.grad is None else w.grad + gradient


WAYS = {
    "zeros": (zeros_if_fused, with_main_grad, {}),
    "a large sum so far": (zeros_if_fused, lambda w: with_main_grad(w, 1e7), {}),
    "bfloat16": (zeros_if_fused, with_main_grad, {"dtype": torch.bfloat16}),
    "set after forward": (zeros_if_fused, lambda w: None, {"between": with_main_grad}),
    "unwritten memory": (unwritten_placeholder, with_main_grad, {}),
    ".grad": (into_grad, lambda w: None, {}),
}
WRONG_WEIGHT = [("wrong-derivative", ("w of Linear",))]


@pytest.mark.parametrize(("factor", "found"), [(1, []), (2, WRONG_WEIGHT)])
@pytest.mark.parametrize("way", WAYS)
def test_a_gradient_that_goes_to_an_attribute_is_judged(way, factor, found):
    deliver, prepare, how = WAYS[way]
    kernel = linear(lambda w, gradient: deliver(w, factor * gradient))
    assert watched(kernel, prepare, **how) == (found, None)


def test_trial_runs_that_add_up_in_main_grad_are_caught():
    calls = []

    def tuned(w, gradient):
        w.main_grad += gradient * (1 if calls else 3)
        calls.append(None)

    context = gradsan.watch(kernels=True, on_finding=lambda _: None)
    watch, _ = train(linear(tuned), with_main_grad, context)
    assert [one.mechanism for one in watch.report.findings] == ["wrong-first-call"]


@pytest.mark.parametrize(("factor", "found"), [(1, []), (2, WRONG_WEIGHT)])
def test_a_statistic_is_not_taken_for_the_gradient(factor, found):
    def deliver(w, gradient):
        w.main_grad += gradient**2
        return factor * gradient

    assert watched(linear(deliver), with_main_grad) == (found, None)


@pytest.mark.parametrize(("factor", "found"), [(3, []), (1, WRONG_WEIGHT)])
def test_a_number_on_a_tensor_reaches_the_repeat(factor, found):
    kernel = linear(lambda w, gradient: factor * gradient, lambda w: getattr(w, "gain", 1) * w)
    assert watched(kernel, lambda w: setattr(w, "gain", 3)) == (found, None)


@pytest.mark.parametrize(
    ("factor", "found"), [(1, []), (2, [("wrong-derivative", ("x of Linear",))])]
)
def test_a_cached_copy_leaves_the_other_inputs_to_judge(factor, found):
    kernel = linear(lambda w, gradient: gradient, lambda w: w.cached, factor)
    ours, reason = watched(kernel, lambda w: setattr(w, "cached", w.detach().clone()))
    assert ours == found and "hangs on w" in reason


def test_a_method_that_leads_to_the_jobs_main_grad_is_not_called():
    def prepare(w):
        with_main_grad(w)
        w.get_main_grad = lambda: w.main_grad

    def deliver(w, gradient):
        w.get_main_grad().add_(gradient)

    found, reason = watched(linear(deliver), prepare)
    assert not found and "get_main_grad" in reason
