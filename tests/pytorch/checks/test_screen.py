"""A screen copies nothing, and reports what the exact check would."""

import collections
import itertools
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from cramped import cramped
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._inductor.decomposition import select_decomp_table

import gradsan
from gradsan.base.errors import OutOfTimeError
from gradsan.core.memory import Room
from gradsan.pytorch.checks import backward, screen
from gradsan.pytorch.replay import replay
from gradsan.pytorch.session import listener, watcher
from gradsan.pytorch.tensors.projections import Basis, Projections
from gradsan.pytorch.tensors.stats import stats_of

pytestmark = pytest.mark.usefixtures("fresh_compiler", "screened_later")
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
TABLE, BODY = (600, 32), (96, 32)


@pytest.fixture
def screened_later(monkeypatch):
    """No graph is so small that its periodic checks are exact, and no slow step pays for one."""
    monkeypatch.setattr(watcher, "time", mock.Mock(perf_counter=lambda: 0.0))
    monkeypatch.setattr(screen, "_TINY_BYTES", 0)


@pytest.fixture
def large(monkeypatch):
    """Every graph counts as large. Gives the number of passes that were copied."""
    counts, snapshot_all = collections.Counter(), listener.snapshot_all

    def counting(tensors):
        counts["copied"] += 1
        return snapshot_all(tensors)

    monkeypatch.setattr(screen, "_SMALL_BYTES", 0)
    monkeypatch.setattr(listener, "snapshot_all", counting)
    return counts


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm = nn.Embedding(*TABLE), nn.LayerNorm(32)
        self.body = nn.Sequential(nn.Linear(32, 96), nn.GELU(), nn.Linear(96, 32))

    def forward(self, ids):
        with torch.autocast(ids.device.type, torch.bfloat16):
            logits = self.norm(self.body(self.table(ids))) @ self.table.weight.T / 8
        return F.cross_entropy(logits[:, :-1].float().flatten(0, 1), ids[:, 1:].flatten())


def spoiled_by(spoil):
    """A backend. `spoil` gets the gradients that each backward pass has made, by their shapes."""
    steps = itertools.count()

    def compile_backward(graph, _):
        def run(*args):
            results = graph(*args)
            spoil(next(steps), {tuple(one.shape): one for one in results if one is not None})
            return results

        return make_boxed_func(run)

    return aot_autograd(
        fw_compiler=lambda graph, _: make_boxed_func(graph),
        bw_compiler=compile_backward,
        decompositions=select_decomp_table(),
        partition_fn=min_cut_rematerialization_partition,
    )


def train(steps, spoil=lambda step, gradients: None, device="cpu"):
    torch.manual_seed(0)
    model = LanguageModel().to(device)
    compiled = torch.compile(model, backend=spoiled_by(spoil))
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        compiled(torch.randint(600, (3, 41), device=device)).backward()
        model.table.weight.grad.nan_to_num_()
        optimizer.step()
    return model


def watched(*args, every=None, **keywords):
    with gradsan.watch(every=every, on_finding=lambda _: None) as watch:
        train(*args, **keywords)
    return watch.report


def findings(report):
    return [(one.verdict, one.optimizer_step, list(one.tensors)) for one in report.findings]


@on_each_device
@pytest.mark.every_torch
def test_a_healthy_job_passes_with_no_copies_and_the_same_weights(large, device):
    plain = train(9, device=device)
    torch._dynamo.reset()
    with gradsan.watch() as watch:
        model = train(9, device=device)
    report = watch.report
    assert (report.verdict, report.coverage["judged"], large["copied"]) == ("pass", 7, 0), str(
        report
    )
    assert [one.runs for one in report.checks if one.name == "backward"] == [5]
    if device == "cpu":
        assert all(map(torch.equal, model.parameters(), plain.parameters()))


@pytest.mark.parametrize(("added", "verdict"), [(0, "pass"), (0.01, "fault")])
def test_a_gradient_that_is_truly_zero_is_judged_by_its_noise(large, added, verdict):
    """One rounding that goes the other way changes much of what is left of it."""
    torch.manual_seed(0)
    x, bias = torch.randn(64, 8, 96), nn.Parameter(torch.randn(96))
    weight = nn.Parameter(torch.randn(96, 96) / 10)

    def loss():
        with torch.autocast("cpu", torch.bfloat16):
            keys = F.linear(x, weight, bias)
            return ((x @ keys.mT / 8).softmax(-1) @ x).float().square().mean()

    def spoil(step, found):
        found[(96,)].mul_(1.3 if step == 4 else 1).add_(added * (step > 4))

    with gradsan.watch(on_finding=lambda _: None) as watch:
        compiled = torch.compile(loss, backend=spoiled_by(spoil))
        for _ in range(12):
            compiled().backward()
    assert watch.report.verdict == verdict


