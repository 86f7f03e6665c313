"""Healthy programs that use the harder parts of PyTorch: each passes, and says what ran."""

import copy
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from planting import scaled, spoiling
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import checkpoint

import gradsan

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def ran(report):
    return {check.name for check in report.checks if check.ran}


def passes_every_check(report):
    assert report.verdict == "pass", str(report)
    assert ran(report) == {"backward", "forward", "trace", "eager"}, str(report)


def gradients(report):
    return [tensor.name for tensor in report.tensors if tensor.kind == "gradient"]


def product(x, w):
    return (x @ w).tanh().sum()


@pytest.mark.every_torch
@pytest.mark.long
def test_dynamic_shapes():
    def normalised(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return F.layer_norm((x @ w).view(-1, 2, 4) * 2, (4,)).float().square().sum(0)[0] / len(
                x
            )

    passes_every_check(
        gradsan.check(normalised, (leaf(6, 8), leaf(8, 8)), compile={"dynamic": True})
    )


def test_autocast_around_the_compiled_function():
    with torch.autocast("cpu", torch.bfloat16):
        report = gradsan.check(torch.compile(product), (leaf(6, 8), leaf(8, 8)))
    passes_every_check(report)
    assert all(tensor.floor > 1e-4 for tensor in report.tensors if tensor.kind == "gradient")


@pytest.mark.every_torch
@pytest.mark.long
def test_dropout_under_checkpointing():
    def block(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            return F.dropout(x @ w, 0.5).tanh()

    report = gradsan.check(
        lambda x, w: checkpoint(block, x, w, use_reentrant=False).sum(), (leaf(6, 8), leaf(8, 8))
    )
    assert report.verdict == "pass", str(report)
    assert {"backward", "eager"} <= ran(report), str(report)
    assert any("fallback_random" in note for note in report.notes)


@pytest.mark.long
def test_dropout_of_a_tensor_that_is_not_contiguous():
    report = gradsan.check(lambda x: F.dropout(x.t().sin(), 0.5).sum(), (leaf(8, 8),))
    assert report.verdict == "pass", str(report)
    assert {"backward", "trace", "eager"} <= ran(report), str(report)


def test_a_custom_function_and_keyword_arguments():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return -0.5 * gradient

    report = gradsan.check(
        lambda x, *, w: product(Reversed.apply(x), w), (leaf(6, 8),), {"w": leaf(8, 8)}
    )
    passes_every_check(report)
    assert gradients(report) == ["x", "w"]


def test_arguments_that_alias_each_other():
    def update(whole, part, w):
        part.add_(1)
        return product(whole, w)

    whole = torch.randn(6, 8)
    before = whole.clone()
    report = gradsan.check(update, (whole, whole[2:4], leaf(8, 8)))
    assert report.verdict == "pass", str(report)
    assert "whole (change)" in [tensor.name for tensor in report.tensors]
    assert torch.equal(whole, before)


def test_an_argument_with_a_history_keeps_it():
    source = leaf(6, 8)
    x = source.exp()
    passes_every_check(gradsan.check(lambda x, w: product(x.mul_(2), w), (x, leaf(8, 8))))
    assert torch.equal(x, source.exp())


def test_a_closure_over_a_module_and_a_dataclass_result():
    @dataclasses.dataclass
    class Result:
        loss: torch.Tensor

    layer = nn.Linear(8, 8, bias=False)
    report = gradsan.check(lambda x: Result(layer(x).tanh().sum()), (torch.randn(6, 8),))
    passes_every_check(report)
    assert gradients(report) == ["layer.weight"]


def test_a_module_with_compiled_parts_is_run_as_it_is():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(2)))
    for block in model:
        block.compile()
    report = gradsan.check(model, (leaf(6, 8),))
    passes_every_check(report)
    checked = {tensor.name for tensor in report.tensors if tensor.check == "backward"}
    assert {"0.0.weight", "1.0.weight"} <= checked


@pytest.mark.long
def test_a_function_that_calls_a_compiled_model_is_run_as_it_is():
    options = spoiling((8,), scaled(1.5))
    model = torch.compile(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), **options)
    report = gradsan.check(lambda x: model(x).square().sum(), (torch.randn(6, 8),), explain=True)
    assert report.verdict == "fault" and "ran as it is" in report.notes[0]
    # Compiling it anew loses the planted pass, which proves nothing about any line.
    assert not any(finding.confirmed for finding in report.findings)


@pytest.mark.long
def test_a_model_and_its_own_copy_differ_by_nothing():
    student = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 20))
    teacher = copy.deepcopy(student).requires_grad_(False)

    def distil(x):
        own, target = (net(x).log_softmax(-1) for net in (student, teacher))
        return F.kl_div(own, target, log_target=True, reduction="batchmean")

    passes_every_check(gradsan.check(distil, (torch.randn(16, 8),)))


