"""A check that crashes, runs out of time or cannot compare earns no pass."""

import itertools
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from conftest import ROOT
from failing import failed, failing, memory, program, time, train
from functorch.compile import nop
from torch._dynamo.backends.common import aot_autograd

import gradsan
from gradsan.base.errors import ObstacleError
from gradsan.core.conclusions import merge
from gradsan.core.memory import Room, Share
from gradsan.pytorch.internals.hooks import optimizers
from gradsan.pytorch.tracing import check as trace

pytestmark = pytest.mark.usefixtures("fresh_compiler")

OF_A_JOB = ["forward", "backward", "trace", "kernel", "operator", "update", "step", "hooks"]
OF_A_CASE = ["forward", "backward", "trace", "kernel", "eager", "hooks"]


def watched():
    with gradsan.watch(kernels=True, every=1) as watch:
        train()
    return watch.report


def checked():
    return gradsan.check(*program(), compile={"backend": "aot_eager"})


def assert_blocked(report, check, cause):
    assert report["verdict"] == "inconclusive"
    assert report["coverage"]["processes_judged"] == 0
    unfinished = {(one["check"], one["cause"]) for one in report["coverage"]["unfinished"]}
    assert unfinished == {(one if check == "hooks" else check, cause) for one, _ in unfinished}
    assert ("planted" if cause == "failed" else "time limit") in report["reason"]


@pytest.mark.every_torch
@pytest.mark.parametrize(("way", "checks"), [(watched, OF_A_JOB), (checked, OF_A_CASE)])
def test_with_no_failure_each_check_runs_and_passes(way, checks):
    report = way()
    assert report.verdict == "pass" and "unfinished" not in report.coverage
    assert {one.name for one in report.checks if one.ran} == {*checks} - {"hooks"}


@pytest.mark.parametrize("fail", [failed, time])
@pytest.mark.parametrize(
    ("way", "check"),
    [*((watched, one) for one in OF_A_JOB), *((checked, one) for one in OF_A_CASE)],
)
@pytest.mark.long
def test_a_check_that_never_finishes(way, check, fail):
    with failing(check, fail):
        assert_blocked(way().to_dict(), check, fail.__name__)


@pytest.mark.parametrize("check", ["forward", "backward", "kernel", "operator", "update", "step"])
@pytest.mark.slow
def test_a_later_check_makes_it_good(check):
    with failing(check, failed, on=lambda attempt: attempt == 0):
        report = watched()
    assert report.verdict == "pass" and "unfinished" not in report.coverage
    assert [one.skips for one in report.checks if one.name == check] == [1]


@pytest.mark.parametrize("check", ["forward", "backward", "operator", "step"])
def test_an_earlier_check_does_not(check):
    with failing(check, failed, on=lambda attempt: attempt == 2):
        assert_blocked(watched().to_dict(), check, "failed")


def test_nor_does_that_of_another_layer():
    function = torch.compile(lambda w: w.sin().sum(), backend="aot_eager")
    with failing("forward", failed, on=lambda attempt: attempt == 0), gradsan.watch() as watch:
        for weight in [torch.nn.Parameter(torch.randn(4)) for _ in range(2)]:
            function(weight).backward()
    assert_blocked(watch.report.to_dict(), "forward", "failed")


@pytest.mark.slow
def test_the_next_watch_tries_an_unfinished_trace_again():
    with failing("trace", failed):
        assert [watched().verdict for _ in range(2)] == ["inconclusive"] * 2
    assert watched().verdict == "pass"


def test_a_kernel_whose_check_failed_is_not_called_trusted():
    with failing("kernel", failed):
        text = " ".join(str(watched()).split())
    assert "Checked 0 of 1 kernel" in text and "Not checked: Cube" not in text


def test_hooks_that_cannot_be_set():
    with mock.patch.object(optimizers, "on_steps", side_effect=ZeroDivisionError("planted")):
        assert_blocked(watched().to_dict(), "hooks", "failed")


@pytest.mark.parametrize("check", ["kernel", "operator"])
def test_what_a_check_of_eager_code_does_not_apply_to_is_a_gap(check):
    with failing(check, mock.Mock(side_effect=ObstacleError("it is not made for this"))):
        report = watched()
    assert report.verdict == "inconclusive" and "(it is not made for this)" in report.reason


@pytest.mark.parametrize("check", ["forward", "trace"])
def test_a_check_that_does_not_apply_leaves_a_pass(check):
    with failing(check, mock.Mock(side_effect=ObstacleError("it is not made for this"))):
        report = watched()
    assert report.verdict == "pass" and "not made for this" in " ".join(str(report).split())


