"""The `kernel` check on eager code."""

import numpy as np
import pytest
import torch
from cases import kernels
from cases.kernels import FAULTY, HEALTHY, SURROGATES

import gradsan

pytestmark = pytest.mark.every_torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def step(function, inputs):
    output = function(*inputs)
    output.backward(torch.randn_like(output))


def watched(function, inputs, *, reruns=True):
    with gradsan.watch(kernels=reruns, on_finding=lambda _: None) as watch:
        step(function, inputs)
    return watch.report


def named(makers):
    return pytest.mark.parametrize("make", makers, ids=lambda make: make.__name__)


@named(FAULTY)
def test_a_fault_is_named_and_its_mend_passes(make):
    (finding,) = watched(*make(True)).findings
    assert (finding.verdict, finding.check, finding.mechanism) == ("fault", "kernel", FAULTY[make])
    assert finding.kernel == "Kernel" and finding.source.startswith("def counted_backward")
    mended = watched(*make(False))
    assert (mended.verdict, mended.coverage["kernels"]) == ("pass", {"Kernel": None})


@named(HEALTHY)
def test_an_odd_but_right_kernel_is_not_accused(make):
    assert watched(*make()).verdict == "pass"


@named(SURROGATES)
def test_a_surrogate_gets_a_note(make):
    report = watched(*make())
    assert not report.findings and "deliberate surrogate" in report.notes[0]
    assert (report.verdict, report.coverage["kernels"]["Kernel"]) == (
        "inconclusive",
        "a deliberate surrogate",
    )


@named(FAULTY)
def test_unasked_it_runs_nothing_again(make):
    kernels.CALLS[0] = 0
    step(*make(True))
    plain, kernels.CALLS[0] = kernels.CALLS[0], 0
    report = watched(*make(True), reruns=False)
    assert kernels.CALLS[0] == plain
    if make in (kernels.hidden_missing_term, kernels.short_tail, kernels.dense_reader):
        assert report.verdict == "inconclusive" and "--kernels" in report.reason
    elif make is not kernels.unwritten_rows:  # whose memory may hold zeros
        # A gain of 1 hides its own absence, so that the real gradient is right.
        assert report.verdict == ("pass" if make is kernels.gain_left_out else "fault")
    assert not watched(*make(False), reruns=False).findings


@named([*HEALTHY, *SURROGATES])
def test_unasked_it_accuses_no_right_kernel(make):
    assert not watched(*make(), reruns=False).findings


@named([kernels.mask_drawn_again, kernels.tuned_on_first_use, kernels.scratch_in_grad_output])
def test_the_job_gets_what_it_would_have(make):
    def outcome(run):
        torch.manual_seed(0)
        function, inputs = make(True)
        run(function, inputs)
        return inputs[0].grad, torch.rand(4)

    torch.testing.assert_close(outcome(watched), outcome(step), rtol=0, atol=0)


def test_a_handwritten_checkpoint_leaves_its_module_alone():
    class Recompute(torch.autograd.Function):
        @staticmethod
        def forward(ctx, block, x):
            ctx.block, ctx.x = block, x
            return block(x)

        @staticmethod
        def backward(ctx, g):
            x = ctx.x.detach().requires_grad_()
            with torch.enable_grad():
                ctx.block(x).backward(g)
            return None, x.grad

    def outcome(run):
        torch.manual_seed(0)
        block = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        report = run(lambda x: Recompute.apply(block, x), [kernels.normal(8, 4)])
        return report, [one.grad for one in block.parameters()], block.state_dict()

    report, *ours = outcome(watched)
    assert report.verdict == "pass"
    torch.testing.assert_close(ours, outcome(step)[1:], rtol=0, atol=0)


def test_what_a_kernel_is_handed_is_put_back():
    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, layer, generator, history):
            ctx.x, ctx.layer = x, layer
            history["most"].copy_(x.max() + torch.rand((), generator=generator))
            return x @ layer.weight.T

        @staticmethod
        def backward(ctx, g):
            ctx.layer.weight.grad += g.T @ ctx.x
            return g @ ctx.layer.weight, None, None, None

    def outcome(run):
        torch.manual_seed(0)
        handed = (
            torch.nn.Linear(4, 4),
            torch.Generator().manual_seed(0),
            {"most": torch.zeros(())},
        )
        handed[0].weight.grad = torch.zeros(4, 4)
        run(lambda x: Fused.apply(x, *handed), [kernels.normal(8, 4)])
        return handed[0].weight.grad, handed[1].get_state(), handed[2]

    torch.testing.assert_close(outcome(watched), outcome(step), rtol=0, atol=0)


def test_a_kernel_that_cannot_be_judged_is_listed():
    spectrum = kernels.function(lambda ctx, x: torch.fft.fft(x), lambda ctx, x, g: g.real)
    assert "complex" in watched(spectrum, [kernels.normal(8)]).coverage["kernels"]["Kernel"]


@torch.library.custom_op("gradsan_tests::sines", mutates_args=())
def sines(xs: list[torch.Tensor], *, gain: float) -> torch.Tensor:
    return torch.from_numpy(gain * sum(np.sin(x.numpy(force=True)) for x in xs))


def remember(ctx, inputs, keyword_only_inputs, output):
    ctx.save_for_backward(*inputs[0])


sines.register_autograd(
    lambda ctx, g: [g * x.cos() for x in ctx.saved_tensors], setup_context=remember
)


@pytest.mark.parametrize(("gain", "verdict"), [(1.0, "pass"), (1.1, "fault")])
def test_an_operator_with_a_list_and_a_keyword(gain, verdict):
    report = watched(lambda *xs: sines(list(xs), gain=gain), [kernels.normal(9), kernels.normal(9)])
    assert report.verdict == verdict and [*report.coverage["kernels"]] == ["gradsan_tests::sines"]


def test_pytorchs_own_functions_are_left_out():
    from torch.utils.checkpoint import checkpoint

    report = watched(lambda x: checkpoint(torch.sin, x, use_reentrant=True), [kernels.normal(4)])
    assert "kernels" not in report.coverage


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 0.015), (torch.bfloat16, 0.08)])
def test_a_small_error_in_a_hidden_body(dtype, error):
    spoiled = kernels.derived(
        kernels.norm, lambda g: g * (1 + error * torch.arange(32).cos().sign())
    )
    function = kernels.function(kernels.hidden(kernels.norm), spoiled)
    report = watched(
        function, [kernels.normal(64, 32, dtype=dtype), kernels.normal(32, dtype=dtype)]
    )
    assert [one.tensors for one in report.findings] == [("input 0 of Kernel",)]


def test_a_gradient_that_autograd_has_yet_to_sum_and_cast():
    shift = kernels.function(lambda ctx, x, b: x + b, lambda ctx, x, b, g: (g, g.double()))
    assert watched(shift, [kernels.normal(8, 4), kernels.normal(4)]).verdict == "pass"


def test_grad_output_that_another_kernel_gave_twice_is_overwritten():
    class Add(torch.autograd.Function):
        @staticmethod
        def forward(ctx, label, constant, a, b):
            return a + b

        @staticmethod
        def backward(ctx, g):
            return None, None, g, g

    scratch = kernels.function(lambda ctx, x: 3 * x, lambda ctx, x, g: g.mul_(3))
    report = watched(
        lambda x: Add.apply("sum", torch.ones(()), x.sin(), scratch(x.cos())).tanh(),
        [kernels.normal(8, 8)],
        reruns=False,
    )
    assert [one.mechanism for one in report.findings] == ["overwritten-tensor"]
