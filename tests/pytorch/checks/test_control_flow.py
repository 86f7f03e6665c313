"""Real faults of Inductor's inside the bodies of `cond`, `while_loop` and `scan`."""

import pytest
import torch
import torch.nn.functional as F
from conftest import exhaustive
from torch._higher_order_ops import scan

import gradsan

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_compiler")]


def pooled(x, weight):
    h = x - x @ weight
    top = h.amax(1)
    return top.float().sum()


def smooth(x, weight):
    return torch.tanh(x @ weight).float().sum()


def normalized(x, weight):
    logits = 0.9 * (x @ weight) + 1.1 * (x @ weight.t()) + 1000
    return F.layer_norm(logits.float(), logits.shape[-1:])[:, 0].sum()


def zero(weight):
    """PyTorch drops part of a loop's gradient unless the first carry needs one too."""
    return 0 * weight.float().sum()


def in_cond(body):
    return lambda xs, w: torch.cond(xs.abs().sum() > 0, body, smooth, (xs[0].clone(), w))


def in_while_loop(body):
    def program(xs, w):
        x, start = xs[0].clone(), (torch.tensor(0), zero(w))
        return torch.while_loop(lambda i, _: i < 2, lambda i, t: (i + 1, t + body(x, w)), start)[1]

    return program


def in_scan(body):
    def program(xs, w):
        return scan(lambda total, x: (total + body(x, w), total.clone()), zero(w), xs)[0]

    return program


def check(program):
    torch.manual_seed(0)
    weight = (0.3 * torch.randn(32, 32)).bfloat16().requires_grad_()
    arguments = (torch.randn(2, 24, 32).bfloat16(), weight)
    return gradsan.check(program, arguments, compile={"fullgraph": True})


def causes(report):
    return [(one.mechanism, one.source.partition(" =")[0]) for one in report.findings]


@pytest.mark.parametrize("inside", [in_while_loop, *exhaustive(in_cond, in_scan)])
@pytest.mark.long
def test_a_healthy_body(inside):
    report = check(inside(smooth))
    assert (report.verdict, report.coverage["judged"]) == ("pass", 1)


@pytest.mark.parametrize("inside", [in_while_loop, *exhaustive(in_cond, in_scan)])
@pytest.mark.long
def test_a_tie_mask_is_found_at_its_own_line(inside):
    report = check(inside(pooled))
    assert (report.verdict, causes(report)) == ("fault", [("tie-mask", "top")])


@pytest.mark.long
def test_split_rounding_in_the_turns_of_a_scan():
    report = check(in_scan(normalized))
    assert (report.verdict, causes(report)) == ("fault", [("split-rounding", "logits")])


@pytest.mark.long
def test_a_branch_that_was_not_taken_is_not_blamed():
    def other(x, weight):
        g = x @ weight - x
        peak = g.amax(1)
        return peak.float().sum()

    report = check(lambda xs, w: torch.cond(xs.abs().sum() < 0, pooled, other, (xs[0].clone(), w)))
    assert (report.verdict, causes(report)) == ("fault", [("tie-mask", "peak")])