@pytest.mark.slow
def test_only_a_trace_may_lack_memory():
    no_room = mock.patch.multiple(
        trace, room_on=lambda _: Room(1, 1), host_share=lambda _: Share(1)
    )
    for lack in (no_room, failing("trace", memory)):
        with lack:
            report = watched()
        assert report.verdict == "pass"
        assert "trace check did not finish" in " ".join(str(report).split("\n\n")[1].split())
    with failing("forward", memory):
        assert watched().verdict == "inconclusive"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "inconclusive")])
def test_a_trace_that_cannot_tell_a_fault_from_other_draws(factor, verdict):
    table = {torch.ops.aten.sinh.default: lambda x: factor * (x.exp() - (-x).exp()) / 2}
    backend = aot_autograd(fw_compiler=nop, decompositions=table)
    function = torch.compile(lambda w: torch.dropout(w, 0.5, True).sinh().sum(), backend=backend)
    with gradsan.watch() as watch:
        function(torch.nn.Parameter(torch.randn(64))).backward()
    assert watch.report.verdict == verdict


def test_an_eager_check_whose_own_compile_fails():
    compiles = itertools.count()

    def backend(module, examples, **_):
        return (
            failed()
            if next(compiles)
            else torch._dynamo.lookup_backend("aot_eager")(module, examples)
        )

    weights = (torch.nn.Parameter(torch.randn(64)),)
    function = lambda w: torch.dropout(w, 0.5, True).sum()  # noqa: E731
    report = gradsan.check(function, weights, compile={"backend": backend})
    assert report.verdict == "inconclusive" and "The eager check did not finish" in report.reason


def test_a_merged_report_names_it_once():
    with failing("trace", failed):
        report = watched().to_dict()
    merged = merge([report | {"rank": rank} for rank in range(3)])
    assert merged["coverage"]["unfinished"] == report["coverage"]["unfinished"]


# ---- Through the executable ----

VARIABLES = {"PYTHONPATH": os.pathsep.join([str(ROOT / "python"), str(ROOT / "tests")])}
PLANTED = """import torch._dynamo, failing
planted = failing.failing({!r}, failing.{})
planted.__enter__()
"""
COMMANDS = {
    "run --kernels": (OF_A_JOB, "failing.train()"),
    "check --steps 3 --script": (OF_A_JOB, "failing.train()"),
    "check": (OF_A_CASE, "COMPILE = {'backend': 'aot_eager'}\ncase = lambda _: failing.program()"),
}
QUICK = [("check", "eager", "failed")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "check", "cause"),
    [
        pytest.param(*one, marks=() if one in QUICK else pytest.mark.exhaustive)
        for command, (checks, _) in COMMANDS.items()
        for one in itertools.product([command], checks, ["failed", "time"])
    ],
)
def test_under_a_command(cli, tmp_path, command, check, cause):
    (tmp_path / "job.py").write_text(PLANTED.format(check, cause) + COMMANDS[command][1])
    result = cli(*command.split(), "job.py", cwd=tmp_path, env=VARIABLES)
    assert result.status == 3, result.stderr
    assert_blocked(result.report, check, cause)


EAGER_STEP = """
import torch
weight = torch.nn.Parameter(torch.ones(2))
weight.sum().backward()
torch.optim.SGD([weight]).step()
"""


@pytest.mark.slow
def test_a_process_whose_only_news_is_a_failure_counts(cli, tmp_path):
    (tmp_path / "child.py").write_text(PLANTED.format("step", "failed") + EAGER_STEP)
    (tmp_path / "job.py").write_text(
        "import failing, subprocess, sys\n"
        "failing.train()\nsubprocess.run([sys.executable, 'child.py'])"
    )
    result = cli("run", "job.py", cwd=tmp_path, env=VARIABLES)
    assert result.status == 3 and "The step check did not finish" in result.report["reason"]
    assert (
        result.report["coverage"]["processes_judged"],
        result.report["coverage"]["processes"],
    ) == (1, 2)


@pytest.mark.exhaustive
def test_under_pytest(tmp_path):
    (tmp_path / "test_job.py").write_text(
        PLANTED.format("trace", "failed") + "def test(): failing.train()"
    )
    command = [sys.executable, "-m", "pytest", "-p", "gradsan._pytest_plugin", "--gradsan"]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | VARIABLES | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert "inconclusive: test_job.py::test: The trace check" in done.stdout
