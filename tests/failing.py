"""Makes one of gradsan's checks fail, and has a healthy program on which each of them runs."""

import contextlib
import itertools
from unittest import mock

import torch

from gradsan.base.shield import deferring_signals, tick
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.kernels.probes import Probes
from gradsan.pytorch.operators import judging
from gradsan.pytorch.steps.sums import Sums
from gradsan.pytorch.updates import plain

# What stands for each check of eager code, and for the hooks that serve them.
_METHODS = {
    "kernel": (Probes, "facts"),
    "operator": (judging, "judge"),
    "update": (plain, "plain_step"),
    "step": (Sums, "judge"),
    "hooks": (training, "nodes_under"),
}


def failed():
    raise ZeroDivisionError("planted")


def time():
    with deferring_signals(seconds=-1):
        tick()


def memory():
    raise MemoryError


@contextlib.contextmanager
def failing(check, fail, on=lambda attempt: True):
    """`fail` is called in place of the check, `on` some of its attempts, which count from 0."""
    attempts = itertools.count()
    original = CHECKS[check].run if check in CHECKS else getattr(*_METHODS[check])

    def run(*args, **keywords):
        return fail() if on(next(attempts)) else original(*args, **keywords)

    if check in CHECKS:
        patch = mock.patch.dict(CHECKS, {check: CHECKS[check]._replace(run=run)})
    else:
        patch = mock.patch.object(*_METHODS[check], run)
    with patch:
        yield


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, tangent):
        return 3 * ctx.saved_tensors[0] ** 2 * tangent


def program():
    """A compiled graph, and a kernel outside it."""
    inner = torch.compile(lambda w: w.sin(), backend="aot_eager")
    cube = torch.compiler.disable(Cube.apply)
    return lambda w: cube(inner(w)).sum(), (torch.nn.Parameter(torch.linspace(0.2, 1, 4)),)


def train(steps=3):
    function, weights = program()
    optimizer = torch.optim.SGD(weights, lr=0.01)
    for _ in range(steps):
        function(*weights).backward()
        optimizer.step()
        optimizer.zero_grad()
