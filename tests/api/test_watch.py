"""`gradsan.watch`."""

import contextlib
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.utils.checkpoint import checkpoint

import gradsan


def saboteur(first_wrong_call):
    """A backend whose backward pass doubles every gradient, from some call on."""

    def compile_backward(graph, _):
        calls = []

        def backward(*args):
            calls.append(None)
            factor = 2 if len(calls) > first_wrong_call else 1
            return [None if result is None else factor * result for result in graph(*args)]

        return make_boxed_func(backward)

    return aot_autograd(
        fw_compiler=lambda graph, _: make_boxed_func(graph), bw_compiler=compile_backward
    )


def model(backend="aot_eager"):
    return torch.compile(nn.Sequential(nn.Linear(8, 8), nn.Tanh()), backend=backend)


def train(function, steps):
    for _ in range(steps):
        function(torch.randn(4, 8)).square().sum().backward()


def runs(report, name="backward"):
    return [check.runs for check in report.checks if check.name == name]


pytestmark = pytest.mark.usefixtures("fresh_compiler")


@pytest.mark.every_torch
def test_a_finding_is_told_once_with_its_step_and_names():
    findings = []
    with gradsan.watch(every=5, on_finding=findings.append) as watch:
        compiled = model(saboteur(7))
        train(compiled, 6)
        assert watch.report.verdict == "pass" and watch.metrics["gradsan/error"] < 1e-5
        train(compiled, 20)
    assert [(finding.verdict, finding.step) for finding in findings] == [("fault", 10)]
    assert set(findings[0].tensors) == {"0.weight", "0.bias"}
    assert watch.metrics["gradsan/faults"] == 1
    assert watch.metrics["gradsan/error"] == pytest.approx(1, rel=1e-3)
    train(compiled, 10)
    assert runs(watch.report) == [8]


@pytest.mark.every_torch
def test_a_dump_has_the_options_and_the_tangent_of_the_faulty_call(tmp_path):
    def wrong_pass(graph):
        """Takes the derivative of a sine to be a sine."""
        if any("tangents" in node.name for node in graph.nodes):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
                node.target = torch.ops.aten.sin.default

    options = {"post_grad_custom_post_pass": wrong_pass, "emulate_precision_casts": True}
    compiled = torch.compile(lambda x: x.sin(), options=options)
    x, tangent = torch.randn(8, requires_grad=True), torch.randn(8)
    with gradsan.watch(dump=tmp_path, on_finding=lambda _: None):
        faulty, _unused = compiled(x), compiled(torch.zeros(8, requires_grad=True))
        faulty.backward(tangent)
    case = runpy.run_path(str(tmp_path / "case.py"))
    assert case["COMPILE"] == {"options": {"emulate_precision_casts": True}}
    assert [arg.tolist() for arg in case["case"]("cpu")[1]] == [x.tolist(), tangent.tolist()]


def test_a_dump_has_the_compilers_global_settings(tmp_path):
    with (
        torch._functorch.config.patch(activation_memory_budget=0.5),
        gradsan.watch(dump=tmp_path, on_finding=lambda _: None),
    ):
        train(model(saboteur(0)), 1)
    lines = (tmp_path / "case.py").read_text().splitlines()
    assert [line for line in lines if ".config." in line] == [
        "torch._functorch.config.activation_memory_budget = 0.5"
    ]


@pytest.mark.every_torch
def test_a_compiled_optimizer_takes_no_extra_step():
    def trained():
        torch._dynamo.reset()
        torch.manual_seed(0)
        layer = nn.Linear(8, 8)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1, momentum=0.9)
        update = torch.compile(lambda: optimizer.step(), backend="aot_eager")
        for _ in range(3):
            train(layer, 1)
            update()
        return layer.weight

    with gradsan.watch():
        watched = trained()
    assert torch.equal(watched, trained())


def test_weights_can_be_swapped_and_keep_their_names():
    compiled = model()
    with gradsan.watch() as watch:
        train(compiled, 1)
        compiled.zero_grad()
        torch.utils.swap_tensors(next(compiled.parameters()), nn.Parameter(torch.randn(8, 8)))
        train(compiled, 1)
    assert {tensor.name for tensor in watch.report.tensors} == {"0.weight", "0.bias"}


def test_only_watch_makes_a_watch():
    with pytest.raises(TypeError, match="made by"):
        gradsan.Watch()


def test_what_a_callback_raises_stops_the_step():
    def stop(finding):
        raise ArithmeticError(finding.tensor)

    compiled = model(saboteur(0))
    with gradsan.watch(on_finding=stop), pytest.raises(ArithmeticError):
        train(compiled, 1)
    assert all(parameter.grad is None for parameter in compiled.parameters())


def test_code_that_was_compiled_earlier_is_checked():
    compiled = model()
    train(compiled, 1)
    for _ in range(2):
        with gradsan.watch(every=100) as watch:
            train(compiled, 5)
        assert (watch.report.verdict, runs(watch.report)) == ("pass", [3])


