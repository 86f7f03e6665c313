"""Graphs that were captured for a GPU, traced on the host.

Without one, a forward pass is captured on fake CUDA tensors. Autograd refuses those, so both passes
are captured on the meta device, which PyTorch's decompositions take for a GPU.
"""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from functorch.compile import min_cut_rematerialization_partition, nop
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.decomposition import select_decomp_table
from torch._subclasses import FakeTensorMode

from gradsan.core.judge import CoverageStatus, Ledger, Verdict
from gradsan.pytorch.checks.failures import UnfinishedError
from gradsan.pytorch.replay import attention
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session
from gradsan.pytorch.tensors.modes import ambient_modes, unnoticed
from gradsan.pytorch.tracing.comparing import Trace
from gradsan.pytorch.tracing.packing import pack
from gradsan.pytorch.tracing.queue import TraceQueue
from gradsan.pytorch.tracing.runtime import record_runtime

aten = torch.ops.aten
pytestmark = [
    pytest.mark.usefixtures("fresh_compiler"),
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:CUDA is not available"),
]
WRONG_SINH = {aten.sinh.default: lambda x: 1.25 * (x.exp() - (-x).exp()) / 2}
FUSED = {
    "flash": lambda q, k, v, mask, *how, scale: aten._scaled_dot_product_flash_attention(
        q, k, v, *how, scale=scale
    ),
    "efficient": lambda *args, scale: aten._scaled_dot_product_efficient_attention(
        *args[:4], True, *args[4:], scale=scale
    ),
    "cudnn": lambda *args, scale: aten._scaled_dot_product_cudnn_attention(
        *args[:4], True, *args[4:], scale=scale
    ),
}


def packed(function, shapes, device, decompositions):
    """The function's trace as a job on a GPU would pack it. Its arguments are random."""
    session = Session(Ledger("check", ""), Policy(lambda _: None, ["trace"]))
    backend = aot_autograd(
        fw_compiler=lambda graph, _: nop(graph, _),
        decompositions=decompositions,
        partition_fn=min_cut_rematerialization_partition,
    )
    compiled, trains = torch.compile(function, backend=backend, fullgraph=True), device == "meta"
    with listening(session), contextlib.nullcontext() if trains else FakeTensorMode():
        args = [torch.empty(shape, device=device, requires_grad=trains) for shape in shapes]
        if trains:
            compiled(*args).sum().backward()
        else:
            compiled(*args)
            session.policy.graphs[0].calls = 1  # A first call on fake tensors is passed over.
            compiled(*args)
    (graph,) = session.policy.graphs
    inputs = [graph.joint.nodes[index] for index in graph.joint.forward_inputs]
    args = [torch.randn(node.shape).requires_grad_(trains) for node in inputs]
    trace = Trace(
        *(graph.program, graph.joint, graph.joint.precision, args, ambient_modes(), None),
        *(trains, True, 0, 0, graph.labels(args, lambda *_: None)),
    )
    with unnoticed():
        task = pack(trace._replace(runtime=record_runtime(trace, graph.run_with)), 1)
    torch.compiler.reset()
    return task, {node.op for node in graph.joint.nodes}


@contextlib.contextmanager
def choosing(kernel):
    """The meta device takes this fused attention, as a GPU would."""

    def attend(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, **_):
        return FUSED[kernel](q, k, v, attn_mask, dropout_p, is_causal, scale=scale)[0]

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("scaled_dot_product_attention", attend, "AutogradMeta")
        yield


@pytest.fixture(scope="module")
def on_host():
    """Gives a trace's verdict. One process serves all, since it takes seconds to start."""
    queue = TraceQueue()
    queue._stop = lambda: None

    def verdict(task):
        queue.add(task, None)
        assert queue.has_answer(120)
        evidence = queue.take()[1]().evidence
        assert evidence.unsettled is None and evidence.comparison.labels
        return evidence.comparison.judge()

    yield verdict
    del queue._stop
    queue.close()