SPOILS = {
    "five percent": (lambda found: found[BODY].mul_(1.06), "body.0.weight"),
    "the last row": (lambda found: found[TABLE][-1].add_(found[TABLE].norm() / 20), "table.weight"),
    "one NaN": (lambda found: found[TABLE][77, 3].fill_(torch.nan), "table.weight"),
}


@on_each_device
@pytest.mark.parametrize("name", SPOILS)
def test_a_lasting_fault_is_confirmed_once_in_the_steps_after_the_next_doubling(name, device):
    spoil, parameter = SPOILS[name]
    with mock.patch.object(backward, "_check_exactly", wraps=backward._check_exactly) as exact:
        report = watched(35, lambda step, found: step > 9 and spoil(found), device=device)
    ((verdict, step, tensors),) = findings(report)
    assert (verdict, tensors) == ("fault", [parameter]) and step in (17, 18)
    assert [len(call.args[1]) for call in exact.call_args_list] == [7, 7, 7, 1]
    assert not report.coverage.get("unfinished")


def test_the_worst_few_are_reported_first(large):
    def spoil(step, found):
        for gradient in found.values():
            gradient.mul_(1.5)

    told = []
    with gradsan.watch(on_finding=told.append) as watch:
        train(4, spoil)
    assert [(one.verdict, one.optimizer_step, len(one.tensors)) for one in told] == [
        ("fault", 1, 4)
    ]
    assert len(watch.report.findings[0].tensors) == 5 and large["copied"] == 2


def test_a_suspect_is_reported_although_its_second_opinions_run_out_of_time(large):
    def two_rounds(*args):
        yield from itertools.islice(rounds(*args), 2)
        raise OutOfTimeError("time is up")

    rounds, told = backward._rounds, []
    cut_short = mock.patch.object(backward, "_rounds", two_rounds)
    with cut_short, gradsan.watch(on_finding=told.append) as watch:
        train(4, lambda step, found: found[BODY].mul_(1.25))
    assert [(one.verdict, list(one.tensors)) for one in told] == [("warn", ["body.0.weight"])]
    assert "not confirmed" in told[0].message and watch.report.verdict == "inconclusive"


def test_a_fault_of_one_step_is_a_warning_about_that_step():
    report = watched(14, lambda step, found: step == 8 and found[BODY].mul_(1.25))
    assert findings(report) == [("warn", 8, ["body.0.weight"])] and report.verdict == "warn"
    (wrong,) = (one for one in report.tensors if one.verdict == "warn")
    assert wrong.error == pytest.approx(0.25, rel=0.05)
    assert "not confirmed" in report.findings[0].message


def test_a_slight_fault_of_every_other_call_comes_to_the_exact_check():
    report = watched(18, lambda step, found: step > 2 and step % 2 == 0 and found[BODY].mul_(1.03))
    assert findings(report) == [("warn", 16, ["body.0.weight"])]
    assert "not confirmed" not in report.findings[0].message


def test_a_gradient_that_has_grown_out_of_its_noise_is_not_excused_by_it(large):
    """Experts that start equal give their router nothing but noise at first."""
    torch.manual_seed(0)
    router = nn.Parameter(torch.randn(4, 32) / 6)
    experts = nn.Parameter(torch.randn(32, 32).repeat(4, 1, 1) / 6)

    def loss(x):
        with torch.autocast("cpu", torch.bfloat16):
            mixed = F.linear(x, router).softmax(-1)[..., None] * (x @ experts).transpose(0, 1)
            return (mixed.sum(1).float() - x.abs()).square().mean()

    optimizer = torch.optim.Adam([router, experts], 0.01)
    with gradsan.watch(on_finding=lambda _: None) as watch:
        backend = spoiled_by(lambda step, found: step > 20 and found[4, 32].zero_())
        compiled = torch.compile(loss, backend=backend)
        for _ in range(36):
            optimizer.zero_grad()
            compiled(torch.randn(64, 32)).backward()
            optimizer.step()
    assert [one[:2] for one in findings(watch.report)] == [("fault", 33)]


@pytest.mark.parametrize("seed", range(3))
def test_a_consistent_way_to_round_is_learnt(large, seed):
    """Eager kernels round the scaled logits in both passes, which moves a small loss a lot."""
    torch.manual_seed(seed)
    table, temperature = nn.Parameter(torch.randn(20, 32)), nn.Parameter(torch.tensor(1.01))

    def loss(ids):
        with torch.autocast("cpu", torch.bfloat16):
            return F.cross_entropy(F.linear(table[ids], table) * temperature / 3, ids)

    with gradsan.watch(every=1) as watch:
        compiled = torch.compile(loss, backend=spoiled_by(lambda step, found: None))
        for _ in range(30):
            compiled(torch.randint(20, (32,))).backward()
    assert watch.report.verdict == "pass" and large["copied"] <= 3


def test_a_suspicion_in_the_last_step_rules_out_a_pass():
    report = watched(9, lambda step, found: step == 8 and found[BODY].mul_(1.25))
    assert report.verdict == "inconclusive" and "body.0.weight looked wrong" in report.reason


