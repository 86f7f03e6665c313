"""A job cannot tell that it is watched, except by the clock."""

import concurrent.futures
import contextlib
import gc
import inspect
import os
import subprocess
import sys
import threading
import time
import warnings
import weakref
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from conftest import ROOT, read_report
from functorch.compile import make_boxed_func, nop
from processes import torchrun
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.codecache import FxGraphCache
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.api import watch as watch_module
from gradsan.core.memory import store_sizes
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.export import dump
from gradsan.pytorch.internals import autograd, caches, codegen, hooks
from gradsan.pytorch.replay import calls, tape
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.session import recorder, session, watcher
from gradsan.pytorch.tensors import room

SCRIPTS = ROOT / "tests/scripts" / "unharmed"


pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.parametrize(
    ("script", "variables", "status", "verdict"),
    [
        ("custom_operator.py", {}, 0, "pass"),
        ("prefetch_thread.py", {}, 0, "pass"),
        ("preemption.py", {}, 1, "pass"),
        ("compiled_autograd.py", {}, 0, "inconclusive"),
        ("ahead_of_time.py", {}, 0, "inconclusive"),
        ("ahead_of_time.py", {"TORCH_CACHING_PRECOMPILE": "1"}, 0, "inconclusive"),
    ],
)
@pytest.mark.slow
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
    watched = cli("run", "--every", 1, SCRIPTS / script, env=environment("watched"))
    assert plain.stdout and plain.returncode == status, plain.stderr
    assert (watched.stdout, watched.report["script_exit"]) == (plain.stdout, status), watched.stderr
    assert watched.report["verdict"] == verdict, watched.stderr
    assert verdict == "pass" or "could not be" in watched.stderr


@pytest.mark.slow
@pytest.mark.every_torch
def test_no_collective_is_repeated_and_the_replay_goes_on_past_it(tmp_path):
    script = SCRIPTS / "collectives.py"
    plain = torchrun(script, cwd=tmp_path)
    watched = torchrun("-m", "gradsan", "run", "--json", "run.json", script, cwd=tmp_path)
    assert plain.stdout.count("24 collectives") == 2, plain.stdout + plain.stderr
    assert sorted(watched.stdout.splitlines()) == sorted(plain.stdout.splitlines()), watched.stderr
    for rank in range(2):
        report = read_report(tmp_path / f"run.rank{rank}.json")
        reasons = {check["name"]: check["reason"] for check in report["checks"] if check["ran"]}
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
    return layer.weight.tolist()


# These are the lines that call the job's own code or catch our failures, and do nothing else.
TRAMPOLINES = {
    *("compile_for", "_through_handler", "Tape._record", "Session.attempt", "Session.check"),
    *("Recorder.call", "Recorder.forward", "Recorder.backward", "Recorder._run", "Session._tell"),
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
        *functions_of(hooks, codegen, autograd, recorder, session, watcher, tape, calls, room),
        pytest.param(watch_module, "innermost_watch", id="innermost_watch"),
        pytest.param(dump, "await_tangents", id="await_tangents"),
        pytest.param(caches, "_local_caches", id="_local_caches"),
    ],
)
@pytest.mark.slow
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
    reports_failures = name in ("fail", "_skip", "innermost_watch")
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


def settings():
    nesting = torch.autocast_increment_nesting()
    torch.autocast_decrement_nesting()
    return (
        nesting,
        torch.is_autocast_enabled("cpu"),
        torch.get_autocast_dtype("cpu"),
        torch.is_grad_enabled(),
        torch.backends.cuda.math_sdp_enabled(),
        torch._C._functorch.get_dynamic_layer_stack_depth(),
    )


class Autocasting(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        with torch.autocast("cpu", torch.float16):
            return x.sinh()

    @staticmethod
    def backward(ctx, tangent):
        with torch.autocast("cpu", torch.float16):
            return tangent * ctx.saved_tensors[0].cosh()


@pytest.mark.parametrize("operator", ["sin", "sinh", "cosh", "tan"])
def test_a_trace_that_stops_halfway_leaves_no_setting_changed(operator):
    def loss(w):
        with torch.autocast("cpu", torch.float16), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            y = Autocasting.apply(w.sin())
        return torch.vmap(torch.tan)(y).sum()

    def run_out(mode, func, args, kwargs):
        math_enabled.append(torch.backends.cuda.math_sdp_enabled())
        if func.overloadpacket is getattr(torch.ops.aten, operator):
            raise torch.OutOfMemoryError
        return run(mode, func, args, kwargs)

    run, before, math_enabled = Float64._run, settings(), []
    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True)
    with mock.patch.object(Float64, "_run", run_out), gradsan.watch() as watch:
        compiled(torch.rand(4, 3, requires_grad=True)).backward()
        with torch.no_grad():
            compiled(torch.rand(4, 3))
    assert watch.metrics["gradsan/failed_checks"] == (1 if operator == "cosh" else 2)
    assert settings() == before and all(math_enabled)


