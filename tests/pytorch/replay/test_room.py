"""A check gives the same result in any room, and stays within it."""

import math
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT
from cramped import cramped
from planting import scaled, spoiling
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.core.judge import Ledger
from gradsan.core.memory import Room, TracePlace
from gradsan.core.plan import Action
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.replay import replay
from gradsan.pytorch.replay.axes import extents
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.room import within_room
from gradsan.pytorch.tracing import check as trace

CATALOGUE = ROOT / "python/gradsan/catalogue"
DECOMPOSED = {"backend": "aot_eager_decomp_partition"}
AMPLE = 2**40


def reports(program, rooms):
    """The checks in ample room, and then in each room that `rooms` makes of that one's peak."""
    session = Session(None, Policy(program.leaves.name_of, ["forward", "backward"]))

    def check(*room):
        session.ledger = Ledger("check", "cramped")
        for graph in session.policy.graphs:
            graph.floors.clear()
        with cramped(*room) as meter:
            next(program.steps(compiled, 1))
        report = session.ledger.report()
        assert all(check["ran"] and not check["skips"] for check in report["checks"]), report
        return report, meter

    with program.preserved(), listening(session):
        compiled = program.compiler.compile()
        ample = check(AMPLE)
        return [ample, *(check(*room) for room in rooms(ample[1].peak))]


def figures(report, key):
    return {tensor["name"]: tensor[key] for tensor in report["tensors"]}


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


# Each goes through the rules for cutting a few operators. `x` is 6 by 10 by 24.
PIECEWISE = {
    "shifted": lambda x: x[:, 1:].flatten(0, 1).sin() * x[:, :-1].flatten(0, 1),
    "joined": lambda x: torch.cat([x.cos(), x[:, :3].exp(), x], 1).tanh(),
    "padded": lambda x: F.pad(x.sin(), (2, 3, 4, -1, 0, 2), value=0.5).exp(),
    "selected": lambda x: x.exp().select(1, 3).sin() + x.transpose(0, 1).cos()[2],
    "reshaped": lambda x: x.sin().view(4, 15, 2, 12).permute(2, 0, 3, 1).reshape(8, -1).tanh(),
    "broadcast": lambda x: (x.sum(1, keepdim=True) * x[0]).expand(2, -1, -1, -1).sin(),
    "totals": lambda x: x.sin().mean() * x.cos().amax() + x.exp().amin((0, 2)).sum(),
    "normalised": lambda x: F.layer_norm(x.sin(), (24,)).log_softmax(1).cumsum(0),
    "gathered": lambda x: x.exp().gather(2, x.argsort(2)[..., :5]).sin(),
    "products": lambda x: torch.baddbmm(x[0, 0, :10], x.sin(), x.cos().mT).flatten(0, 1) @ x[0],
    "embedded": lambda x: F.embedding(x.argmax(2), x.flatten(0, 1).sin()).exp(),
    "stretched": lambda x: F.interpolate(x[:, None].sin(), (13, 31), mode="bilinear").tanh(),
    "picked": lambda x: x.sin()[:, :, torch.tensor([3, -1, 3, 0, 7])].exp(),
    "shared": lambda x: F.gelu(F.linear(x, x[:4].flatten(0, 1), x[4, :5, :8].flatten())).sin(),
    "convolved": lambda x: F.max_pool2d(
        F.conv2d(x.view(6, 2, 10, 12).sin(), x[:3, :2, :9].view(3, 2, 3, 3), x[0, 0, :3]), 2
    ),
}