def test_each_recompile_is_checked():
    compiled = model()
    with gradsan.watch(every=100) as watch:
        for rows in (2, 2, 2, 2, 3):
            compiled(torch.randn(rows, 8)).sum().backward()
    assert runs(watch.report) == [3, 1]


def test_accumulated_losses_are_matched_with_their_calls():
    compiled = model()
    with gradsan.watch(every=2) as watch:
        sum(compiled(torch.randn(4, 8)).sum() for _ in range(6)).backward()
    assert (watch.report.verdict, runs(watch.report)) == ("pass", [4])


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_graph_inside_a_checkpoint_is_checked(reentrant):
    compiled = model(saboteur(6))
    with gradsan.watch(every=5, on_finding=lambda _: None) as watch:
        for step in range(12):
            x = torch.randn(4, 8, requires_grad=True)
            checkpoint(compiled, x, use_reentrant=reentrant).sum().backward()
            assert step > 5 or watch.report.verdict == "pass"
    assert watch.report.verdict == "fault"


def test_a_wrong_decomposition_is_seen_by_the_trace_check():
    backend = aot_autograd(
        fw_compiler=lambda graph, _: make_boxed_func(graph),
        decompositions={torch.ops.aten.tanh_backward.default: lambda up, y: up * (1 - y)},
    )
    with gradsan.watch(on_finding=lambda _: None) as watch:
        train(model(backend), 1)
    assert [(one.verdict, one.check, one.step) for one in watch.report.findings] == [
        ("fault", "trace", 0)
    ]


def test_without_a_backward_pass_nothing_is_vouched_for():
    with gradsan.watch() as watch, torch.no_grad():
        model()(torch.randn(4, 8))
    assert watch.report.verdict == "inconclusive" and runs(watch.report, "forward") == [1]


@pytest.mark.every_torch
def test_check_works_inside_a_watch():
    with gradsan.watch() as watch:
        inner = gradsan.check(nn.Linear(8, 8), (torch.ones(8),), compile={"backend": saboteur(0)})
        train(model(), 2)
    assert (inner.verdict, watch.report.verdict) == ("fault", "pass")


def test_models_with_the_same_layout_get_distinct_names():
    first, second, scale = nn.Linear(8, 8), nn.Linear(8, 8), torch.ones(8, requires_grad=True)
    with gradsan.watch() as watch:
        train(torch.compile(lambda x: second(first(x)) * scale, backend="aot_eager"), 1)
    names = {tensor.name for tensor in watch.report.tensors}
    assert names == {"weight", "bias", "weight (model 2)", "bias (model 2)", "scale"}


class Stack(nn.Sequential):
    """Under DDP, Dynamo compiles only a `forward` that is not PyTorch's own."""

    def forward(self, x):
        return super().forward(x)


@pytest.mark.every_torch
def test_a_graph_that_ddp_splits_is_checked_in_parts(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"))
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        net = Stack(*(nn.Linear(*sizes) for sizes in [(8, 600), (600, 600), (600, 600)]))
        with gradsan.watch() as watch:
            train(torch.compile(nn.parallel.DistributedDataParallel(net, bucket_cap_mb=1)), 2)
    finally:
        torch.distributed.destroy_process_group()
    assert (watch.report.verdict, runs(watch.report)) == ("pass", [2, 2, 2])
    assert {tensor.name for tensor in watch.report.tensors} == set(dict(net.named_parameters()))


def test_an_overflow_that_the_scaler_catches_is_no_fault():
    net = nn.Sequential(nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 8))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**26)
    compiled = torch.compile(net)
    with gradsan.watch(every=1000) as watch:
        for _ in range(15):
            x = torch.randn(4, 8)
            with torch.autocast("cpu", torch.float16):
                loss = F.cross_entropy(compiled(x), x.argmax(1))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    assert scaler.get_scale() < 2**20
    assert (watch.report.verdict, len(watch.report.tensors)) == ("pass", 4)


@pytest.mark.parametrize("keywords", [{"every": 0}, {"every": 1.5}, {"on_finding": "print"}])
def test_bad_options_are_refused(keywords):
    with pytest.raises((TypeError, ValueError), match=next(iter(keywords))):
        gradsan.watch(**keywords)


@pytest.mark.parametrize(
    ("error", "first_wrong_call", "verdict"),
    [
        (MemoryError(), 9, "inconclusive"),
        (KeyboardInterrupt(), 9, "inconclusive"),
        (SystemExit(1), 9, "inconclusive"),
        (MemoryError(), 0, "fault"),
        (SystemExit(0), 9, "pass"),
        (GeneratorExit(), 9, "pass"),
    ],
)
def test_a_block_that_fails_is_no_pass(error, first_wrong_call, verdict):
    with contextlib.suppress(type(error)), gradsan.watch() as watch:
        train(model(saboteur(first_wrong_call)), 1)
        raise error
    assert watch.report.verdict == verdict
