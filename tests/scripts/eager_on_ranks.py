"""Eager training on each rank, by DDP and by FSDP2. One of its Functions communicates."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard


class Scatter(torch.autograd.Function):
    """Its backward gives more than the derivative of this rank's forward."""

    @staticmethod
    def forward(ctx, x):
        return x.chunk(dist.get_world_size())[dist.get_rank()].clone()

    @staticmethod
    def backward(ctx, tangent):
        parts = [torch.empty_like(tangent) for _ in range(dist.get_world_size())]
        dist.all_gather(parts, tangent.contiguous())
        return torch.cat(parts)


def train(model):
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, foreach=True)
    for _ in range(3):
        Scatter.apply(model(torch.randn(8, 6))).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


dist.init_process_group("gloo")
torch.manual_seed(0)
layers = [nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4)]
replicated = nn.Sequential(*layers)
sharded = nn.Sequential(nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 4)))
mesh = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),))
for module in (sharded[0][0], sharded[0][2], sharded):
    fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16, torch.float32))
torch.manual_seed(dist.get_rank())
train(nn.parallel.DistributedDataParallel(replicated))
train(sharded)
dist.destroy_process_group()