@pytest.mark.long
def test_dropout_of_a_permuted_tensor_in_half_precision():
    def loss(x, w):
        return F.dropout((x @ w).bfloat16().transpose(0, 1), 0.3).float().square().sum()

    passes_every_check(gradsan.check(loss, (torch.randn(4, 6, 8), leaf(8, 8))))


def test_a_cast_to_float8_rounds_once():
    def quantised(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            h = x @ w
        return (h + (h.to(torch.float8_e4m3fn).to(h.dtype) - h).detach()).float().square().sum()

    passes_every_check(gradsan.check(quantised, (torch.randn(32, 16), leaf(16, 16))))


class Counting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, count):
        ctx.count = count.add_(1)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.count.add_(1)
        return gradient, None


def test_a_buffer_that_both_passes_write_to():
    arguments = (leaf(5), torch.zeros(1))
    report = gradsan.check(lambda x, count: Counting.apply(x, count).sin(), arguments)
    assert report.verdict == "pass", str(report)


@pytest.mark.long
def test_a_conditional():
    def branch(x, w):
        return torch.cond(
            x.sum() > 0, lambda x, w: (x @ w).sin(), lambda x, w: (x @ w).cos(), (x, w)
        )

    report = gradsan.check(branch, (leaf(6, 8), leaf(8, 8)))
    assert report.verdict == "pass", str(report)
    assert {"backward", "forward", "eager"} <= ran(report)


@torch.library.custom_op("gradsan_tests::count", mutates_args=["counter"])
def count(counter: torch.Tensor) -> None:
    counter.add_(1)


def test_a_custom_operator_that_mutates():
    def counted(x, w, counter):
        count(counter)
        return product(x, w) * counter[0]

    counter = torch.zeros(1)
    report = gradsan.check(counted, (leaf(6, 8), leaf(8, 8), counter))
    assert report.verdict == "pass", str(report)
    assert {"backward", "forward", "eager"} <= ran(report)
    assert all(check.reason for check in report.checks if not check.ran)
    assert counter.item() == 0


def test_sparse_gradients():
    table = nn.Embedding(9, 8, sparse=True)
    report = gradsan.check(
        lambda ids, w: product(table(ids), w), (torch.randint(9, (6,)), leaf(8, 8))
    )
    passes_every_check(report)
    assert sorted(gradients(report)) == ["table.weight", "w"]


def test_a_tensor_subclass():
    x = TwoTensor(torch.randn(6, 8), torch.randn(6, 8)).requires_grad_()
    report = gradsan.check(lambda x: x.sin().sum(), (x,))
    assert report.verdict == "pass", str(report)
    assert {"backward", "forward"} <= ran(report)
    assert all(check.reason for check in report.checks if check.name in ("trace", "eager"))


def test_complex_numbers():
    def spectrum(x):
        return (torch.fft.rfft(x).conj() * 1j).real.square().sum()

    passes_every_check(gradsan.check(spectrum, (leaf(6, 8),)))


def test_a_gradient_that_is_truly_zero():
    def shifted(x, shift):
        return (x + shift).softmax(1)[:, 0].sum()

    passes_every_check(gradsan.check(shifted, (leaf(6, 8), leaf(6, 1))))


@pytest.mark.long
def test_a_saved_mean_that_is_truly_zero():
    def twice_normalised(x, w):
        with torch.autocast("cpu", torch.bfloat16):
            normalised = F.layer_norm(x, (64,))
            return product(F.layer_norm((normalised[:, 0] + normalised[:, 1]) / 2, (64,)), w)

    passes_every_check(gradsan.check(twice_normalised, (leaf(4, 3, 64), leaf(64, 8))))


@pytest.mark.parametrize(
    ("function", "why"),
    [
        (lambda x, w: torch.compiler.disable(product)(x, w), "No graph was compiled"),
        (lambda x, w: product(x, w).detach(), "no gradients"),
        (lambda x, w: product(x, w) * torch.nan, "NaN on both sides"),
    ],
)
def test_a_pass_must_be_earned(function, why):
    report = gradsan.check(function, (leaf(6, 8), leaf(8, 8)))
    assert report.verdict == "inconclusive"
    assert why in report.reason


def test_only_the_compiled_program_raises():
    def broken(x, w):
        torch._dynamo.graph_break()
        return product(x, w)

    report = gradsan.check(broken, (leaf(6, 8), leaf(8, 8)), compile={"fullgraph": True})
    assert report.verdict == "inconclusive"
    assert "Only the compiled program raised" in report.reason


@pytest.mark.every_torch
def test_a_gradient_that_is_traced_as_a_broadcast_but_is_none():
    def pooled(sequence, prefix):
        return sequence.slice_scatter(prefix, dim=1, end=2).sum(1)

    arguments = (leaf(3, 5, 4), leaf(3, 2, 4))
    passes_every_check(gradsan.check(pooled, arguments, compile={"backend": "aot_eager"}))
