"""Healthy programs that keep state, of the kinds that a check must put back or see through."""

import dataclasses
import random

import numpy as np
import pytest
import torch
from torch import nn

import gradsan

QUICK = {"backend": "aot_eager"}
PROGRAMS = []


def program(make):
    PROGRAMS.append(make)
    return make


@program
def counter_in_a_buffer(layer):
    layer.register_buffer("count", torch.zeros(()))

    def step(x):
        layer.count += 1
        return layer(x) + layer.count

    return torch.compile(step, **QUICK)


@program
def weights_frozen_in_turn(layer):
    compiled = torch.compile(lambda x, w: layer(x).tanh() * w, **QUICK)
    scale = torch.ones(8, requires_grad=True)

    def step(x):
        layer.requires_grad_(False)
        frozen = compiled(x, scale)
        layer.requires_grad_(True)
        return frozen + compiled(x, scale)

    return step


@program
def whole_step_with_an_optimizer(layer):
    compiled = torch.compile(lambda x: layer(x).tanh().square().mean(), **QUICK)
    optimizer = torch.optim.AdamW(layer.parameters())

    def step(x):
        loss = compiled(x)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


@program
def generators_of_its_own(layer):
    compiled = torch.compile(lambda x: layer(x).tanh(), **QUICK)
    generators = (random.Random(0), np.random.default_rng(0), np.random.RandomState(0))
    return lambda x: compiled(x * sum(one.random() for one in generators))


@program
def partly_filled_cache(layer):
    def step(x):
        layer.cache = torch.empty(64, 8)
        layer.cache[:4] = layer(x).detach()
        return layer(x)

    return torch.compile(step, **QUICK)


@program
def parameter_made_by_the_first_call(layer):
    compiled = torch.compile(lambda x, gain: layer(x) * gain, **QUICK)

    def step(x):
        if not hasattr(layer, "gain"):
            layer.gain = nn.Parameter(torch.ones(8))
        return compiled(x, layer.gain)

    return step


@dataclasses.dataclass(slots=True)
class Result:
    value: torch.Tensor


@program
def result_with_slots_and_a_meta_tensor(layer):
    layer.template = torch.empty(3, device="meta")
    compiled = torch.compile(lambda x: layer(x).tanh(), **QUICK)
    return lambda x: Result(compiled(x))


@program
def compiled_code_that_goes_unused(layer):
    layer.idle = torch.compile(nn.Tanh())
    return lambda x: layer(x).tanh()


@program
def norm_under_autocast_without_inductor(layer):
    norm = nn.LayerNorm(8)

    def step(x):
        with torch.autocast("cpu", torch.bfloat16):
            return norm(layer(x))

    return torch.compile(step, **QUICK)


@pytest.mark.parametrize("make", PROGRAMS, ids=lambda make: make.__name__)
def test_it_passes_with_no_loss_of_power(make):
    torch.manual_seed(0)
    report = gradsan.check(make(nn.Linear(8, 8)), (torch.randn(4, 8),))
    assert report.verdict == "pass", str(report)
    assert all(check.ran for check in report.checks), str(report)
    assert max(tensor.floor for tensor in report.tensors) < 0.05


def test_a_program_that_cannot_repeat_is_no_fault():
    compiled = torch.compile(lambda w, x: (w * x).tanh(), **QUICK)
    batches = iter(torch.randn(7, 8))
    weight = torch.ones(8, requires_grad=True)
    report = gradsan.check(lambda w: compiled(w, next(batches)), (weight,))
    assert report.verdict == "inconclusive" and "iterator" in report.reason