def devices(x, w):
    scale = torch.full((8,), 2.0)
    moved = scale.to("cuda:0").add_(1)  # which leaves `scale` as it was
    made = torch.arange(8, device="cuda") + torch.ones(8, device=x.device) + torch.eye(8, device=0)
    with torch.autocast("cuda", torch.bfloat16):
        y = (x @ w / 8).sinh()
    back = y.cpu().mul_(scale)
    return y * moved + made[0] + back.to(0) + torch.tensor([3.0, 4.0] * 4).to(x)


def draws(x, w):
    kept = x.new_empty(len(x), 1).bernoulli_(0.7)
    y = F.dropout((x @ w / 8).sinh(), 0.2) * kept + torch.randn_like(x)
    return F.dropout1d(y, 0.3) * torch.rand(8, device=x.device)


def norm(x, w):
    return aten._fused_rms_norm(x.sinh(), [8], w[0], 1e-5)[0]


@pytest.mark.parametrize("decomposes", [True, False])
@pytest.mark.parametrize(("function", "device"), [(devices, "cuda"), (draws, "meta")])
def test_devices_and_draws(on_host, function, device, decomposes):
    table = select_decomp_table() if decomposes else {}
    task, _ = packed(function, [(16, 8), (8, 8)], device, table)
    assert on_host(task) == Verdict.PASS


@pytest.mark.every_torch
def test_a_function_of_pybind11_leaves_the_job(on_host):
    """Some releases keep this call in the graph of each model that makes a module."""

    def function(x, w):
        torch._C._log_api_usage_once("python.nn_module")
        return (x @ w).sinh()

    task, _ = packed(function, [(16, 8), (8, 8)], "meta", {})
    assert on_host(task) == Verdict.PASS


def test_a_wrong_decomposition(on_host):
    task, _ = packed(devices, [(16, 8), (8, 8)], "cuda", select_decomp_table() | WRONG_SINH)
    assert on_host(task) == Verdict.FAULT


@pytest.mark.filterwarnings("ignore:Warning only once")
@pytest.mark.parametrize(("kernel", "dropout"), [("flash", 0), ("efficient", 0.3), ("cudnn", 0.3)])
def test_fused_attention(on_host, kernel, dropout):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, dropout_p=dropout, is_causal=True).tanh()

    wrong = {aten.tanh_backward.default: lambda tangent, y: tangent * (1 - y)}
    for table, verdict in (({}, Verdict.PASS), (wrong, Verdict.FAULT)):
        with choosing(kernel):
            task, ops = packed(function, [(2, 2, 32, 16)] * 3, "meta", table)
        assert any(f"{kernel}_attention_backward" in op for op in ops)
        assert on_host(task) == verdict


def test_an_operator_that_only_a_gpu_has_is_decomposed(on_host):
    task, ops = packed(norm, [(16, 8), (8, 8)], "meta", {})
    assert "aten._fused_rms_norm_backward" in ops and on_host(task) == Verdict.PASS


def test_one_without_a_decomposition_is_named(on_host):
    function = lambda x, w: aten._thnn_fused_lstm_cell(x, x, w, x[0], x[1])[0]  # noqa: E731
    task, _ = packed(function, [(4, 32), (4, 8)], "meta", {})
    with pytest.raises(UnfinishedError, match="has no aten::_thnn_fused_lstm_cell") as caught:
        on_host(task)
    assert caught.value.cause == CoverageStatus.MEMORY


def test_attention_in_pieces(monkeypatch):
    forward = aten._scaled_dot_product_efficient_attention.default
    backward = aten._scaled_dot_product_efficient_attention_backward.default
    q, k, v, bias, tangent = torch.randn(5, 3, 2, 8, 8, dtype=torch.float64)

    def both_passes():
        plain = attention.PlainAttention()
        y, number, *_ = plain.attend(forward, (q, k, v, bias, True, 0.3), {})
        given = (tangent, q, k, v, bias, y, number, None, None, 0.3, [True] * 4)
        return y, *plain.attend(backward, given, {})

    whole = both_passes()
    monkeypatch.setattr(attention, "_SCORES_AT_ONCE", 2 * 2 * 8 * 8)
    torch.testing.assert_close(both_passes(), whole)
