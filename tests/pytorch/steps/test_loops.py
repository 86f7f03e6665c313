"""Slips in a training loop, each beside a healthy loop that looks like it."""

import itertools
import json
import linecache

import pytest
import torch
from conftest import ROOT
from processes import torchrun
from torch import nn
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.core.pace import Expense, Pace

pytestmark = [pytest.mark.every_torch, pytest.mark.usefixtures("fresh_compiler")]


def network():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))


def loss_of(model):
    return model(torch.randn(16, 8)).square().mean()


def watched(job, *args):
    """The report, once the job is seen to get the same with and without a watch."""
    torch.manual_seed(0)
    plain = job(*args)
    torch.manual_seed(0)
    with gradsan.watch(on_finding=lambda _: None) as watch:
        result = job(*args)
    torch.testing.assert_close(result, plain, rtol=0, atol=0, equal_nan=True)
    return watch.report


def found(job, *args):
    """Each finding's verdict and mechanism, and the comment on its line."""
    report = watched(job, *args)
    assert "did not finish" not in str(report)
    lines = (linecache.getline(one.file, one.line) for one in report.findings)
    return [
        (one.verdict, one.mechanism, line.partition("# ")[2].strip())
        for one, line in zip(report.findings, lines, strict=True)
    ]


def compiled(model):
    torch.compiler.reset()
    return torch.compile(model, backend="aot_eager")


def eager(model):
    return model


def spoilt(at, wrap=eager, update=None, device="cpu"):
    model = network().to(device)
    forward, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.01)
    update = update(optimizer) if update else optimizer.step
    for step in range(12):
        loss = forward(torch.randn(16, 8, device=device)).square().mean()
        loss = loss + (model[0].bias * (step != at)).square().sum().sqrt()
        loss.backward()  # backward
        update()
        optimizer.zero_grad()
    return model.state_dict()


def by_hand(optimizer):
    optimizer.param_groups, held = [], optimizer.param_groups[0]["params"]

    def update_and_clear():
        for one in held:
            one.data -= 0.01 * one.grad
            one.grad = None

    return update_and_clear


@pytest.mark.parametrize("at", [0, 7])
@pytest.mark.parametrize(
    ("wrap", "update"),
    [
        (eager, None),
        (compiled, None),
        (eager, lambda optimizer: torch.compile(optimizer.step, backend="eager")),
        (eager, by_hand),
    ],
    ids=["eager", "compiled", "compiled optimizer", "no optimizer"],
)
def test_a_step_that_makes_nan(at, wrap, update):
    report = watched(spoilt, at, wrap, update)
    (finding,) = (one for one in report.findings if one.mechanism == "non-finite-weights")
    assert (report.verdict, finding.tensor, finding.optimizer_step) == ("fault", "0.bias", at)
    assert "# backward" in linecache.getline(finding.file, finding.line)


def test_nan_in_the_last_step_of_a_model_that_is_then_dropped():
    assert found(spoilt, 11) == [("fault", "non-finite-weights", "backward")]


@pytest.mark.gpu
@pytest.mark.parametrize("at", [0, 7])
def test_nan_on_a_gpu(at):
    report = watched(spoilt, at, eager, None, "cuda")
    assert [(one.tensor, one.optimizer_step) for one in report.findings] == [("0.bias", at)]
    assert report.environment["device"].startswith("cuda")


def test_nan_late_in_a_long_job_whose_model_is_dropped(monkeypatch):
    monkeypatch.setattr(Pace, "can_afford", lambda _, expense: expense != Expense.SCANS)

    def job(dtype):
        weight = nn.Parameter(torch.ones(4, dtype=dtype))
        optimizer = torch.optim.SGD([weight], 0.01)
        for step in range(12):
            optimizer.zero_grad()
            (weight * (torch.nan if step == 9 else 1)).abs().sum().backward()
            optimizer.step()

    for dtype in (torch.float32, torch.complex64):
        (finding,) = watched(job, dtype).findings
        assert finding.verdict == "fault" and "Between steps 5 and 11" in finding.message


def test_nan_that_spreads_is_followed():
    assert len(watched(spoilt, 3).findings[0].tensors) == 4


