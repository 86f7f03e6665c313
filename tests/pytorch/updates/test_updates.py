"""The `update` check."""

import functools

import pytest
import torch
from eager import assert_all_judged, only_finding, spoiled, train, watched
from torch import nn, optim

pytestmark = pytest.mark.every_torch


def fit(make, dtype=torch.float32, device="cpu", steps=3):
    layer = nn.Linear(40, 20).to(device, dtype)
    inputs = functools.partial(torch.randn, 8, 40, device=device, dtype=dtype)
    return train(lambda: layer(inputs()).float().square().mean(), layer, steps, make)


FOREACH = (
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adamax",
    "ASGD",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
)
OPTIMIZERS = {name: functools.partial(getattr(optim, name), foreach=True) for name in FOREACH} | {
    "fused AdamW": functools.partial(optim.AdamW, lr=1e-6, amsgrad=True, fused=True),
    "fused SGD": functools.partial(optim.SGD, momentum=0.9, weight_decay=0.1, fused=True),
    "Nesterov": functools.partial(optim.SGD, momentum=0.9, nesterov=True, foreach=True),
    "a tensor as the rate": lambda weights: optim.Adam(weights, torch.tensor(0.01), maximize=True),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_right_step_passes(name, device):
    report = watched(fit, OPTIMIZERS[name], torch.float32, device)
    assert_all_judged(report, 2)
    assert [one["runs"] for one in report["checks"] if one["name"] == "update"] == [3]


@pytest.mark.parametrize(("place", "wrong"), [(0, "weight"), (2, "exp_avg of weight")])
def test_a_wrong_tail_of_a_fused_step(place, wrong):
    def spoil(_, *lists):
        lists[place][0].view(-1)[-3:] *= 1.5

    with spoiled("_fused_adamw_", spoil):
        report = watched(fit, functools.partial(optim.AdamW, fused=True))
    finding = only_finding(report)
    assert (finding["verdict"], finding["mechanism"], finding["step"]) == (
        "fault",
        "wrong-update",
        0,
    )
    assert (finding["tensors"], finding["source"]) == ([wrong], "optimizer.step()")


def test_a_fused_step_under_a_scaler():
    def job():
        layer, scaler = nn.Linear(4, 4), torch.amp.GradScaler("cpu")
        optimizer = optim.Adam(layer.parameters(), fused=True)
        for step in range(4):
            scaler.scale(layer(torch.randn(4)).sum() * (1 if step else torch.inf)).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    assert_all_judged(watched(job), 2)


def test_half_precision_weights_that_lose_their_update():
    finding = only_finding(watched(fit, lambda one: optim.Adam(one, 1e-5), torch.bfloat16))
    assert (finding["verdict"], finding["mechanism"]) == ("warn", "lost-update")
    assert 90 < int(finding["message"].split()[0]) <= 100
    assert_all_judged(watched(fit, lambda one: optim.Adam(one, 1e-2), torch.bfloat16), 2)


def test_the_first_steps_of_a_warm_up_draw_no_warning():
    def make(weights):
        optimizer = optim.Adam(weights, 1e-7)
        optimizer.zero_grad = lambda: (
            optim.Adam.zero_grad(optimizer) or optimizer.param_groups[0].update(lr=1e-2)
        )
        return optimizer

    assert_all_judged(watched(fit, make, torch.bfloat16), 2)


def test_an_optimizer_of_the_users_own_is_named_and_blocks_nothing():
    class Halving(optim.SGD):
        def step(self):
            super().step()
            self.param_groups[0]["params"][0].data /= 2

    report = watched(fit, Halving)
    assert_all_judged(report, 2)
    assert any("Halving" in note for note in report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize("factor", [1.0, 1.5])
def test_a_compiled_step(fresh_compiler, factor):
    def backend(graph, examples):
        def run(*args):
            before = weights[0].detach().clone()
            results = graph(*args)
            weights[0].data.lerp_(before, 1 - factor)
            return results

        return run

    def make(given):
        torch.compiler.reset()
        weights[:], optimizer = given, optim.Adam(given, 0.01)
        optimizer.step = torch.compile(optimizer.step, backend=backend)
        return optimizer

    weights = []
    report = watched(fit, make)
    assert any(one["name"] == "update" and one["ran"] for one in report["checks"])
    assert [one["mechanism"] for one in report["findings"]] == ["wrong-update"] * (factor != 1)
