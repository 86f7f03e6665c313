"""`gradsan.check` and `assert_gradients`: what they return, and what they leave."""

import gc
import os
import random
import weakref

import pytest
import torch
from planting import scaled, spoiling
from torch import nn

import gradsan
from gradsan.core.judge import Ledger
from gradsan.pytorch.checks import backward
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session
from gradsan.testing import assert_gradients


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.Linear(16, 4)
        )

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16):
            return self.body(x).float().log_softmax(1)[:, 0].mean()


def product(x, w):
    return (x @ w).tanh().sum()


def arguments():
    return torch.randn(6, 8, requires_grad=True), torch.randn(8, 8, requires_grad=True)


def settings():
    modules = (torch._inductor.config, torch._functorch.config, torch._dynamo.config)
    return [module.get_config_copy() for module in modules]


@pytest.mark.slow
def test_a_check_leaves_everything_as_it_was():
    model, x = Net(), torch.randn(12, 8)
    model(x).backward()
    model.body[3].bias.grad = None
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    grads = [(p.grad, p.grad if p.grad is None else p.grad.clone()) for p in model.parameters()]
    generator, python_generator, before = torch.get_rng_state(), random.getstate(), settings()

    assert gradsan.check(model, (x,)).verdict == "pass"

    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    for parameter, (grad, contents) in zip(model.parameters(), grads, strict=True):
        assert parameter.grad is grad
        assert grad is None or torch.equal(grad, contents)
    assert torch.equal(torch.get_rng_state(), generator)
    assert random.getstate() == python_generator
    assert settings() == before


@pytest.mark.every_torch
@pytest.mark.slow
def test_recording_does_not_change_a_bit():
    def gradients():
        torch._dynamo.reset()
        torch.manual_seed(0)
        model = Net()
        compiled = torch.compile(model)
        for _ in range(2):
            compiled(torch.randn(12, 8)).backward()
        return [parameter.grad for parameter in model.parameters()]

    with caches_off():
        plain = gradients()
    ledger = Ledger("check", "Net")
    with listening(Session(ledger, Policy(lambda tensor: None, ["forward", "backward"]))):
        recorded = gradients()
    torch._dynamo.reset()
    assert [check["runs"] for check in ledger.report()["checks"]] == [2, 2]
    torch.testing.assert_close(recorded, plain, rtol=0, atol=0)


def test_nothing_reaches_the_graph_caches():
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor.codecache import FxGraphCache

    def twice(x, w):
        first = product(x, w)
        torch._dynamo.graph_break()
        return first + product(x, w)

    with pytest.MonkeyPatch.context() as patch:
        folders = []
        for cache in (FxGraphCache, AOTAutogradCache):
            folders.append(f"{cache._get_tmp_dir()}-{os.getpid()}")
            patch.setattr(cache, "_get_tmp_dir", staticmethod(lambda folder=folders[-1]: folder))
        assert gradsan.check(twice, arguments()).verdict == "pass"
    assert not any(map(os.path.exists, folders))


def test_the_report_is_typed():
    report = gradsan.check(product, arguments(), seed=3)
    assert isinstance(report, gradsan.Report)
    assert report.environment["torch"] == torch.__version__
    assert report.environment["seed"] == 3
    assert [tensor.name for tensor in report.tensors] == ["x", "w", "output"]
    assert all(tensor.cosine == pytest.approx(1) for tensor in report.tensors)
    assert str(report).startswith("PASS")


def test_assert_gradients():
    assert assert_gradients(product, arguments()).verdict == "pass"
    with pytest.raises(AssertionError, match="1 of 2 gradients"):
        assert_gradients(product, arguments(), compile=spoiling((8, 8), scaled(2.0)))
    slightly = spoiling((8, 8), scaled(1.003))
    assert assert_gradients(product, arguments(), compile=slightly).verdict == "warn"
    with pytest.raises(AssertionError, match="warn"):
        assert_gradients(product, arguments(), compile=slightly, strict=True)
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_gradients(product, arguments(), compile={"disable": True})


def test_mistakes_raise_at_once():
    x, w = arguments()
    with pytest.raises(TypeError, match=r"\(x,\)"):
        gradsan.check(product, x)
    with pytest.raises(TypeError, match="moed"):
        gradsan.check(product, (x, w), compile={"moed": "default"})
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        gradsan.check(product, (w, x))


def test_a_check_frees_its_snapshots_even_from_a_reference_cycle(monkeypatch):
    calls = []

    class Cyclic(backward.Received):
        def __init__(self, *args):
            super().__init__(*args)
            self.itself = self
            calls.append(weakref.ref(self))

    monkeypatch.setattr(backward, "Received", Cyclic)
    torch._dynamo.reset()
    with listening(Session(Ledger("check", "product"), Policy(lambda tensor: None))):
        torch.compile(product)(*arguments()).backward()
    assert [call() for call in calls] == [None]
    assert gc.isenabled()
    torch._dynamo.reset()


def test_state_outside_modules_is_restored():
    class Cache:
        def __init__(self):
            self.rows = torch.randn(6, 8)

    calls = 0

    def cached(x, w, cache):
        nonlocal calls
        calls += 1
        loss = product(x + cache.rows, w) * calls
        cache.rows = x.detach() * 2
        return loss

    cache = Cache()
    rows = cache.rows
    report = gradsan.check(cached, (*arguments(), cache), compile={"backend": "aot_eager"})
    assert report.verdict == "pass"
    assert all(tensor.floor < 1e-4 for tensor in report.tensors)
    assert (calls, cache.rows is rows) == (0, True)


def test_a_lazy_module_is_refused_and_unharmed():
    model = nn.LazyLinear(4)
    with pytest.raises(ValueError, match="lazy"):
        gradsan.check(model, (torch.randn(6, 8),))
    assert model(torch.randn(6, 8)).shape == (6, 4)
