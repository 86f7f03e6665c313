"""The `kernel` check in a job that has a process group."""

import json

import pytest
import torch
import torch.distributed as dist
from cases import kernels
from conftest import ROOT
from processes import torchrun

import gradsan

pytestmark = pytest.mark.every_torch
COMMUNICATES, HANDED = "it communicates with other ranks", "it is handed a process group"


@pytest.mark.slow
def test_only_a_kernel_that_communicates_nothing_is_run_again(tmp_path):
    done = torchrun(ROOT / "tests/scripts/kernels/collective.py", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    outcome = json.loads((tmp_path / "kernels.json").read_text())
    judged = ["First", "tests::compiled_silent", "UnderDynamo", "Silent", "Wrong"]
    heard = "Forward Backward Coalesced Ring Method Thread Functional tests::forward OnlyWhenWide"
    handed = "Group Held Mesh Name tests::named tests::compiled_name"
    assert outcome["trusted"] == {
        **dict.fromkeys(judged),
        **dict.fromkeys(heard.split(), COMMUNICATES),
        **dict.fromkeys(handed.split(), HANDED),
        "tests::compiled_backward": "its compiled graph communicates with other ranks",
        "Profiled": "a profiler was running, which hides whether it communicates",
        "Raises": "it ran only between checks",
    }
    assert (outcome["again"], outcome["wrong"]) == ([*judged, "OnlyWhenWide"], ["Wrong"])


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


@pytest.mark.usefixtures("one_rank")
def test_one_call_that_communicates_rules_out_the_others():
    def backward(ctx, x, g):
        if len(x) == 4:
            dist.barrier()
        return 2 * g

    kernel, kernels.CALLS[0] = kernels.function(lambda ctx, x: 2 * x, backward), 0
    with gradsan.watch(kernels=True) as watch:
        (kernel(kernels.normal(4)).sum() + kernel(kernels.normal(5)).sum()).backward()
        kernel(kernels.normal(6)).sum().backward()
    assert (kernels.CALLS[0], watch.report.coverage["kernels"]) == (6, {"Kernel": COMMUNICATES})


@pytest.mark.usefixtures("one_rank", "fresh_compiler")
def test_listening_compiles_nothing_anew():
    graphs = []
    double = torch.compile(lambda x: 2 * x, backend=lambda graph, _: graphs.append(graph) or graph)

    def backward(ctx, x, g):
        dist.barrier()
        return 2 * g

    kernel = kernels.function(lambda ctx, x: double(x), backward)
    with gradsan.watch(kernels=True) as watch:
        kernel(kernels.normal(4)).sum().backward()
    kernel(kernels.normal(4)).sum().backward()
    assert (len(graphs), watch.report.coverage["kernels"]) == (1, {"Kernel": COMMUNICATES})
