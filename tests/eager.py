"""Small eager jobs under a watch, and faults to plant in PyTorch's own kernels."""

import contextlib
import warnings

import torch
from conftest import validated

import gradsan


def train(loss, parameters, steps=2, make=lambda weights: torch.optim.SGD(weights, 0.01)):
    """`parameters` are a module's, or a list. Returns them as trained."""
    is_module = isinstance(parameters, torch.nn.Module)
    weights = list(parameters.parameters() if is_module else parameters)
    optimizer = make(weights)
    for _ in range(steps):
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()
    return [one.detach().clone() for one in weights]


def watched(job, *args, repeats=True, **options):
    """The report, once the job is seen to get the same with and without a watch."""
    torch.manual_seed(0)
    plain = job(*args), torch.rand(1)
    torch.manual_seed(0)
    with gradsan.watch(on_finding=lambda _: None, **options) as watch:
        result = job(*args)
    if repeats:
        torch.testing.assert_close((result, torch.rand(1)), plain, rtol=0, atol=0, equal_nan=True)
    return validated(watch.report.to_dict())


def assert_all_judged(report, count=None):
    coverage = report["coverage"]
    assert report["verdict"] == "pass", (report["reason"], report["findings"])
    assert coverage["judged"] == coverage["gradients"] == (count or coverage["gradients"]) > 0


def only_finding(report):
    (finding,) = report["findings"]
    return finding


@contextlib.contextmanager
def spoiled(name, spoil, key="CPU"):
    """That kernel of ATen gives `spoil(result, *args)`."""
    original = torch.library.get_kernel(f"aten::{name}", key)

    def kernel(keys, *args, **kwargs):
        return spoil(original.call_boxed(keys, *args, **kwargs), *args)

    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl(name, kernel, key, with_keyset=True)
        yield
