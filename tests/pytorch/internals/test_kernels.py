"""Which Triton kernels can run again while a job has other ranks."""

import json

import pytest
from conftest import ROOT
from processes import torchrun

from gradsan.pytorch.internals.kernels import reaches_out

triton = pytest.importorskip("triton")
tl = triton.language


@triton.jit
def total(source, target, SIZE: tl.constexpr):
    # Not a while loop.
    tl.atomic_add(target, tl.sum(tl.load(source + tl.arange(0, SIZE))))


@triton.jit
def wait_for(flag):
    while tl.load(flag, volatile=True) == 0:
        pass


@triton.jit
def after_a_barrier(flag, source, target):
    wait_for(flag)
    total(source, target, 8)


@triton.jit
def from_a_peer(addresses, target):
    tl.store(target, tl.load(tl.load(addresses).to(tl.pointer_type(tl.float32))))


@pytest.mark.parametrize("tuned", [False, True])
@pytest.mark.parametrize("kernel", [total, after_a_barrier, from_a_peer])
def test_a_kernel_is_read_with_what_it_calls(kernel, tuned):
    wrapped = triton.heuristics({})(kernel) if tuned else kernel
    assert reaches_out(wrapped, 8, tl.float32) == (kernel is not total)


def test_what_cannot_be_read_may_communicate():
    assert reaches_out(object())


@pytest.mark.gpu
def test_gradients_behind_a_kernel_are_judged_on_two_ranks(tmp_path):
    script = ROOT / "tests/scripts/triton_on_two_ranks.py"
    done = torchrun(
        "-m", "gradsan", "run", "--trust", "Double", "--json", "run.json", script, cwd=tmp_path
    )
    for rank in range(2):
        report = json.loads((tmp_path / f"run.rank{rank}.json").read_text())
        assert (report["verdict"], report["coverage"]["graphs_judged"]) == ("pass", 1), done.stderr
