"""Two ranks train in several ways, each under a watch. Each rank saves what that found."""

import contextlib
import json
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.distributed.fsdp import fully_shard

import gradsan


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor.data)
        tensor.data /= 2


def train(way):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    model[0].requires_grad_(way != "thawed")
    if way == "fsdp2":
        ddp = fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
    else:
        ddp = nn.parallel.DistributedDataParallel(model)
    model.requires_grad_()
    hooks = {"compressed": default_hooks.fp16_compress_hook, "own hook": debugging_hooks.noop_hook}
    if way in hooks:
        ddp.register_comm_hook(None, hooks[way])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(dist.get_rank())
    for step in range(6):
        if way == "no_sync, averaged":  # Rank 0 first sees the other after the averaging.
            time.sleep(0.2 * (dist.get_rank() == (step < 4)))
        for micro in range(2):
            stays = way.startswith("no_sync") or (way == "accumulation" and not micro)
            with ddp.no_sync() if stays else contextlib.nullcontext():
                (model if way == "bypass" else ddp)(torch.randn(8, 8)).square().mean().backward()
        if way == "no_sync, reduced by hand":
            average(one.grad for one in model.parameters())
        for one in model.parameters() if way == "noise" else ():
            one.grad += 0.1 * torch.randn_like(one)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
        if (way, step) in (("no_sync, averaged", 3), ("no_sync, averaged last", 5)):
            average(model.parameters())
    dist.barrier()
    return [(one.to_local() if way == "fsdp2" else one).tolist() for one in model.parameters()]


WAYS = ["bypass", "no_sync", "thawed", "plain", "accumulation", "noise", "compressed", "own hook"]
WAYS += ["no_sync, reduced by hand", "no_sync, averaged", "no_sync, averaged last", "fsdp2"]
dist.init_process_group("gloo")
results = {}
for way in WAYS:
    with gradsan.watch(on_finding=lambda _: None) as watch:
        weights = train(way)
    assert weights == train(way), way
    assert "failed" not in str(watch.report.coverage["undecided"]), watch.report
    results[way] = [(one.verdict, one.mechanism, one.ranks) for one in watch.report.findings]
Path(f"found{dist.get_rank()}.json").write_text(json.dumps(results))
dist.barrier()
os._exit(0)  # A thread of gloo's that outlives the interpreter can abort it.