def test_an_update_that_overflows():
    def job():
        weight = nn.Parameter(torch.ones(4, dtype=torch.float16))
        optimizer = torch.optim.Adam([weight])
        (1e-4 * weight).sum().backward()
        optimizer.step()  # step

    assert found(job) == [("fault", "non-finite-weights", "step")]


@pytest.mark.parametrize("fused", [False, True])
def test_a_skipped_step_and_a_mask_of_infinities_are_no_fault(fused):
    def job():
        model, mask = network(), nn.Parameter(torch.tensor([0, 0, 0, -torch.inf]))
        optimizer = torch.optim.SGD([*model.parameters(), mask], 0.01, fused=fused)
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)
        for step in range(12):
            with torch.autocast("cpu", torch.float16):
                loss = (model(torch.randn(16, 8)) + mask).softmax(1).square().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            if step == 2:
                mask.data[0] = -torch.inf
        assert scaler.get_scale() < 2.0**24
        return model.state_dict()

    assert not found(job)


def cleared(until, set_to_none, wrap=eager):
    model = network()
    forward, optimizer = wrap(model), torch.optim.AdamW(model.parameters())
    for step in range(8):
        loss_of(forward).backward()
        if step < until:
            optimizer.zero_grad(set_to_none)  # early
        optimizer.step()
        optimizer.zero_grad(set_to_none)
    return model.state_dict()


@pytest.mark.parametrize("set_to_none", [True, False])
def test_gradients_that_are_cleared_before_the_step(set_to_none):
    for wrap in (eager, compiled):
        assert found(cleared, 8, set_to_none, wrap) == [("warn", "cleared-gradients", "early")]
    assert not found(cleared, 6, set_to_none)


class Sign(torch.optim.Optimizer):
    """Does what it is told to each gradient, once it has used that."""

    def __init__(self, parameters, afterwards):
        super().__init__(parameters, {})
        self.afterwards = afterwards

    def step(self):
        for one in self.param_groups[0]["params"]:
            one.data -= 0.01 * one.grad.sign()
            self.afterwards(one)


def uncleared(make, wrap=eager, steps=5):
    model = network()
    forward, optimizer = wrap(model), make(model.parameters())
    for _ in range(steps):
        for _ in range(2):
            loss_of(forward).backward()
        optimizer.step()  # step
    return model.state_dict()


def test_gradients_that_are_never_cleared():
    warning = [("warn", "uncleared-gradients", "step")]
    assert found(uncleared, torch.optim.AdamW) == warning
    assert found(uncleared, torch.optim.SGD, compiled) == warning
    assert found(uncleared, torch.optim.SGD, eager, 2) == warning


def test_gradients_that_are_no_longer_cleared_or_are_mostly_0():
    def job(first_uncleared):
        model = nn.Embedding(50_000, 4)
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(20):
            model(torch.tensor([step])).sum().backward()
            optimizer.step()  # step
            if step < first_uncleared:
                model.weight.grad.data.zero_()

    assert found(job, 0) == found(job, 6) == [("warn", "uncleared-gradients", "step")]
    assert not found(job, 20)


@pytest.mark.parametrize("assigns", [False, True])
def test_a_stale_gradient_that_is_replaced_before_the_step(assigns):
    def job():
        model, mix = network(), nn.Parameter(torch.ones(4))
        inner, outer = torch.optim.SGD(model.parameters(), 0.1), torch.optim.Adam([mix])
        for _ in range(4):
            (gradient,) = torch.autograd.grad(loss_of(lambda x: model(x) * mix), [mix])
            mix.grad = gradient if assigns or mix.grad is None else mix.grad.copy_(gradient)
            outer.step()
            inner.zero_grad()
            loss_of(lambda x: model(x) * mix).backward()
            inner.step()

    assert not found(job)


def test_a_sweep_whose_last_model_is_gone_before_a_step_is_due(monkeypatch):
    monkeypatch.setattr(Pace, "can_afford", lambda _, expense: expense != Expense.SCANS)

    def job(scales):
        for scale in scales:
            model = nn.Linear(8, 16_384)
            optimizer = torch.optim.Adam(model.parameters())
            for _ in range(2):
                optimizer.zero_grad()
                (scale * loss_of(model)).backward()  # backward
                optimizer.step()
            del model, optimizer

    assert found(job, [1, 1, 1, 1, torch.nan]) == [("fault", "non-finite-weights", "backward")]
    assert not found(job, [1] * 5)