@pytest.mark.every_torch
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.25, "inconclusive")])
def test_pieces_and_terms_give_the_same_projections(large, factor, verdict):
    """The room is less than two copies of the table's gradient."""

    def never_copying(subject, screening, copied, **how):
        return screen.foresee(subject, screening, 0, **how)

    with cramped(120_000) as meter, mock.patch.object(listener, "foresee", never_copying):
        report = watched(1, lambda step, found: found[TABLE].mul_(factor))
    assert (report.verdict, large["copied"]) == (verdict, 0)
    assert factor == 1 or "table.weight looked wrong" in report.reason
    assert meter.actions["YIELD_PIECE"]


def test_a_room_that_has_proved_too_large_is_not_tried_again(large):
    def run_within_a_cap(self, *args, **kwargs):
        budgets.append(self._room.budget)
        if self._room.budget > 8_000_000:
            raise torch.OutOfMemoryError("none is left")
        return run(self, *args, **kwargs)

    run, budgets = replay.Replay.run, []
    capped = mock.patch.object(replay.Replay, "run", run_within_a_cap)
    with cramped(10_000_000), capped, gradsan.watch() as watch:
        train(17, lambda step, _: step == 4 and budgets.clear())
    assert (watch.report.verdict, large["copied"]) == ("pass", 0)
    assert len(budgets) >= 2 and max(budgets) < 8_000_000


def test_split_rounding_that_begins_late_is_found_with_its_cause():
    def loss(x, weight, bias, offset):
        with torch.autocast("cpu", torch.bfloat16):
            first, second = (F.conv2d(x, one, padding=1).permute(0, 2, 3, 1) for one in weight)
            logits = (0.9 * first + 1.1 * second).flatten(0, 2) + (bias + offset).bfloat16()
            shifted = logits.float() - offset
            return (shifted.exp().sum(1).log() - shifted[:, 3]).mean()

    torch.manual_seed(0)
    x = torch.randn(4, 16, 8, 8).contiguous(memory_format=torch.channels_last)
    weight, bias = (
        nn.Parameter(0.15 * torch.randn(2, 128, 16, 3, 3)),
        nn.Parameter(torch.randn(128)),
    )
    hazards, compiled = [], torch.compile(loss)
    with gradsan.watch(on_finding=lambda _: None, on_hazard=hazards.append) as watch:
        for step in range(20):
            compiled(x, weight, bias, torch.tensor(1000.0 * (step > 9))).backward()
    (found,) = watch.report.findings
    assert (found.verdict, found.mechanism, found.step) == ("fault", "split-rounding", 17)
    assert "logits" in found.source and len(hazards) == 1


def test_a_graph_whose_backward_calls_a_custom_operator_is_copied(large):
    calls = []

    @torch.library.custom_op("screened::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        calls.append(None)
        return 2 * x

    twice.register_fake(torch.empty_like)
    twice.register_autograd(lambda ctx, gradient: twice(gradient))
    weight = torch.randn(8, requires_grad=True)
    with gradsan.watch(trust=["screened::twice"]) as watch:
        torch.compile(lambda: twice(weight.sin()).sum(), backend="aot_eager")().backward()
    assert (watch.report.verdict, large["copied"], len(calls)) == ("pass", 1, 2)


@on_each_device
@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.complex64]
)
def test_a_projection_follows_positions_in_any_layout(dtype, device):
    torch.manual_seed(0)
    whole = torch.randn(300, 7, 901, dtype=dtype, device=device).permute(2, 0, 1)
    other = (whole + torch.randn_like(whole) / 10).contiguous()
    basis = Basis(3)
    reference, pieces, value = Projections(basis), Projections(basis, 0), Projections(basis)
    reference.add("key", whole.shape, None, whole)
    everything = slice(0, 901), slice(0, 7)
    for rows in (slice(0, 13), slice(13, 300)):
        box = everything[0], rows, everything[1]
        pieces.add("key", whole.shape, box, whole[box] if rows.start else whole[box].contiguous())
    value.add("key", whole.shape, None, other)
    for one in (reference, pieces, value):
        one.flush()
    estimate = value.against(reference, "key")
    assert pieces.against(reference, "key").error < 1e-6
    assert estimate.error == pytest.approx(stats_of(other, whole).error, rel=0.2)


@pytest.mark.parametrize(("error", "verdict"), [(0, "pass"), (0.25, "fault")])
def test_a_pass_is_copied_where_a_screen_has_no_room(large, error, verdict):
    def spoil(step, found):
        found[BODY].mul_(1 + error)

    tiny = Room(20_000, 20_000)
    within = mock.Mock(side_effect=lambda _, work, failures: work(tiny))
    with mock.patch.multiple(screen, within_room=within, room_on=lambda _: tiny):
        report = watched(2, spoil)
    assert (report.verdict, large["copied"], within.call_count) == (verdict, 2, 1)
