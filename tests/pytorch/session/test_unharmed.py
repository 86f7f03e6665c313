"""A job cannot tell that it is watched, except by the clock."""

import concurrent.futures
import gc
import inspect
import os
import re
import subprocess
import sys
import threading
import warnings
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, read_report
from processes import torchrun
from torch import nn
from torch._inductor.codecache import FxGraphCache
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.api import watch as watch_module
from gradsan.core.memory import store_sizes
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.export import dump
from gradsan.pytorch.internals import autograd, caches, codegen, graph_hooks
from gradsan.pytorch.replay import calls, tape
from gradsan.pytorch.session import listener, recorder, session, watcher
from gradsan.pytorch.tensors import room

SCRIPTS = ROOT / "tests/scripts" / "unharmed"


pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.parametrize(
    ("script", "variables", "status", "verdict"),
    [
        ("custom_operator.py", {}, 0, "pass"),
        pytest.param("prefetch_thread.py", {}, 0, "pass", marks=pytest.mark.exhaustive),
        ("preemption.py", {}, 1, "inconclusive"),
        pytest.param("compiled_autograd.py", {}, 0, "pass", marks=pytest.mark.exhaustive),
        ("ahead_of_time.py", {}, 0, "inconclusive"),
        pytest.param(
            "ahead_of_time.py",
            {"TORCH_CACHING_PRECOMPILE": "1"},
            0,
            "inconclusive",
            marks=pytest.mark.exhaustive,
        ),
    ],
)
@pytest.mark.long
def test_a_script_ends_as_it_would(cli, tmp_path, script, variables, status, verdict):
    def environment(name):
        own_cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / name)} if variables else {}
        return variables | own_cache

    plain = subprocess.run(
        [sys.executable, SCRIPTS / script],
        env=os.environ | environment("plain"),
        capture_output=True,
        text=True,
    )
    watched = cli(
        "run", "--every", 1, "--trust", "job::noisy", SCRIPTS / script, env=environment("watched")
    )
    assert plain.stdout and plain.returncode == status, plain.stderr
    assert (watched.stdout, watched.report["script_exit"]) == (plain.stdout, status), watched.stderr
    assert watched.report["verdict"] == verdict, watched.stderr
    assert verdict == "pass" or ("failed with" if status else "could not be") in watched.stderr


@pytest.mark.long
def test_no_collective_is_repeated_and_the_replay_goes_on_past_it(tmp_path):
    script = SCRIPTS / "collectives.py"
    plain = torchrun(script, cwd=tmp_path)
    watched = torchrun("-m", "gradsan", "run", "--json", "run.json", script, cwd=tmp_path)
    # Gloo prints too, and the two ranks' lines of that run into each other.
    theirs, ours = (sorted(re.findall(r"24 collectives .*", x.stdout)) for x in (plain, watched))
    assert len(theirs) == 2 and ours == theirs, plain.stderr + watched.stdout + watched.stderr
    for rank in range(2):
        report = read_report(tmp_path / f"run.rank{rank}.json")
        reasons = {check["name"]: check["reason"] for check in report["checks"] if check["ran"]}
        reasons.pop("operator", None)
        assert (report["verdict"], reasons) == ("pass", {"forward": None, "backward": None})


# ---- Our own failures ----


@torch.library.custom_op("test_unharmed::doubled", mutates_args=())
def doubled(x: torch.Tensor) -> torch.Tensor:
    return 2 * x


doubled.register_fake(torch.empty_like)
doubled.register_autograd(lambda _, tangent: doubled(tangent))


def trained_weights(backend):
    torch._dynamo.reset()
    torch.manual_seed(0)
    layer = nn.Linear(8, 8)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    first = torch.compile(lambda x: layer(x).tanh(), backend=backend)
    second = torch.compile(lambda h: doubled(h).square().sum(), backend=backend)
    for _ in range(2):
        second(first(torch.randn(4, 8))).backward()
        optimizer.step()
        optimizer.zero_grad()
    return layer.weight.tolist()


# These are the lines that call the job's own code or catch our failures, and do nothing else.
TRAMPOLINES = {
    *("compile_for", "_through_handler", "Tape._record", "Session.attempt", "Session.check"),
    *("Recorder.call", "Recorder.forward", "Recorder.backward", "Recorder._forward"),
    *("Listener._run", "Session._tell", "Watcher._enter"),
}
CODEGEN_HOOKS = {"_note_kernel", "noting_codegen", "caches_of_our_own"}


