"""Each reason for which a gradient goes unjudged is brought about, and earns no pass."""

import contextlib
import re
import resource
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest
import torch
from conftest import ROOT
from functorch.compile import make_boxed_func, nop
from planting import scaled, spoiling
from torch import nn
from torch._dynamo.backends import common
from torch._functorch.aot_autograd import aot_module_simplified

import gradsan
from gradsan.core.judge import CoverageStatus
from gradsan.pytorch.checks.evidence import ReplayComparison

pytestmark = [pytest.mark.usefixtures("fresh_compiler"), pytest.mark.every_torch]


def compiled(function):
    return torch.compile(function, backend="aot_eager")


def weight(*shape):
    return nn.Parameter(torch.randn(*shape))


def healthy_step():
    compiled(lambda healthy: healthy.sin().sum())(weight(4)).backward()


def gaps(report):
    return {gap["reason"]: gap["count"] for gap in report.coverage["gaps"]}


def unchecked():
    function, w = compiled(lambda w: w.cos().sum()), weight(4)
    [function(w) for _ in range(5)][-1].backward()


def overflow():
    (compiled(lambda w: w.half().square().float().sum())(weight(4)) * 1e9).backward()


def cancelling(w, large, small):
    """Backward adds the small term to a large one, which swallows it, and takes that away again."""
    w = w.bfloat16()
    return (w * large).sum() - (w * large).sum() + (w * small).sum()


def cancelling_arguments():
    return weight(64), (1e3 * torch.randn(64)).bfloat16(), torch.randn(64).bfloat16()


def noise():
    compiled(cancelling)(*cancelling_arguments()).backward()


class NoisyBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, tangent):
        return tangent * torch.rand_like(tangent)


def unrepeatable():
    compiled(lambda w: NoisyBackward.apply(w).sum())(weight(4)).backward()


def time():
    def slow(w):
        for _ in range(30):
            w = torch.tanh(w @ w)
        return w.sum()

    with mock.patch.dict("os.environ", GRADSAN_TIME_LIMIT="1e-4"), gradsan.watch() as watch:
        compiled(slow)(weight(64, 64)).backward()
    return watch


def memory():
    """Backward itself needs no memory for the gradient of a sum. A replay in float64 does."""
    function, w = compiled(lambda w: w.mul(2).sum()), nn.Parameter(torch.zeros(1).expand(2**26))
    with gradsan.watch() as watch:
        loss, limits = function(w), resource.getrlimit(resource.RLIMIT_AS)
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        with contextlib.ExitStack() as stack:
            stack.callback(resource.setrlimit, resource.RLIMIT_AS, limits)
            resource.setrlimit(resource.RLIMIT_AS, (used + 300 * 2**20, limits[1]))
            torch.autograd.grad(loss, w)
    return watch


def failed():
    loss = compiled(lambda w: w.cos().sum())(weight(4))
    with mock.patch.object(ReplayComparison, "_hear", side_effect=RuntimeError("changed")):
        loss.backward()


def unrecorded():
    loss = compiled(lambda w: w.cos().sum())(weight(4))
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()


def unwatched():
    def backend(module, examples):
        return aot_module_simplified(module, examples, fw_compiler=nop)

    torch.compile(lambda w: w.cos().sum(), backend=backend)(weight(4)).backward()


BESIDE_A_HEALTHY_GRAPH = [unchecked, overflow, noise, unrepeatable, failed, unrecorded, unwatched]
ALONE = [time, memory]
OF_EAGER_CODE = {"trusted", "opaque"}  # in tests/pytorch/operators


def test_every_reason_is_documented_and_tested():
    reasons = {status.name.lower() for status in CoverageStatus} - {"judged"}
    assert {one.__name__ for one in BESIDE_A_HEALTHY_GRAPH + ALONE} == reasons - OF_EAGER_CODE
    section = (
        (ROOT / "docs/reference/checks.md")
        .read_text()
        .partition("## Coverage")[2]
        .partition("\n## ")[0]
    )
    assert set(re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)) == reasons


@pytest.mark.parametrize("train", BESIDE_A_HEALTHY_GRAPH)
def test_one_gap_beside_a_healthy_graph(train):
    with gradsan.watch(every=1000) as watch:
        healthy_step()
        assert watch.report.verdict == "pass"
        train()
    report = watch.report
    assert (report.verdict, gaps(report)) == ("inconclusive", {train.__name__: 1})
    assert (report.coverage["judged"], report.coverage["gradients"]) == (1, 2)
    assert report.reason.startswith("Could not check: ")


@pytest.mark.parametrize("train", ALONE)
def test_a_check_that_runs_out(train):
    report = train().report
    assert (report.verdict, gaps(report)) == ("inconclusive", {train.__name__: 1})


def test_a_later_check_closes_a_gap():
    function, w = compiled(lambda w: w.half().square().float().sum()), weight(4)
    with gradsan.watch(every=1000) as watch:
        for scale in [1e9] * 5 + [1.0]:
            assert watch.report.verdict == "inconclusive"
            (function(w) * scale).backward()
    assert watch.report.verdict == "pass"


def two_heads(x, first, second):
    return (x @ first).square().sum(), (x @ second).square().sum()


def in_turn(step, first, second):
    first.backward(retain_graph=True)
    second.backward()