def test_a_step_gets_its_own_arguments():
    class Odd(torch.optim.Optimizer):
        def step(self, closure=None, model=()):
            closure.scale = 0.5
            closure()
            for layer in model[::2]:
                layer.weight.data -= layer.weight.grad

    def job():
        model = network()

        def closure():
            model.zero_grad()
            (closure.scale * loss_of(model)).backward()

        closure.scale = 1
        Odd(model.parameters(), {}).step(closure, model)
        return model.state_dict()

    assert not found(job)


@pytest.mark.parametrize(
    "afterwards",
    [
        lambda one: setattr(one, "grad", None),
        lambda one: one.grad.zero_(),
        lambda one: one.grad.mul_(0.9),
        lambda one: None,
    ],
    ids=["drops", "zeroes", "decays", "keeps"],
)
def test_an_optimizer_that_sees_to_its_gradients(afterwards):
    assert not found(uncleared, lambda parameters: Sign(parameters, afterwards))


def test_a_warm_up_from_0_and_a_critic_that_is_frozen_in_turn():
    def job():
        maker, critic = network(), nn.Linear(4, 1)
        optimizers = [torch.optim.AdamW(one.parameters(), 0.0) for one in (maker, critic)]
        for step in range(6):
            critic.requires_grad_(True)
            optimizers[1].zero_grad(set_to_none=False)
            critic(maker(torch.randn(4, 8)).detach()).square().sum().backward()
            critic.requires_grad_(step % 2 == 0)
            optimizers[1].step()
            optimizers[0].zero_grad(set_to_none=False)
            critic(maker(torch.randn(4, 8))).sum().backward()
            optimizers[0].step()
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = 0.01 * (step > 2)
        return maker.state_dict()

    assert not found(job)


def frozen(at, set_to_none):
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(9):
        model[0].requires_grad_(step < at)
        loss_of(model).backward()
        optimizer.step()  # step
        optimizer.zero_grad(set_to_none)
    return model.state_dict()


@pytest.mark.parametrize("at", [2, 6])
def test_a_frozen_weight_that_moves(at):
    assert found(frozen, at, False) == [("warn", "frozen-weights-move", "step")]
    assert not found(frozen, at, True)


class Detaching(nn.Module):
    def __init__(self):
        super().__init__()
        self.block, self.head = nn.Linear(8, 8), nn.Linear(8, 1)

    def forward(self, x):
        hidden = x + self.block(x).tanh().detach()  # cut
        return self.head(hidden)


def trained(make, wrap):
    model = make()
    forward, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(4):
        loss_of(forward).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.state_dict()


def test_a_detach_is_found_at_its_line_whatever_has_been_compiled():
    def partly(model):
        model.head.forward = compiled(model.head.forward)
        return model

    for wrap in (eager, compiled, partly, eager):
        assert found(trained, Detaching, wrap) == [("warn", "no-gradient", "cut")]


def test_a_block_without_gradients_is_left_alone_when_compiled():
    class Teaching(Detaching):
        def forward(self, x):
            with torch.no_grad():
                hidden = self.block(x)
            return self.head(hidden)

    assert watched(trained, Teaching, compiled).verdict == "pass"


def test_gradients_that_the_engine_gives_unheard_block_a_pass():
    def job(directly):
        model = network()
        forward, optimizer = compiled(model), torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(3):
            loss, engine = loss_of(forward), torch.autograd.Variable._execution_engine
            if directly:
                engine.run_backward((loss,), (torch.ones(()),), False, False, (), True, True)
            else:
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    report = watched(job, True)
    assert report.verdict == "inconclusive" and "engine" in report.reason
    assert report.coverage["step_counts"]["seen"] == 3
    assert watched(job, False).verdict == "pass"