def functions_of(*modules):
    """Those that the modules define, and those that they import from the rest of the package."""
    for module in modules:
        classes = [c for c in vars(module).values() if inspect.isclass(c)]
        for owner in (module, *(c for c in classes if c.__module__ == module.__name__)):
            for name, item in vars(owner).items():
                own = inspect.isfunction(item) and item.__module__.startswith("gradsan.pytorch")
                if (
                    own
                    and item.__qualname__ not in TRAMPOLINES
                    and name not in ("__eq__", "__new__")
                ):
                    yield pytest.param(owner, name, id=f"{owner.__name__.split('.')[-1]}.{name}")


@pytest.fixture(scope="module")
def plain_weights():
    return {backend: trained_weights(backend) for backend in ("aot_eager", "inductor")}


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        *functions_of(graph_hooks, codegen, autograd, listener, recorder),
        *functions_of(session, watcher, tape, calls, room),
        pytest.param(watch_module, "innermost_watch", id="innermost_watch"),
        pytest.param(dump, "await_tangents", id="await_tangents"),
        pytest.param(caches, "_local_caches", id="_local_caches"),
    ],
)
@pytest.mark.long
def test_the_job_goes_on_when_a_hook_fails(plain_weights, tmp_path, owner, name):
    backend = "inductor" if name in CODEGEN_HOOKS else "aot_eager"
    failures = []

    def fail(*args, **kwargs):
        failures.append(None)
        raise ZeroDivisionError("a hook failed")

    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        gradsan.watch(dump=tmp_path) as watch,
        mock.patch.object(owner, name, fail),
    ):
        weights = trained_weights(backend)
    assert weights == plain_weights[backend]
    reports_failures = name in ("fail", "fact_of", "does_not_apply", "innermost_watch")
    assert not failures or reports_failures or "a hook failed" in watch.report.to_json()


# ---- Generators, warnings and memory ----


@pytest.mark.every_torch
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_no_check_sets_or_uses_a_global_generator(backend):
    layer = nn.Linear(8, 8)

    def loss(x):
        return F.dropout(x.sin(), 0.5).sum()

    def checkpointed(x):
        return checkpoint(lambda x: F.dropout(layer(x), 0.5).tanh(), x, use_reentrant=False)

    def draw_first(work):
        """As another thread might, between a check's saving of the generator and its restoring."""

        def run(*args):
            drawn.append(torch.rand(1).item())
            before = torch.get_rng_state()
            result = list(work(*args))
            assert torch.equal(torch.get_rng_state(), before)
            return result

        return run

    drawn = []
    checks = {k: c._replace(run=draw_first(c.run)) for k, c in CHECKS.items()}
    with mock.patch.dict(CHECKS, checks), gradsan.watch() as watch:
        first, second = (torch.compile(f, backend=backend) for f in (checkpointed, loss))
        for _ in range(2):
            second(first(torch.randn(4, 8))).backward()
            drawn.append(torch.rand(1).item())
    ran = {(check.name, check.graph) for check in watch.report.checks if check.ran}
    assert (watch.report.verdict, watch.metrics["gradsan/failed_checks"]) == ("pass", 0)
    assert {("backward", 0), ("backward", 1), ("trace", 1)} <= ran, str(watch.report)
    assert len(set(drawn)) == len(drawn)