@pytest.mark.every_torch
def test_an_operator_that_is_recorded_stays_in_every_table():
    @torch.library.custom_op("test_unharmed::looked_up", mutates_args=())
    def looked_up(x: torch.Tensor) -> torch.Tensor:
        found.append(op in table)
        return x.clone()

    looked_up.register_fake(torch.empty_like)
    op, found = torch.ops.test_unharmed.looked_up.default, []
    table, kernel = {op}, op._op
    with gradsan.watch() as watch:
        compiled = torch.compile(lambda w: (w * looked_up(w.detach())).sum(), backend="aot_eager")
        compiled(torch.ones(3, requires_grad=True)).backward()
    assert (watch.report.verdict, found) == ("pass", [True])
    assert op in table and op._op is kernel


@pytest.mark.every_torch
def test_dynamo_compiles_nothing_of_ours_when_a_compiled_step_calls_backward(tmp_path):
    def graphs_of_a_job():
        def backend(module, examples):
            graphs.append(module)
            return torch._dynamo.lookup_backend("aot_eager")(module, examples)

        @torch.compile(backend=backend)
        def step(x):
            model(x).square().mean().backward()

        torch.compiler.reset()
        model, graphs = nn.Linear(8, 8), []
        for _ in range(3):
            step(torch.randn(4, 8))
        return len(graphs)

    plain = graphs_of_a_job()
    with gradsan.watch(dump=tmp_path) as watch:
        assert graphs_of_a_job() == plain
    assert {check.name for check in watch.report.checks if check.ran} >= {"backward", "trace"}


def allowed_in_graph(heard):
    @torch.compiler.allow_in_graph
    class Counting(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            heard.append("forward")
            return x.sin()

        @staticmethod
        def backward(ctx, tangent):
            heard.append("backward")
            return tangent

    return torch.compile(lambda x: Counting.apply(x), backend="aot_eager"), contextlib.nullcontext()


def traced_nonstrictly(heard):
    sine = torch._dynamo.nonstrict_trace(lambda x: heard.append("call") or x.sin())
    return torch.compile(lambda x: sine(x), backend="aot_eager"), contextlib.nullcontext()


def global_module_hook(heard):
    def branching(x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    def hook(module, args):
        if not torch.compiler.is_compiling() and type(args[0]) is torch.Tensor:
            heard.append(type(module).__name__)

    return torch.compile(branching), nn.modules.module.register_module_forward_pre_hook(hook)


def custom_pass(heard):
    def dropping(x):
        return checkpoint(lambda x: F.dropout(x, 0.2).sin(), x, use_reentrant=False)

    options = {"post_grad_custom_post_pass": lambda graph: heard.append(len(graph.nodes))}
    return torch.compile(dropping, options=options), contextlib.nullcontext()


def function_mode(heard):
    class Listening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if not torch.compiler.is_compiling() and func.__name__ == "__get__":
                heard.extend({func.__self__.__name__} & {"is_cpu", "grad_fn"})
            return func(*args, **kwargs or {})

    return torch.compile(lambda x: x.sin(), backend="aot_eager"), Listening()


@pytest.mark.slow
@pytest.mark.every_torch
@pytest.mark.parametrize(
    "job", [allowed_in_graph, traced_nonstrictly, global_module_hook, custom_pass, function_mode]
)
def test_the_job_s_python_runs_as_often_as_it_would(job):
    def what_it_hears():
        torch.compiler.reset()
        function, context = job(heard := [])
        with context:
            for _ in range(2):
                function(torch.ones(16, requires_grad=True)).sum().backward()
        return heard

    with caches.caches_off():
        plain = what_it_hears()
    with gradsan.watch() as watch:
        assert what_it_hears() == plain
    assert watch.report.verdict == "pass"


def test_two_threads_compile_their_backward_graphs_at_once():
    def state():
        return torch._functorch.config.enable_autograd_cache, FxGraphCache._save_graph

    def backward_compiler(graph, _):
        time.sleep(delays.pop())
        return make_boxed_func(graph)

    backend = aot_autograd(fw_compiler=nop, bw_compiler=backward_compiler)
    before, delays = state(), [0.6, 0.3]
    with gradsan.watch() as watch:
        functions = (lambda x: x.sin().sum(), lambda x: x.cos().sum())
        losses = [
            torch.compile(f, backend=backend)(torch.ones(3).requires_grad_()) for f in functions
        ]
        with concurrent.futures.ThreadPoolExecutor() as pool:
            list(pool.map(torch.Tensor.backward, losses))
    assert state() == before and watch.report.verdict == "pass"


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
    from torch._inductor.codecache import FxGraphCache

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
