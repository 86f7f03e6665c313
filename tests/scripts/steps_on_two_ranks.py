"""On two ranks: prints what a watch finds in each of some loops, as JSON from rank 0."""

import json
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

import gradsan


def with_closure(bypasses):
    replicas = nn.parallel.DistributedDataParallel(nn.Linear(8, 2))
    optimizer = torch.optim.SGD(replicas.parameters(), 0.01)

    def closure():
        optimizer.zero_grad()
        (replicas.module if bypasses else replicas)(torch.randn(4, 8)).square().sum().backward()

    for _ in range(4):
        optimizer.step(closure)
        dist.barrier()


def sharded(passes, dtype, moves_gradients=False):
    model = nn.Linear(8, 8).to(dtype)
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(passes):
        model(torch.ones(1, 8, dtype=dtype)).sum().backward()
        if moves_gradients:
            optimizer.zero_grad(set_to_none=False)
    optimizer.step()


def scaled(unscales):
    model, scaler = nn.Linear(8, 8), ShardedGradScaler("cpu")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    scaler.scale(model(torch.randn(4, 8)).sum()).backward()
    if unscales:
        scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)


JOBS = {
    "closure, bypassed": lambda: with_closure(True),
    "closure": lambda: with_closure(False),
    "shards, many passes": lambda: sharded(300, torch.bfloat16),
    "shards, few passes": lambda: sharded(8, torch.bfloat16),
    "shards, emptied": lambda: sharded(300, torch.bfloat16, moves_gradients=True),
    "sharded scaler, clipped too early": lambda: scaled(False),
    "sharded scaler": lambda: scaled(True),
}

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
found = {}
for name, job in JOBS.items():
    with gradsan.watch(every=1, on_finding=lambda _: None) as watch:
        job()
    assert "did not finish" not in str(watch.report), watch.report
    both = [None, None]
    dist.all_gather_object(both, [one.mechanism for one in watch.report.findings])
    found[name] = sorted({*both[0], *both[1]})
if dist.get_rank() == 0:
    print(json.dumps(found), flush=True)
dist.barrier()
os._exit(0)