def now_and_then(step, first, second):
    (second if step % 4 == 2 and step > 2 else first).backward()


@pytest.mark.parametrize("differentiate", [in_turn, now_and_then])
@pytest.mark.long
def test_a_head_that_the_first_backward_passes_leave_at_zero(differentiate):
    function = torch.compile(two_heads, **spoiling((8, 5), scaled(-1.0)))
    weights = weight(8, 3), weight(8, 5)
    with gradsan.watch(every=1000, on_finding=lambda _: None) as watch:
        for step in range(40):
            differentiate(step, *function(torch.randn(4, 8), *weights))
    assert [finding.tensor for finding in watch.report.findings] == ["second"]


def test_a_gradient_that_was_only_seen_as_zero_is_named_until_it_is_not():
    function, weights = compiled(two_heads), (weight(8, 3), weight(8, 5))
    with gradsan.watch(every=1) as watch:
        function(torch.randn(4, 8), *weights)[0].backward()
        assert watch.report.verdict == "pass" and watch.report.notes[0].endswith(": second.")
        function(torch.randn(4, 8), *weights)[1].backward()
    assert not watch.report.notes


def test_most_calls_have_no_backward_pass():
    function, w = compiled(lambda w: w.cos().sum()), weight(4)
    with gradsan.watch(every=10**6) as watch:
        for _ in range(3):
            [function(w) for _ in range(100)][-1].backward()
    assert watch.report.verdict == "pass" and watch.metrics["gradsan/checks"] == 4


def test_a_backward_pass_under_vmap_is_no_failure_of_ours():
    with gradsan.watch() as watch:
        torch.autograd.functional.jacobian(compiled(lambda x: x.sin()), weight(4), vectorize=True)
    assert gaps(watch.report) == {"unrepeatable": 1} and "vmap" in watch.report.reason


def test_a_fault_that_rounding_hides_is_no_pass():
    options = spoiling((64,), scaled(1.5))
    report = gradsan.check(cancelling, cancelling_arguments(), compile=options)
    assert (report.verdict, gaps(report)) == ("inconclusive", {"noise": 1})


def test_with_the_hook_taken_away_a_healthy_model_gets_no_pass():
    with gradsan.watch() as watch:
        healthy_step()
        with mock.patch.object(common, "aot_module_simplified", aot_module_simplified):
            compiled(nn.Linear(4, 4))(torch.randn(2, 4)).sum().backward()
    assert (watch.report.verdict, gaps(watch.report)) == ("inconclusive", {"unwatched": 1})


def test_compiled_autograd_takes_over_from_a_pass_that_was_judged():
    function, w = compiled(lambda w: w.cos().sum()), weight(4)
    with gradsan.watch() as watch:
        function(w).backward()
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            function(w).backward()
    assert (watch.report.verdict, gaps(watch.report)) == ("inconclusive", {"unrecorded": 1})


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_flag_outlasts_the_failure_of_a_later_round(rounds):
    """The second step begins with a glance."""
    factor, heard, hear = [1.0], [], ReplayComparison._hear

    def spoil(graph, _):
        return make_boxed_func(lambda *args: [factor[0] * one for one in graph(*args)])

    def hear_and_then_fail(*args):
        heard.append(hear(*args) if len(heard) < rounds else 1 / 0)

    backend = common.aot_autograd(fw_compiler=nop, bw_compiler=spoil)
    function, w = torch.compile(lambda w: w.bfloat16().cos().sum(), backend=backend), weight(64)
    with gradsan.watch() as watch:
        function(w).backward()
        assert watch.report.verdict == "pass"
        loss, factor[0] = function(w), 2.0
        with mock.patch.object(ReplayComparison, "_hear", hear_and_then_fail):
            loss.backward()
    assert watch.report.verdict == "inconclusive" and "flagged w" in watch.report.reason


def test_a_network_that_gives_no_gradient_leaves_no_gap():
    online, target = (compiled(nn.Sequential(nn.Linear(4, 4), nn.Tanh())) for _ in range(2))
    with gradsan.watch() as watch:
        for x in torch.randn(8, 2, 4):
            (online(x) - target(x).detach()).square().sum().backward()
    assert watch.report.verdict == "pass"


class HalfCompiled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh())
        self.head = nn.Linear(8, 2)
        self.head.forward = torch.compiler.disable(self.head.forward)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.head(self.body(x)).float().square().mean()


def watched(model, args, compile):
    with gradsan.watch() as watch:
        torch.compile(model, **compile)(*args).backward()
    return watch.report


@pytest.mark.parametrize("way", [watched, gradsan.check])
def test_a_true_zero_is_judged_and_so_is_eager_code(way, tmp_path):
    report = way(HalfCompiled(), (torch.randn(32, 8),), compile={"backend": "aot_eager"})
    assert report.verdict == "pass"
    assert report.coverage["left_out"] == {}
    for name in ("report.html", "report.xml"):
        report.save(tmp_path / name)
    junit = "".join(ElementTree.parse(tmp_path / "report.xml").getroot().itertext())
    for text in (str(report), (tmp_path / "report.html").read_text(), junit):
        words = " ".join(text.split())
        assert re.search(r"Checked 6 of 6 gradients, in \d of \d graphs?\.", words)
        assert ("Dynamo captures wrongly" in words) == (way is watched)