def test_threads_that_train_at_once_end_with_the_same_weights():
    def train(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(4):
            optimizer.zero_grad()
            model(torch.ones(2)).sum().backward()
            optimizer.step()
        return torch.cat([one.detach().flatten() for one in model.parameters()])

    def train_all():
        torch.manual_seed(0)
        models = [nn.Sequential(*(nn.Linear(2, 2) for _ in range(60))) for _ in range(12)]
        with concurrent.futures.ThreadPoolExecutor(6) as pool:
            return torch.stack([*pool.map(train, models)])

    with gradsan.watch() as watch:
        weights = train_all()
    assert torch.equal(weights, train_all()) and watch.report.verdict != "fault"


def test_another_thread_still_warns_during_a_check():
    def warn_meanwhile(*args):
        warnings.warn("ours", stacklevel=1)
        thread = threading.Thread(target=warnings.warn, args=("the job's",))
        thread.start()
        thread.join()
        return check.run(*args)

    check = CHECKS["backward"]
    with (
        mock.patch.dict(CHECKS, backward=check._replace(run=warn_meanwhile)),
        gradsan.watch(),
        warnings.catch_warnings(record=True) as heard,
    ):
        warnings.simplefilter("always")
        torch.compile(nn.Linear(8, 8), backend="aot_eager")(torch.ones(8)).sum().backward()
    assert {"ours", "the job's"} & {str(one.message) for one in heard} == {"the job's"}


def test_nothing_of_the_jobs_is_held_while_its_code_runs(tmp_path):
    compiled = torch.compile(nn.Sequential(nn.Linear(600, 600), nn.Tanh()), backend="aot_eager")
    with gradsan.watch(dump=tmp_path) as watch:
        compiled(torch.randn(600, 600))  # The compiler keeps the first call's inputs for a while.
        gc.collect()
        for differentiates in (False, True):
            x = torch.randn(600, 600)
            output = compiled(x)
            memory = [weakref.ref(tensor.untyped_storage()) for tensor in (x, output)]
            assert store_sizes().in_use
            if differentiates:
                output.sum().backward()
            del x, output
            assert [one() for one in memory] == [None, None] and not store_sizes().in_use
    assert watch.report.verdict == "pass" and not store_sizes().mapped


# ---- Time ----


def test_a_check_is_dropped_at_its_limit_and_not_tried_again_at_once(monkeypatch):
    """The loop's state stands still in float32, which ends the loop. In float64 it goes on."""

    def loss(w, state):
        def moves(state, _):
            return state + 1e-9 > state

        def move(state, _):
            return state + 1e-9, _.clone()

        return (w * torch.while_loop(moves, move, (state, state.clone()))[0]).sum()

    monkeypatch.setenv("GRADSAN_TIME_LIMIT", "0.5")
    compiled = torch.compile(loss, backend="aot_eager")
    with gradsan.watch(every=1) as watch:
        for _ in range(5):
            compiled(torch.ones(4, requires_grad=True), torch.ones(())).backward()
    forward = next(check for check in watch.report.checks if check.name == "forward")
    assert (forward.runs, forward.skips, watch.metrics["gradsan/checks"]) == (0, 1, 1)
    assert "time limit of 0.5 s" in forward.reason


@pytest.mark.parametrize("text", ["soon", "0", "-1", "nan"])
def test_a_bad_time_limit_is_refused(cli, monkeypatch, tmp_path, text):
    monkeypatch.setenv("GRADSAN_TIME_LIMIT", text)
    (tmp_path / "train.py").write_text("print('trained')")
    result = cli("run", tmp_path / "train.py")
    assert (result.status, result.stdout) == (2, "") and "GRADSAN_TIME_LIMIT" in result.stderr


@pytest.mark.every_torch
def test_a_second_start_reuses_the_generated_code(monkeypatch, tmp_path):
    from torch._dynamo.utils import counters

    def start():
        torch._dynamo.reset()
        counters.clear()
        weight = torch.linspace(0, 1, 8).bfloat16().requires_grad_()
        torch.compile(lambda w: (w.sin() * w.sum()).softmax(0)[0])(weight).backward()
        return weight.grad.tolist(), counters["inductor"]["fxgraph_cache_hit"]

    def watched_start():
        with gradsan.watch() as watch:
            result = start()
        assert watch.report.verdict == "pass"
        return result

    graphs = []
    monkeypatch.setattr(watcher.Watcher, "compiling", lambda _, graph: graphs.append(graph))
    monkeypatch.setattr(FxGraphCache, "_get_tmp_dir", staticmethod(lambda: str(tmp_path / "fx")))
    with torch._functorch.config.patch(enable_autograd_cache=False):
        results = [watched_start(), watched_start(), start(), start()]
    assert results == [(results[0][0], hits) for hits in (0, 2, 0, 2)]
    cold, warm = ((graph.kernels, [node.flags for node in graph.joint.nodes]) for graph in graphs)
    assert cold == warm and cold[0]
