"""To a user a step is an optimizer's, and the report says how many were checked."""

import pytest
import torch
from functorch.compile import make_boxed_func, nop
from torch._dynamo.backends.common import aot_autograd

import gradsan
from gradsan.core.conclusions import merge

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.every_torch]


def words(report):
    return " ".join(str(report).split())


def counts(report):
    return tuple(
        report["coverage"]["step_counts"][key] for key in ("seen", "checked", "last_checked")
    )


def train(steps, *, every, calls=1, factor_at=lambda step: 1.0):
    factor = [1.0]

    def spoil(graph, _):
        return make_boxed_func(lambda *args: [factor[0] * one for one in graph(*args)])

    backend = aot_autograd(fw_compiler=nop, bw_compiler=spoil)
    function = torch.compile(lambda w: w.cos().sum(), backend=backend)
    weight = torch.nn.Parameter(torch.randn(8))
    optimizer = torch.optim.SGD([weight], lr=1e-3)
    with gradsan.watch(every=every) as watch:
        for step in range(steps):
            factor[0] = factor_at(step)
            for _ in range(calls):
                function(weight).backward()
            optimizer.step()
            optimizer.zero_grad()
    return watch.report


def test_a_long_job_says_how_little_was_checked():
    report = train(600, every=1000)
    assert report.verdict == "pass" and counts(report.to_dict()) == (600, 3, 2)
    assert "Checked 3 of 600 steps, the last at step 2" in words(report)
    assert "error over the steps" in words(report)


def test_micro_batches_are_no_steps(capfd):
    report = train(4, every=1, calls=3, factor_at=lambda step: [1, 1, 2, 3][step])
    (finding,), (tensor,) = report.findings, report.tensors
    assert counts(report.to_dict()) == (4, 4, 3)
    assert (finding.step, finding.optimizer_step, tensor.optimizer_step) == (6, 2, 3)
    assert all(one["optimizer_step"] == one["step"] // 3 for one in report.to_dict()["history"])
    assert "fault at step 2" in capfd.readouterr().err
    assert "first at step 2" in words(report) and "worst at step" in words(report)


def test_a_call_counts_in_the_step_that_made_it():
    function = torch.compile(lambda w: w.cos().sum(), backend="aot_eager")
    weight, other = (torch.nn.Parameter(torch.randn(8)) for _ in range(2))
    with gradsan.watch() as watch:
        loss = function(weight)
        other.sum().backward()
        torch.optim.SGD([other]).step()
        loss.backward()
    assert counts(watch.report.to_dict()) == (2, 1, 0)


def test_a_case_counts_its_own_steps():
    inner = torch.compile(lambda w: w.cos(), backend="aot_eager")
    twice = torch.compiler.disable(lambda w: inner(w) + inner(w), recursive=False)
    report = gradsan.check(
        twice, (torch.nn.Parameter(torch.randn(8)),), compile={"backend": "aot_eager"}
    )
    assert report.verdict == "pass" and counts(report.to_dict()) == (3, 3, 2)


def test_an_eager_job_counts_its_checked_steps():
    weight = torch.nn.Parameter(torch.randn(8))
    with gradsan.watch() as watch:
        for _ in range(2):
            weight.sum().backward()
            torch.optim.SGD([weight]).step()
            weight.grad = None
    assert counts(watch.report.to_dict()) == (2, 2, 1)
    assert "Checked 2 of 2 steps, the last at step 1. Looked for" in words(watch.report)


def test_ranks_share_their_steps_and_other_processes_do_not():
    reports = [train(8, every=every).to_dict() for every in (1, 1000)]
    assert counts(merge([one | {"rank": rank} for rank, one in enumerate(reports)])) == (8, 3, 2)
    assert counts(merge(reports)) == (16, 11, 7)


@pytest.mark.parametrize(
    ("scale", "said"), [(float("nan"), "they hold NaN"), (1e9, "they overflowed")]
)
def test_nan_is_not_called_an_overflow(scale, said):
    function = torch.compile(lambda w: w.half().square().float().sum(), backend="aot_eager")
    with gradsan.watch() as watch:
        (function(torch.nn.Parameter(torch.ones(4))) * scale).backward()
    assert said in words(watch.report) and ("overflow" in words(watch.report)) == (scale == 1e9)
