"""A job cannot tell that its operators are heard."""

import copy
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from eager import assert_all_judged, train, watched
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import _get_current_dispatch_mode
from torch.utils.flop_counter import FlopCounterMode

import gradsan
from gradsan.pytorch.internals.hooks import operators

pytestmark = pytest.mark.every_torch


class Own(torch.Tensor):
    pass


def warned(x):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        x[:1].var()
    return [(one.filename, one.lineno) for one in caught]


def counted(x):
    with FlopCounterMode(display=False) as mode:
        (x[None] @ x[:, None] * 2).sum().backward()
    return mode.get_total_flops()


def twice(x):
    """Under a mode, these take other paths."""
    loss = x.cumprod(0).sum() + x.prod() + torch.linalg.det(x.outer(x) + torch.eye(3))
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), x)[0].tolist()


ACTS = {
    "subclasses": lambda x: (Own(np.ones(2)), Own([1.0]), x.as_subclass(Own) * 2),
    "a new module": lambda x: copy.deepcopy(torch.nn.LazyLinear(2))(x),
    "numbers": lambda x: torch.where(x > 0, x, 0.5).half() ** 2 / 3 - 1,
    "transforms": lambda x: torch.func.grad(lambda y: torch.vmap(torch.sin)(y * 2).sum())(x),
    "tracing": lambda x: make_fx(lambda y: y * y.shape[0] + 1, tracing_mode="symbolic")(x).code,
    "the modes": lambda x: _get_current_dispatch_mode(),
    "an error": lambda x: x[5],
    "a warning": warned,
    "a mode": counted,
    "a second order": twice,
}


@pytest.mark.parametrize("name", ACTS)
def test_it_goes_as_without_a_watch(name):
    def outcome():
        torch.manual_seed(0)
        try:
            return repr(ACTS[name](torch.randn(3, requires_grad=True)))
        except IndexError as error:
            return repr(error)

    plain = outcome()
    with gradsan.watch(every=1):
        assert outcome() == plain
        assert operators.hears_this_thread()


@pytest.mark.slow
@pytest.mark.real_process
def test_dynamo_can_be_imported_meanwhile():
    program = """if True:
        import gradsan, torch
        made = torch.Tensor._make_subclass
        with gradsan.watch():
            from torch._dynamo.trace_rules import _polyfilled_function_ids as known
        assert id(made) in known"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_other_threads_run_during_an_operator():
    ticks, done, matrix = [], threading.Event(), torch.ones(1500, 1500)

    def tick():
        while not done.wait(0.001):
            ticks.append(time.perf_counter())

    with gradsan.watch():
        (thread := threading.Thread(target=tick)).start()
        start, _, end = time.perf_counter(), matrix @ matrix, time.perf_counter()
        done.set()
        thread.join()
    quarter = (end - start) / 4
    assert any(start + quarter < one < end - quarter for one in ticks)


@pytest.mark.slow
def test_dynamo_compiles_what_it_did_and_the_code_between_its_graphs_is_heard(fresh_compiler):
    def job():
        torch.compiler.reset()
        counters.clear()
        layer = torch.nn.Linear(4, 4)

        def loss(x):
            hidden = layer(x).sin()
            return hidden[hidden > 0].cos().sum()

        compiled = torch.compile(loss, backend="aot_eager")
        weights = train(lambda: compiled(torch.ones(2, 4)), layer, 6)
        return weights, dict(counters["frames"]), counters["stats"]["unique_graphs"]

    report = watched(job)
    assert_all_judged(report, 2)
    assert any(one["name"] == "operator" and one["ran"] for one in report["checks"])
