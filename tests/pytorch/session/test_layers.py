"""A fault in one of many blocks that share a compiled graph, or a region inside one."""

import inspect
from unittest import mock

import pytest
import torch
from torch import nn
from torch._inductor.output_code import CompiledFxGraph

import gradsan

pytestmark = pytest.mark.usefixtures("fresh_compiler")

BLOCKS = 24


def mix(x, weight):
    return x + torch.tanh(x @ weight)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(0.1 * torch.randn(8, 8))

    def forward(self, x):
        return mix(x, self.weight)


class Spoiler:
    """Scales the gradient that Inductor's backward code gives for one weight, while it is armed."""

    def __init__(self, weight):
        self.armed, self.fired, original = True, 0, CompiledFxGraph.__call__

        def call(graph, inputs):
            address = weight.data_ptr()
            is_ours = any(torch.is_tensor(one) and one.data_ptr() == address for one in inputs)
            results = original(graph, inputs)
            if self.armed and is_ours and graph.fx_kwargs.get("is_backward"):
                next(r for r in results if r is not None and r.shape == weight.shape).mul_(1.25)
                self.fired += 1
            return results

        self.patch = mock.patch.object(CompiledFxGraph, "__call__", call)


def compiled_by_block():
    model = nn.Sequential(*(Block() for _ in range(BLOCKS)))
    for block in model:
        block.compile()
    return model


def batch():
    return torch.randn(4, 8, requires_grad=True)


def assert_blames(report, name):
    (finding,) = report.findings
    assert (report.verdict, finding.tensors) == ("fault", (name,))
    assert finding.line == inspect.getsourcelines(mix)[1] + 1


@pytest.mark.every_torch
@pytest.mark.parametrize("faulty", [0, 5, 23])
def test_the_first_step_checks_every_block(faulty):
    model = compiled_by_block()
    with Spoiler(model[faulty].weight).patch, gradsan.watch(on_finding=lambda _: None) as watch:
        model(batch()).sum().backward()
    assert_blames(watch.report, f"{faulty}.weight")


def test_check_finds_it_too():
    model = compiled_by_block()
    with Spoiler(model[17].weight).patch:
        assert_blames(gradsan.check(model, (batch(),)), "17.weight")


def test_a_period_that_divides_the_blocks_still_reaches_each():
    model = compiled_by_block()
    spoiler = Spoiler(model[5].weight)
    with spoiler.patch, gradsan.watch(every=8, on_finding=lambda _: None) as watch:
        for step in range(9):
            spoiler.armed = step > 4
            model(batch()).sum().backward()
            assert watch.report.verdict == ("fault" if step == 8 else "pass")
    assert watch.report.coverage["judged"] == BLOCKS + 1


def test_weights_that_are_plain_tensors():
    weights = [(0.1 * torch.randn(8, 8)).requires_grad_() for _ in range(BLOCKS)]
    function, x = torch.compile(mix), batch()
    with Spoiler(weights[11]).patch, gradsan.watch(on_finding=lambda _: None) as watch:
        for weight in weights:
            x = function(x, weight)
        x.sum().backward()
    assert_blames(watch.report, "weight")


@torch.compiler.nested_compile_region
def scores(h, weight, bias):
    logits = 0.9 * (h @ weight[0]) + 1.1 * (h @ weight[1]) + bias
    shifted = logits.float() - bias.detach().float().mean()
    return shifted.exp().sum(1).log() - shifted[:, 0]


def two_regions(x, weight, bias):
    h, weight, bias = x.bfloat16(), weight.bfloat16(), bias.bfloat16()
    return (scores(h, weight, bias) + scores(-h, weight, bias)).mean()


def region_arguments(offset):
    leaves = (torch.randn(256, 64), 0.2 * torch.randn(2, 64, 128), offset + torch.randn(128))
    return tuple(leaf.requires_grad_() for leaf in leaves)


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 1000])
@pytest.mark.long
def test_split_rounding_inside_a_region(offset):
    arguments = region_arguments(offset)
    with gradsan.watch(on_finding=lambda _: None) as watch:
        torch.compile(two_regions)(*arguments).backward()
    for report in (watch.report, gradsan.check(two_regions, arguments, explain=True)):
        assert report.verdict == ("fault" if offset else "pass")
        assert report.coverage["judged"] == 3
        causes = [(one.mechanism, one.source.partition(" =")[0]) for one in report.findings]
        assert causes == [("split-rounding", "logits")] * bool(offset)
    assert all(finding.confirmed for finding in report.findings)


@pytest.mark.long
def test_a_value_that_a_region_saves_and_later_code_overwrites():
    """Inductor does not know that a region returns one buffer twice, and reuses the first."""
    squash = torch.compiler.nested_compile_region(lambda h: h.tanh())

    def loss(x, w):
        return squash((squash(x @ w) * 3) @ w).sum()

    x, w = torch.randn(4, 8), torch.randn(8, 8, requires_grad=True)
    ours, eager = (torch.autograd.grad(f(x, w), w)[0] for f in (torch.compile(loss), loss))
    with gradsan.watch(on_finding=lambda _: None) as watch:
        torch.compile(loss)(x, w).backward()
    assert watch.report.verdict == ("pass" if ours.allclose(eager, atol=1e-3) else "fault")
