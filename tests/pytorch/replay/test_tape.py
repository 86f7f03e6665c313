"""Users' operators are recorded: what goes into one is judged, and the replay goes on from it."""

from unittest import mock

import pytest
import torch
from cramped import cramped
from planting import aten
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.nn.attention import flex_attention as flex

import gradsan
from gradsan.pytorch.internals.dispatch import empty_tensors_full_of_nan

calls = []


@torch.library.custom_op("test_tape::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    calls.append(factor)
    return x * factor


@torch.library.custom_op("test_tape::fill", mutates_args=["target"])
def fill(target: torch.Tensor, source: torch.Tensor) -> None:
    calls.append(None)
    target.copy_(source)


def through_unfilled_memory(_, tangent):
    fill(result := torch.empty_like(tangent), tangent)
    return scaled(result, 3.0), None


scaled.register_fake(lambda x, factor: torch.empty_like(x))
scaled.register_autograd(through_unfilled_memory)


@pytest.fixture(autouse=True)
def no_calls_yet(fresh_compiler):
    calls.clear()


def watched(function, *args, **keywords):
    with gradsan.watch(on_finding=lambda _: None, trust=["test_tape::scaled"]) as watch:
        torch.compile(function, **keywords)(*args).backward()
    return watch.report


def loss(w):
    return sum(scaled((w * k).sin(), 3.0).cos().sum() for k in (1, 2, 3))


@pytest.mark.every_torch
@pytest.mark.long
def test_each_runs_as_often_as_in_the_plain_job():
    report = watched(loss, torch.randn(8, 8, requires_grad=True))
    assert (report.verdict, len(calls)) == ("pass", 9), str(report)
    assert not any(check.reason for check in report.checks if check.ran)


def editing(edit):
    """A backend that edits its backward graph after gradsan has seen it."""

    def compile_backward(module, _):
        edit(module.graph)
        module.recompile()
        return make_boxed_func(module)

    return aot_autograd(fw_compiler=lambda m, _: make_boxed_func(m), bw_compiler=compile_backward)


def test_unfilled_memory_is_not_judged():
    """The job's is full of zeros here, and the replay's would be full of NaN."""

    def zeroed(graph):
        for node in graph.find_nodes(op="call_function", target=aten.empty_like.default):
            node.target = aten.zeros_like.default

    with empty_tensors_full_of_nan():
        report = watched(loss, torch.randn(8, 8, requires_grad=True), backend=editing(zeroed))
    assert report.verdict == "pass", str(report)


def test_a_fault_before_an_operator_is_found_in_its_argument():
    def spoil(graph):
        graph.find_nodes(op="call_function", target=aten.sin.default)[1].target = aten.cos.default

    report = watched(loss, torch.randn(8, 8, requires_grad=True), backend=editing(spoil))
    assert report.verdict == "fault"
    assert any("argument source of test_tape.fill" in name for name in report.findings[0].tensors)


def test_calls_that_the_compiler_reorders_are_matched_by_their_inputs():
    def reverse(graph):
        """Computes the last gradient first, and each node only when it is needed."""

        def place(node):
            if node.op == "call_function" and node not in placed:
                placed.add(node)
                for source in reversed(node.all_input_nodes):
                    place(source)
                graph.output_node().prepend(node)

        placed = set()
        for result in reversed(graph.output_node().all_input_nodes):
            place(result)

    report = watched(loss, torch.randn(8, 8, requires_grad=True), backend=editing(reverse))
    assert report.verdict == "pass", str(report)


def test_what_follows_a_call_that_left_no_record_is_left_out():
    def inline(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.test_tape.scaled.default):
            node.target = aten.mul.Tensor

    report = watched(loss, torch.randn(8, 8, requires_grad=True), backend=editing(inline))
    assert report.verdict == "inconclusive" and calls.count(3.0) == 3
    assert any("test_tape.scaled" in (check.reason or "") for check in report.checks)


@pytest.mark.parametrize("budget", [2**30, 2**16])
def test_flex_attention_is_replayed_in_blocks(budget):
    """PyTorch's dense reference is the compiled code here, as a CPU has no backward kernel."""

    def attend(query, key, value, slopes):
        def score(s, sample, head, row, column):
            return 5 * (s / 5).tanh() + slopes[head] * (row - column) / 50

        output, aux = flex.flex_attention(
            query, key, value, score, mask, enable_gqa=True, return_aux=flex.AuxRequest(lse=True)
        )
        return output.sin().sum() + aux.lse[..., 2:].sin().sum()

    mask = flex.create_block_mask(lambda b, h, i, j: i > j + b, 2, None, 40, 40, "cpu")
    shapes = [(2, 4, 40, 16), (2, 2, 40, 16), (2, 2, 40, 16), (4,)]
    arguments = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with mock.patch.object(flex, "_validate_device", lambda *_: None), cramped(budget):
        report = watched(attend, *arguments, backend="aot_eager")
    assert (report.verdict, len(report.tensors)) == ("pass", 4), str(report)
    assert not any(check.reason for check in report.checks if check.ran)
    assert max(tensor.error for tensor in report.tensors) < 1e-5
