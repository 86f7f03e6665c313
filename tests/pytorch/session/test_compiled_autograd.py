"""Backward passes that compiled autograd has captured, with Inductor on both passes."""

import inspect
from unittest import mock

import pytest
import torch
from conftest import exhaustive
from torch import nn
from torch._dynamo import compiled_autograd
from torch._inductor import config
from torch._inductor.output_code import CompiledFxGraph
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.catalogue import conv_log_softmax_by_hand as split

pytestmark = pytest.mark.usefixtures("fresh_compiler")


class Block(nn.Module):
    def __init__(self, inner, outer):
        super().__init__()
        self.weight = nn.Parameter(0.3 * torch.randn(inner, outer))

    def forward(self, x):
        return torch.tanh(x @ self.weight)


def backward(loss, backend="inductor"):
    with compiled_autograd._enable(torch.compile(backend=backend)):
        loss.backward()


def watch(**settings):
    return gradsan.watch(on_finding=lambda _: None, **settings)


def spoiling(weight, adding=False):
    """Scales the new gradient of the weight's shape, or else the `.grad` that it is added to."""
    original = CompiledFxGraph.__call__

    def call(graph, inputs):
        results = original(graph, inputs)
        if compiled_autograd.in_compiled_autograd_region:
            new = [one for one in results if getattr(one, "shape", None) == weight.shape]
            for gradient in new if not adding else [weight.grad] * (weight.grad is not None):
                gradient.mul_(1.25)
        return results

    return mock.patch.object(CompiledFxGraph, "__call__", call)


def whole(model):
    return torch.compile(model)


def by_block(model):
    for block in model:
        block.compile()
    return model


def eager_forward(model):
    return model


def checkpointed(model):
    first, second = by_block(model)
    return lambda x: second(checkpoint(first, x, use_reentrant=False))


def with_a_hook(model):
    model[1].weight.register_hook(torch.compiler.disable(lambda gradient: gradient))
    return by_block(model)


@pytest.mark.parametrize(
    "prepare",
    [
        pytest.param(whole, marks=[pytest.mark.every_torch, pytest.mark.slow]),
        *(
            pytest.param(one, marks=pytest.mark.slow)
            for one in (by_block, eager_forward, checkpointed, with_a_hook)
        ),
    ],
)
@pytest.mark.long
def test_every_gradient_is_judged_and_a_wrong_one_is_found(prepare):
    model = nn.Sequential(Block(8, 6), Block(6, 5))
    with watch(every=1) as watching:
        net = prepare(model)
        for rows in (4, 7, 9):
            model.zero_grad()
            backward(net(torch.randn(rows, 8)).square().mean())
        healthy = watching.report
        model.zero_grad()
        with spoiling(model[0].weight):
            backward(net(torch.randn(11, 8)).square().mean())
    assert (healthy.verdict, healthy.reason, healthy.coverage["gaps"]) == ("pass", None, ())
    assert healthy.coverage["judged"] == 2
    (finding,) = watching.report.findings
    assert (finding.verdict, finding.tensors) == ("fault", ("0.weight",))
    if prepare is not eager_forward:
        assert finding.line == inspect.getsourcelines(Block.forward)[1] + 1


@pytest.mark.slow
@pytest.mark.every_torch
def test_a_gradient_that_is_added_in_place():
    model = nn.Sequential(Block(8, 6), Block(6, 5))
    with watch() as watching, spoiling(model[0].weight, adding=True):
        net = whole(model)
        for verdict in ("pass", "fault"):
            backward(net(torch.randn(4, 8)).square().mean())
            assert watching.report.verdict == verdict
    assert [finding.tensors for finding in watching.report.findings] == [("0.weight",)]


@pytest.mark.slow
@pytest.mark.parametrize("dynamic", [False, *exhaustive(True)])
@pytest.mark.parametrize("offset", [0, 1000])
# Plain PyTorch raises KeyError when it finds a captured graph with dynamic shapes in its cache.
@config.patch(fx_graph_cache=False)
def test_split_rounding_between_the_forward_graph_and_the_captured_one(offset, dynamic):
    with mock.patch.object(split, "OFFSET", float(offset)), watch() as watching:
        loss, arguments = split.case("cpu")
        backward(torch.compile(loss, dynamic=dynamic)(*arguments))
    # The probabilities of each row add up to 1, so the bias's gradient adds up to 0.
    is_wrong = bool(arguments[2].grad.sum().abs() > 0.02)
    assert dynamic or is_wrong == bool(offset)
    assert watching.report.verdict == ("fault" if is_wrong else "pass")
    causes = [(one.mechanism, one.source.partition(" =")[0]) for one in watching.report.findings]
    assert causes == [("split-rounding", "logits")] * is_wrong
