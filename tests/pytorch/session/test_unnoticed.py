"""A check leaves PyTorch's state as it was, and calls none of the job's Python."""

import concurrent.futures
import contextlib
import time
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import make_boxed_func, nop
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.codecache import FxGraphCache
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

import gradsan
from gradsan.pytorch.internals import caches
from gradsan.pytorch.replay.float64 import Float64

pytestmark = pytest.mark.usefixtures("fresh_compiler")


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
@pytest.mark.long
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
