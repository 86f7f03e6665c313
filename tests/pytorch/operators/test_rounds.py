"""A long eager job has its operators and its update judged throughout, a slice at a time."""

import collections
import time

import pytest
import torch
import torch.nn.functional as F
from conftest import validated
from eager import assert_all_judged, spoiled
from torch import nn

import gradsan
from gradsan.pytorch.operators import judging

LATE, LAST = 1100, 1 << 16


class Widening(nn.Sequential):
    """Each layer's calls differ from all others."""

    def __init__(self, depth):
        super().__init__(*(nn.Linear(4 + k, 5 + k) for k in range(depth)))

    def forward(self, x):
        for layer in self:
            x = F.softplus(layer(x))
        return x.mean()


def train_until(is_done, batch=lambda step: 4, depth=6):
    """`is_done` gets the step and the findings so far. Returns the report."""
    model, findings = Widening(depth), []
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    with gradsan.watch(on_finding=findings.append) as watch:
        for step in range(LAST):
            if is_done(step, findings):
                break
            model(torch.randn(batch(step), 4)).backward()
            optimizer.step()
            optimizer.zero_grad()
    return validated(watch.report.to_dict())


def spoil_one_layer(result, tangent, *_):
    return result * 1.25 if tangent.shape[1] == 9 and tangent.itemsize == 4 else result


def spoil_the_last_weight(_, weights, *others):
    weights[-1].mul_(1.01)


@pytest.mark.parametrize(
    ("kernel", "spoil", "check"),
    [
        ("softplus_backward", spoil_one_layer, "operator"),
        ("_fused_adamw_", spoil_the_last_weight, "update"),
    ],
)
def test_a_fault_that_starts_late_is_reported(kernel, spoil, check):
    steps = []

    def is_done(step, findings):
        steps[:] = [step]
        return bool(findings)

    with spoiled(
        kernel, lambda result, *args: spoil(result, *args) if steps[0] >= LATE else result
    ):
        report = train_until(is_done)
    (finding,) = report["findings"]
    assert (finding["check"], finding["verdict"]) == (check, "fault") and finding["step"] > LATE


@pytest.mark.parametrize("batch", [lambda step: 4, lambda step: 4 + step], ids=["fixed", "growing"])
def test_a_round_judges_a_slice_and_the_next_goes_on(monkeypatch, batch):
    judged, steps, judge = collections.defaultdict(set), [], judging.judge

    def counted(call, *args):
        judged[steps[-1]].add((call.name, call.shapes[call.varied[0]][0][-1]))
        time.sleep(0.005)  # So that no machine gets through them all in one slice.
        return judge(call, *args)

    def is_done(step, _):
        steps.append(step)
        later = [calls for at, calls in judged.items() if at > 2]
        return step > 2 and set().union(*later) == judged[0]

    monkeypatch.setattr(judging, "judge", counted)
    assert_all_judged(train_until(is_done, batch, depth=16), 32)
    assert steps[-1] < LAST - 1 and 0 < len(judged[4]) < len(judged[0])
