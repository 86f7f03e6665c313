"""Two ranks, of which only the first checks its kernels. A repeated collective would hang it."""

import json
import weakref
from pathlib import Path

import torch
import torch.distributed as dist

import gradsan


def total(x):
    x = x.clone()
    dist.all_reduce(x)
    return x


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, g):
        return total(g)


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, g):
        return 2 * g


@torch.library.custom_op("tests::sum", mutates_args=())
def summed(x: torch.Tensor) -> torch.Tensor:
    return total(x)


summed.register_autograd(lambda ctx, g: g)
dist.init_process_group("gloo")
x = torch.ones(4, requires_grad=True)
with gradsan.watch(kernels=dist.get_rank() == 0) as watch:
    summed(Twice.apply(Sum.apply(x))).sum().backward()
assert total(x.grad).tolist() == [8.0] * 4
if dist.get_rank() == 0:
    Path("kernels.json").write_text(json.dumps(dict(watch.report.coverage["kernels"])))
group = weakref.ref(dist.group.WORLD)
dist.destroy_process_group()
assert group() is None, "a thread of gloo's that outlives the interpreter can abort it"
