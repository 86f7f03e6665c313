"""Kernels that add to `ctx.input_grad_buffers`, which hooks and stray references take away."""

import contextlib

import pytest
import torch

import gradsan

pytestmark = pytest.mark.skipif(
    not hasattr(torch.autograd.function.FunctionCtx, "input_grad_buffers"),
    reason="this PyTorch has no input_grad_buffers",
)
SEEN = []  # for each backward: whether it was offered a buffer, and what its context holds


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, factor, x):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x.sin()

    @staticmethod
    def backward(ctx, g):
        _, buffer = ctx.input_grad_buffers
        SEEN.append((buffer is not None, [*vars(ctx)]))
        if buffer is None:
            return None, ctx.factor * g * ctx.saved_tensors[0].cos()
        buffer.addcmul_(g, ctx.saved_tensors[0].cos(), value=ctx.factor)
        return None, None


class Same(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return g


shifted = torch.compile(lambda x: x + 1, backend="aot_eager")
# What gives the gradient that is waiting when Sine's backward runs.
GIVERS = {
    "an operator": torch.tanh,
    "a kernel": lambda x: Sine.apply(1, x),
    "a kernel that hands on its grad_output": lambda x: Same.apply(x).tanh(),
    "a compiled graph": torch.compile(lambda x: x.tanh(), backend="aot_eager"),
    "a compiled graph that hands on its tangent": lambda x: shifted(x).tanh(),
}


def train(giver, context, dtype):
    torch.manual_seed(0)
    layer = torch.nn.Linear(8, 8, dtype=dtype)
    optimizer, seen = torch.optim.SGD(layer.parameters(), 0.1), []
    with context as watch:
        for _ in range(2):
            SEEN.clear()
            x, w = layer(torch.randn(4, 8, dtype=dtype)), layer.weight
            loss = (Sine.apply(1, x) * giver(x)).sum() + (Sine.apply(1, w) * w.cos()).sum()
            loss.backward()
            seen.append(SEEN.copy())
            optimizer.step()
            optimizer.zero_grad()
    return watch, seen, layer.weight.detach()


@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize("reruns", [False, True])
@pytest.mark.parametrize("giver", GIVERS)
def test_a_kernel_is_offered_the_same_buffers(giver, reruns):
    watch, ours, weight = train(GIVERS[giver], gradsan.watch(kernels=reruns), torch.bfloat16)
    _, plain, plain_weight = train(GIVERS[giver], contextlib.nullcontext(), torch.bfloat16)
    assert sum(offered for offered, _ in plain[0]) == 2
    assert [one[: len(plain[0])] for one in ours] == plain and torch.equal(weight, plain_weight)
    assert not watch.report.findings
    assert (watch.report.coverage["kernels"]["Sine"] is None) == reruns


@pytest.mark.slow
@pytest.mark.usefixtures("fresh_compiler")
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fault")])
def test_check_judges_such_a_kernel(factor, verdict):
    def program(x):
        return Sine.apply(factor, x) * x.tanh()

    x = torch.randn(8, requires_grad=True)
    assert gradsan.check(program, (x,), compile={"backend": "aot_eager"}).verdict == verdict
