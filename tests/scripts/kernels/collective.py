"""Kernels on two ranks, of which only the first is checked. A repeated collective would hang it.

It writes down why each kernel was trusted, and whether it was run again.
"""

import collections
import contextlib
import gc
import json
import sys
import threading
import types
import weakref
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed import all_reduce
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.distributed_c10d import _coalescing_manager

import gradsan

calls = collections.Counter()


def same(x):
    return x


def total(x):
    all_reduce(x := x.clone())
    return x


def coalesced(x):
    with _coalescing_manager():
        all_reduce(x := x.clone())
    return x


def by_method(x):
    dist.group.WORLD.allreduce([x := x.clone()]).wait()
    return x


def in_a_thread(x):
    thread = threading.Thread(target=all_reduce, args=[x := x.clone()])
    thread.start()
    thread.join()
    return x


def around_the_ring(x):
    other, got = 1 - dist.get_rank(), torch.empty_like(x)
    both = [dist.P2POp(dist.isend, x.contiguous(), other), dist.P2POp(dist.irecv, got, other)]
    for work in dist.batch_isend_irecv(both):
        work.wait()
    return got


def only_when_wide(x):
    with contextlib.suppress(Exception):
        return coalesced(x) if x.dtype == torch.float64 else x
    return x


def asks_its_rank(x):
    return dist.all_reduce(x) if dist.get_rank() + dist.group.WORLD.size() < 0 else x


def kernel(name, in_forward=same, in_backward=same, handed=None, factor=2):
    def forward(ctx, x, handed):
        calls[name] += 1
        return in_forward(2 * x)

    def backward(ctx, g):
        return in_backward(factor * g), None

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(name, (torch.autograd.Function,), methods)
    return lambda x: function.apply(x, handed)


def operator(name, in_forward=same, in_backward=same, group=""):
    @torch.library.custom_op(f"tests::{name}_backward", mutates_args=())
    def backward(g: torch.Tensor) -> torch.Tensor:
        return in_backward(2 * g)

    @torch.library.custom_op(f"tests::{name}", mutates_args=())
    def forward(x: torch.Tensor, *, group: str) -> torch.Tensor:
        calls[f"tests::{name}"] += 1
        return in_forward(2 * x)

    backward.register_fake(torch.empty_like)
    forward.register_fake(lambda x, *, group: torch.empty_like(x))
    forward.register_autograd(lambda ctx, g: backward(g))
    return lambda x: forward(x, group=group)


def compiled(function):
    return torch.compile(function, backend="aot_eager")


def profiled(function):
    def run(x):
        sys.setprofile(lambda *event: None)
        try:
            return function(x)
        finally:
            assert sys.getprofile() is not None
            sys.setprofile(None)

    return run


def breaks_the_graph(x):
    torch._dynamo.graph_break()
    return x


def raises(x):
    def fail(x):
        raise KeyError

    with contextlib.suppress(KeyError):
        kernel("Raises", fail)(x)
    return x


def kernels(group):
    holder = torch.nn.Module()
    holder.buffer = types.SimpleNamespace(group=group)
    named = torch.nn.Module()
    named.label = name = group.group_name
    return [
        kernel("Forward", total),
        kernel("Backward", same, total),
        kernel("Coalesced", coalesced),
        kernel("Ring", around_the_ring, around_the_ring),
        kernel("Method", by_method),
        kernel("Thread", in_a_thread),
        kernel("Functional", lambda x: functional.all_reduce(x, "sum", name) + 0),
        operator("forward", total),
        kernel("Group", handed=group),
        kernel("Held", handed={"layers": [holder]}),
        kernel("Mesh", handed=DeviceMesh.from_group(group, "cpu")),
        kernel("Name", handed=name),
        operator("named", group=name),
        compiled(operator("compiled_backward", same, total)),
        compiled(operator("compiled_name", group=name)),
        compiled(operator("compiled_silent")),
        compiled(kernel("UnderDynamo", breaks_the_graph)),
        kernel("Silent", asks_its_rank, handed=named),
        kernel("Wrong", factor=3),
        kernel("OnlyWhenWide", only_when_wide),
        profiled(kernel("Profiled")),
        raises,
    ]


def main():
    with gradsan.watch(kernels=dist.get_rank() == 0, on_finding=lambda _: None) as watch:
        # With this call it is gradsan that imports Dynamo, which must not keep the group.
        kernel("First")(torch.randn(4, requires_grad=True)).sum().backward()
        for function in kernels(dist.group.WORLD):
            function(torch.randn(4, requires_grad=True)).sum().backward()
            assert sys.getprofile() is None
            assert total(torch.ones(())) == dist.get_world_size()
    if dist.get_rank() == 0:
        outcome = {
            "trusted": dict(watch.report.coverage["kernels"]),
            "again": [name for name, count in calls.items() if count > 1],
            "wrong": [one.kernel for one in watch.report.findings],
        }
        Path("kernels.json").write_text(json.dumps(outcome))


dist.init_process_group("gloo")
main()
group = weakref.ref(dist.group.WORLD)
dist.destroy_process_group()
gc.collect()
assert group() is None, "a thread of gloo's that outlives the interpreter can abort it"
