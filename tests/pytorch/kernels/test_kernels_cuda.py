"""The `kernel` check on Triton kernels."""

import pytest
import torch

import gradsan

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("fresh_compiler")]
WIDTH = 64


def make(fault):
    import triton
    import triton.language as tl

    @triton.jit
    def scale(x, gain, y, WIDTH: tl.constexpr):
        at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
        tl.store(y + at, tl.load(x + at) * tl.load(gain + tl.arange(0, WIDTH)))

    configs = [triton.Config({}, num_warps=count) for count in (1, 2)]

    @triton.autotune(configs, [], reset_to_zero=None if fault == "wrong-first-call" else ["total"])
    @triton.jit
    def add_up(x, g, total, WIDTH: tl.constexpr):
        at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
        product = tl.load(x + at).to(tl.float32) * tl.load(g + at).to(tl.float32)
        tl.atomic_add(total + tl.arange(0, WIDTH), product)

    globals()["tl"] = tl  # where Triton looks for it

    class Gain(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x := x.contiguous(), gain)
            scale[(len(x),)](x, gain, y := torch.empty_like(x), WIDTH)
            return y

        @staticmethod
        def backward(ctx, g):
            x, gain = ctx.saved_tensors
            g = g if fault == "assumed-strides" else g.contiguous()
            total = torch.zeros_like(gain, dtype=torch.float32)
            add_up[(len(x) - 8 * (fault == "wrong-derivative"),)](x, g, total, WIDTH)
            dx = g if fault == "overwritten-tensor" else torch.empty_like(x)
            scale[(len(x) - (fault == "unwritten-memory"),)](g, gain, dx, WIDTH)
            return dx, total

    return Gain.apply


def findings(fault, dtype, wrap=lambda function: function):
    kernel = make(fault)
    x, gain = (
        torch.randn(shape, device="cuda", dtype=dtype, requires_grad=True)
        for shape in ((200, WIDTH), WIDTH)
    )
    with gradsan.watch(kernels=True, on_finding=lambda _: None) as watch:
        y = wrap(lambda x, gain: (x.sin() + kernel(x.cos(), gain)).tanh())(x, gain)
        y.backward(torch.randn_like(y))
    assert watch.report.coverage["kernels"] == {"Gain": None}
    return [(one.verdict, one.mechanism) for one in watch.report.findings]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "fault",
    [
        None,
        "wrong-derivative",
        "assumed-strides",
        "wrong-first-call",
        "overwritten-tensor",
        "unwritten-memory",
    ],
)
def test_eager(fault, dtype):
    assert findings(fault, dtype) == [("fault", fault)] * bool(fault)


@pytest.mark.parametrize("fault", [None, "wrong-derivative"])
def test_compiled(fault):
    assert findings(fault, torch.float32, torch.compile) == [("fault", fault)] * bool(fault)
