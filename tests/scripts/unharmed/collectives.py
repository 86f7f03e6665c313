"""For two ranks: collectives in the graph, and hidden in an operator inside a region."""

import sys

import torch
import torch.distributed as dist
from torch.distributed import _functional_collectives as functional

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
weight, group = torch.randn(8, 8, requires_grad=True), dist.group.WORLD


@torch.library.custom_op("job::total", mutates_args=())
def total(x: torch.Tensor) -> torch.Tensor:
    dist.all_reduce(x := x.clone())
    return x


total.register_fake(torch.empty_like)


class Summed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return functional.all_reduce(x, "sum", group) + 0

    @staticmethod
    def backward(ctx, tangent):
        return functional.all_reduce(tangent, "sum", group) + 0


@torch.compiler.nested_compile_region
def centre(h):
    return total(h.mean(0)) / 2


def centred(h):
    return (h - centre(h.detach())).tanh()


@torch.compile(fullgraph=True)
def loss(x, weight):
    return centred(Summed.apply(centred(x @ weight)) @ weight).sum()


for _ in range(6):
    loss(torch.randn(4, 8), weight).backward()
sys.stdout.write(f"{group._get_sequence_number_for_group()} collectives {weight.grad.tolist()}\n")
dist.destroy_process_group()