@pytest.mark.every_torch
@pytest.mark.parametrize("name", PIECEWISE)
@pytest.mark.long
def test_pieces_make_the_same_values(name):
    torch.manual_seed(0)
    program = Program(PIECEWISE[name], (leaf(6, 10, 24),), compile_keywords=DECOMPOSED)
    (ample, _), *others = reports(
        program, lambda peak: [(peak // 3,), (peak // 9,), (peak // 5,) * 2]
    )
    assert sum(meter.actions["PIECE"] for _, meter in others)
    for report, _ in others:
        assert report["verdict"] == "pass"
        assert figures(report, "error") == pytest.approx(
            figures(ample, "error"), rel=1e-3, abs=1e-12
        )


@pytest.mark.parametrize(
    ("device", "kernel", "has_bias"),
    [
        ("cpu", "FLASH", False),
        ("cpu", "FLASH", True),
        pytest.param("cuda", "FLASH", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "CUDNN", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "EFFICIENT", False, marks=pytest.mark.gpu),
        pytest.param("cuda", "EFFICIENT", True, marks=pytest.mark.gpu),
    ],
)
def test_attention_is_differentiated_a_few_samples_at_a_time(device, kernel, has_bias):
    def attend(x, bias):
        query, key, value = x.bfloat16().view(8, 48, 3, 2, 64).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value, bias, is_causal=not has_bias)

    torch.manual_seed(0)
    x = torch.randn(8, 48, 384, device=device, requires_grad=True)
    bias = torch.randn(8, 1, 48, 48, device=device, dtype=torch.bfloat16) if has_bias else None
    program = Program(attend, (x, bias), compile_keywords={"backend": "aot_eager"})
    with sdpa_kernel(getattr(SDPBackend, f"{kernel}_ATTENTION")):
        (ample, _), *others = reports(program, lambda peak: [(peak // 3,), (peak // 8,)])
    assert [one for _, meter in others for one in meter.cut if "attention" in one]
    for report, _ in others:
        assert report["verdict"] == "pass"
        assert figures(report, "error") == pytest.approx(figures(ample, "error"), abs=1e-3)


def test_a_value_that_is_compared_with_its_maximum_is_made_once():
    def steps_of(*args):
        steps = plan(*args)
        made = (cut.box for action, node, cut in steps if (action, node.op) == product)
        counts.append(sum(math.prod(extents(box)) for box in made))
        return steps

    def pooled(x, weight):
        return checkpoint(lambda: (x @ weight).tanh().amax(0), use_reentrant=False)

    plan, product, counts = replay.steps_of, (Action.PIECE, "aten.tanh"), []
    program = Program(pooled, (leaf(200, 8), leaf(8, 100)), compile_keywords=DECOMPOSED)
    with mock.patch.object(replay, "steps_of", steps_of):
        _, (report, _) = reports(program, lambda peak: [(peak // 9,)])
    assert (report["verdict"], max(counts)) == ("pass", 200 * 100)


def test_a_room_that_was_too_large_once_is_tried_again():
    def work(room):
        budgets.append(room.budget)
        if len(budgets) == 1:
            raise torch.OutOfMemoryError("none is left")

    budgets, failures = [], {}
    with cramped(1000):
        for _ in range(10):
            within_room(torch.device("cpu"), work, failures)
    assert budgets == [1000, *[700] * 8, 1000, 1000]


class LanguageModel(nn.Module):
    """Its logits are most of its memory."""

    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(1000, 16), nn.LayerNorm(16)
        self.body = nn.Sequential(nn.Linear(16, 40), nn.GELU(), nn.Linear(40, 16))

    def forward(self, ids):
        with torch.autocast("cpu", torch.bfloat16):
            logits = self.norm(self.body(self.table(ids))) @ self.table.weight.T
        return F.cross_entropy(logits[:, :-1].float().flatten(0, 1), ids[:, 1:].flatten())


@pytest.mark.long
def test_a_fault_is_found_in_less_room_than_one_copy_of_the_logits():
    torch.manual_seed(0)
    ids, budget = torch.randint(1000, (3, 101)), 900_000
    program = Program(LanguageModel(), (ids,), compile_keywords=spoiling((40, 16), scaled(1.25)))
    (ample, plenty), (report, meter) = reports(program, lambda _: [(budget, budget)])
    assert meter.peak <= budget < 4 * ids.numel() * 1000 < plenty.peak / 4
    assert figures(report, "verdict") == figures(ample, "verdict")
    assert [finding["tensors"] for finding in report["findings"]] == [["body.0.weight"]]
    assert figures(report, "error") == pytest.approx(figures(ample, "error"), rel=0.02)
    assert (
        figures(report, "max_index")["body.0.weight"]
        == figures(ample, "max_index")["body.0.weight"]
    )


@pytest.mark.parametrize("name", ["conv_log_softmax_by_hand", "amax_bf16_residual_pool"])
@pytest.mark.long
def test_a_cause_is_the_same_in_pieces_and_on_the_host(name):
    program = load_case(str(CATALOGUE / f"{name}.py")).program("cpu", 0)
    results = reports(program, lambda peak: [(peak // 5, peak), (peak // 20,) * 2])
    causes = [[(f["mechanism"], f["line"]) for f in report["findings"]] for report, _ in results]
    assert causes[0] and causes == [causes[0]] * 3
    assert results[1][1].actions["PIECE"] and results[2][1].actions["RUN_ON_HOST"]


@pytest.mark.parametrize(("most", "verdict"), [(20_000_000, "pass"), (0, "inconclusive")])
def test_a_replay_that_runs_out_of_memory_is_tried_in_less(most, verdict):
    def run_within_a_cap(self, *args, **kwargs):
        if self._room.budget > most:
            raise torch.OutOfMemoryError("none is left")
        return run(self, *args, **kwargs)

    run, model = replay.Replay.run, torch.compile(LanguageModel(), backend="aot_eager")
    with mock.patch.object(replay.Replay, "run", run_within_a_cap), gradsan.watch() as watch:
        model(torch.randint(1000, (2, 9))).backward()
    assert watch.report.verdict == verdict
    assert verdict == "pass" or "ran out of memory" in watch.report.reason


@pytest.mark.parametrize("parks", [False, True])
def test_trace_parks_what_it_saves_or_says_what_it_needs(parks):
    model, ids = LanguageModel(), torch.randint(1000, (2, 9))
    cramping = (
        mock.patch.object(trace, "_place", lambda *_, **__: (TracePlace.PARKED, 1 << 30))
        if parks
        else mock.patch.object(trace, "room_on", lambda _: Room(1000, 1000))
    )
    with cramping:
        report = gradsan.check(model, (ids,), compile=DECOMPOSED)
    check = next(check for check in report.checks if check.name == "trace")
    assert (report.verdict, check.ran) == ("pass", parks)
    assert parks or "float64 would need about" in check.reason
