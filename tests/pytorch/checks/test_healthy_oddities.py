"""Correct programs that float64, a second run or a subgraph could make look wrong."""

import functools
import time

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func, nop
from planting import aten, decomposed_as, scaled, spoiling
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import gradsan

pytestmark = pytest.mark.usefixtures("fresh_compiler")

QUICK = {"backend": "aot_eager"}


def leaf(*shape):
    return torch.randn(*shape, requires_grad=True)


def ran(report):
    return {check.name for check in report.checks if check.ran}


def test_a_scale_that_is_stored_as_a_power_of_two():
    def quantized(x):
        scale = (x.detach().abs().amax(1, keepdim=True) / 7).to(torch.float8_e8m0fnu).float()
        return (x / scale).square().mean()

    report = gradsan.check(quantized, (leaf(16, 32),), compile=QUICK)
    assert report.verdict == "pass" and "trace" in ran(report)


@pytest.mark.slow
def test_a_normalized_residue_of_rounding_is_no_fault():
    def gated(x):
        residue = F.instance_norm(x).mean((2, 3), keepdim=True)
        return torch.tanh(F.normalize(residue, dim=0) * x)

    report = gradsan.check(gated, (leaf(6, 4, 7, 9),))
    assert not report.findings and "trace" in ran(report)


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
@pytest.mark.parametrize("factor", [1.0, 1.5])
@pytest.mark.long
def test_a_time_among_the_outputs_hides_no_fault_and_is_none(factor):
    def timed(w):
        start = time.perf_counter()
        loss = w.sin().sum()
        return loss, torch.tensor(time.perf_counter() - start)

    report = gradsan.check(timed, (leaf(5),), compile=spoiling((5,), scaled(factor)))
    assert report.verdict == ("pass" if factor == 1 else "fault")
    assert [finding.tensors for finding in report.findings] == [("w",)] * (factor != 1)


@pytest.mark.parametrize("factor", [1.0, 1.5])
def test_a_sparse_gradient_is_judged(factor):
    def backend(module, examples):
        def spoil(graph, _):
            return make_boxed_func(lambda *a: [g if g is None else g * factor for g in graph(*a)])

        return aot_autograd(fw_compiler=nop, bw_compiler=spoil)(module, examples)

    table = nn.Embedding(10, 4, sparse=True)
    with gradsan.watch(on_finding=lambda _: None) as watch:
        torch.compile(table, backend=backend)(torch.tensor([1, 2, 2])).square().sum().backward()
    assert table.weight.grad.is_sparse
    assert watch.report.verdict == ("pass" if factor == 1 else "fault")


@pytest.mark.every_torch
def test_a_mask_that_is_drawn_again_compares_in_its_own_dtype():
    """The bar is a number that bfloat16 lacks, and many draws are what it rounds to."""

    def masked(w, dtype):
        return F.dropout(w.to(dtype).sin(), 0.51).float()

    def loss(w):
        first = checkpoint(masked, w, torch.bfloat16, use_reentrant=False)
        second = checkpoint(masked, w[:9], torch.float32, use_reentrant=False)
        return first.square().sum() + second.square().sum()

    compiled = torch.compile(loss, backend="aot_eager_decomp_partition")
    with gradsan.watch(on_finding=lambda _: None) as watch:
        compiled(leaf(128, 64)).backward()
    assert watch.report.verdict == "pass", str(watch.report)


def body(x, w):
    return F.softplus(x.bfloat16() @ w.bfloat16()).float()


KEEPING = functools.partial(create_selective_checkpoint_contexts, [aten.mm.default])
REGION = torch.compiler.nested_compile_region(body)
SUBGRAPHS = {
    "region": lambda x, w: REGION(REGION(x, w), w),
    "cond": lambda x, w: torch.cond(x.abs().sum() > 0, body, lambda x, w: x @ w, (x, w)),
    "checkpoint": lambda x, w: checkpoint(body, x, w, use_reentrant=False),
    "selective": lambda x, w: checkpoint(body, x, w, use_reentrant=False, context_fn=KEEPING),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SUBGRAPHS)
@pytest.mark.long
def test_trace_sees_into_a_subgraph(name):
    def trained():
        torch.compiler.reset()
        with gradsan.watch(on_finding=lambda _: None) as watch:
            torch.compile(SUBGRAPHS[name])(leaf(16, 8), leaf(8, 8)).square().sum().backward()
        return watch.report

    healthy = trained()
    assert healthy.verdict == "pass" and "trace" in ran(healthy)
    with decomposed_as(aten.softplus_backward.default, lambda g, x, *_: g * (x / 2).sigmoid()):
        assert [(one.check, one.verdict) for one in trained().findings] == [("trace", "fault")]


def fill_around(x):
    x.as_strided((10,), (1,))[4:] = 0
    return x.mean()


def double_inside(x):
    x.as_strided((2,), (1,), 5).mul_(2)
    return x[:3]


ADDRESSES = {
    "inside": (lambda x: x.as_strided((3,), (1,), 5), slice(4, 8), "pass"),
    "written inside": (double_inside, slice(4, 8), "pass"),
    "written beyond": (fill_around, slice(4), "pass"),
    "before": (lambda x: x.as_strided((3,), (1,), 1), slice(4, 8), "inconclusive"),
    "between": (lambda x: x.as_strided((3,), (1,)), slice(0, 20, 2), "inconclusive"),
}


@pytest.mark.parametrize("name", ADDRESSES)
def test_a_view_whose_memory_is_addressed(name):
    """A copy of a view starts at offset 0, and has nothing around it."""
    read, part, at_worst = ADDRESSES[name]
    compiled = torch.compile(lambda x, w: (read(x) * w).sin(), **QUICK)
    with gradsan.watch(on_finding=lambda _: None) as watch:
        compiled(torch.randn(20)[part], leaf(3)).sum().backward()
    assert watch.report.verdict in ("pass", at_worst)
    assert watch.report.verdict == "pass" or "outside its tensor" in watch.report.reason