def test_steps_for_skipped_batches_block_no_pass():
    def job():
        model = network()
        forward, optimizer = compiled(model), torch.optim.AdamW(model.parameters())
        for step in range(8):
            if step not in (4, 5, 6):
                loss_of(forward).backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

    assert watched(job).verdict == "pass"


def test_one_optimizer_that_takes_each_group_in_turn_takes_one_step():
    def job():
        model = network()
        groups = [{"params": layer.parameters()} for layer in model[::2]]
        forward, optimizer = compiled(model), torch.optim.SGD(groups, 0.01)
        for _ in range(5):
            loss_of(forward).backward()
            everything = optimizer.param_groups
            for group in everything:
                optimizer.param_groups = [group]
                optimizer.step()
            optimizer.param_groups = everything
            optimizer.zero_grad()

    report = watched(job)
    assert (report.verdict, report.coverage["step_counts"]["seen"]) == ("pass", 5)


@pytest.mark.parametrize("way", ["hook", "subclass"])
@pytest.mark.parametrize("clears", [False, True])
def test_master_copies_that_get_their_gradients_inside_the_step(way, clears):
    def job():
        model = network().bfloat16()
        masters = [nn.Parameter(one.detach().float()) for one in model.parameters()]
        pairs = list(zip(model.parameters(), masters, strict=True))

        def hand_over(*_):
            for one, master in pairs:
                master.grad, one.grad = one.grad.float(), None

        def hand_back(*_):
            for one, master in pairs:
                one.data.copy_(master)
                master.grad = None if clears else master.grad

        class WithMasters(torch.optim.AdamW):
            def step(self):
                hand_over(), super().step(), hand_back()

        optimizer = (torch.optim.AdamW if way == "hook" else WithMasters)(masters)
        if way == "hook":
            optimizer.register_step_pre_hook(hand_over)
            optimizer.register_step_post_hook(hand_back)
        for _ in range(4):
            model(torch.randn(4, 8).bfloat16()).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
        return model.state_dict()

    assert not found(job)


def test_a_scaler_with_methods_of_its_own():
    def job(unscales):
        class Scaler(torch.amp.GradScaler):
            def scale(self, outputs):
                self._lazy_init_scale_growth_tracker(outputs.device) if self._scale is None else 0
                return outputs * self._scale

        model, scaler = network(), Scaler("cpu")
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        scaler.scale(loss_of(model)).backward()
        if unscales:
            scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # clip
        scaler.step(optimizer)

    assert found(job, False) == [("fault", "clipped-while-scaled", "clip")]
    assert not found(job, True)


def test_a_gradient_with_a_dtype_of_its_own():
    def job(weights, gradients):
        weight = nn.Parameter(torch.ones(64, dtype=weights))
        weight.grad_dtype = gradients
        optimizer = torch.optim.SGD([weight], 0.0)
        for _ in range(600):
            (weight * (1 + 0.1 * torch.rand(64)).to(weights)).sum().backward()  # backward
        optimizer.step()

    fault = [("fault", "narrow-accumulation", "backward")]
    assert found(job, torch.float32, torch.bfloat16) == fault
    assert not found(job, torch.bfloat16, torch.float32)


def test_a_checkpoint_that_logs_a_value_and_then_writes_to_it():
    def job(redraws):
        model, logged = nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8)), []
        model[0].register_forward_hook(lambda module, args, output: logged.append(output.std()))
        mask = torch.ones(16, 8)

        def block(x):
            return model(x) * (mask.copy_(next(redraws)) if redraws else mask)

        checkpoint(block, torch.randn(16, 8), use_reentrant=False).sum().backward()  # checkpoint

    assert not found(job, None)
    masks = itertools.cycle(torch.rand(2, 16, 8).round())
    assert found(job, masks) == [("fault", "recompute-differs", "checkpoint")]


@pytest.mark.slow
def test_closures_shards_and_a_sharded_scaler_on_two_ranks(tmp_path):
    done = torchrun(ROOT / "tests/scripts/steps_on_two_ranks.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert {name: mechanisms for name, mechanisms in found.items() if mechanisms} == {
        "closure, bypassed": ["unsynced-replicas"],
        "shards, many passes": ["narrow-accumulation"],
        "sharded scaler, clipped too early": ["clipped-while-scaled"],
    }
