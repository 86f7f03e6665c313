"""Two ranks train in each way that is named, under a watch. Each rank saves what that found."""

import contextlib
import gc
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import debugging_hooks, default_hooks
from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as post_local
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as power
from torch.distributed.algorithms.join import Join
from torch.distributed.algorithms.model_averaging import averagers
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import PostLocalSGDOptimizer, ZeroRedundancyOptimizer

import gradsan


def average(tensors):
    for tensor in tensors:
        dist.all_reduce(tensor.data)
        tensor.data /= 2


class OwnSGD(torch.optim.Optimizer):
    """It averages the weights at each step whose number is a multiple of `period`."""

    def __init__(self, parameters, period):
        super().__init__(parameters, {})
        self.period, self.count = period, 0

    @torch.no_grad()
    def step(self):
        self.count += 1
        for one in self.param_groups[0]["params"]:
            one -= 0.1 * one.grad
        if self.count % self.period == 0:
            average(self.param_groups[0]["params"])


class ReducingZero(ZeroRedundancyOptimizer):
    def step(self):
        average(one.grad for one in self.param_groups[0]["params"])
        super().step()


def optimizer_for(way, parameters):
    if "zero" in way:
        kind = ReducingZero if "reducing" in way else ZeroRedundancyOptimizer
        return kind(parameters, torch.optim.SGD, lr=0.1)
    if "own optimizer" in way or "averaging optimizer" in way:
        return OwnSGD(parameters, 6 if "averaging optimizer" in way else 1000)
    plain = torch.optim.SGD(parameters, 0.1)
    if "post-local" in way:
        period = 100 if "not yet averaged" in way else 3
        return PostLocalSGDOptimizer(plain, averagers.PeriodicModelAverager(period, 0))
    return plain


def add_hook(way, ddp):
    if "compressed" in way:
        ddp.register_comm_hook(None, default_hooks.fp16_compress_hook)
    if "idle hook" in way:
        ddp.register_comm_hook(None, debugging_hooks.noop_hook)
    if "power" in way:
        state = power.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.5)
        ddp.register_comm_hook(state, power.powerSGD_hook)
    if "post-local" in way:
        state = post_local.PostLocalSGDState(None, None, 2, post_local_gradient_allreduce=False)
        ddp.register_comm_hook(state, post_local.post_localSGD_hook)


def take_step(way, step, model, ddp, optimizer):
    if way[1:] == ["averaged"]:  # Rank 0 first sees the other after the averaging.
        time.sleep(0.2 * (dist.get_rank() == (step < 4)))
    for micro in range(1 if "join" in way else 2):
        stays = "no_sync" in way or ("accumulation" in way and not micro)
        with ddp.no_sync() if stays else contextlib.nullcontext():
            (model if "bypass" in way else ddp)(torch.randn(8, 8)).square().mean().backward()
    if "reduced by hand" in way:
        average(one.grad for one in model.parameters())
    for one in model.parameters() if "noise" in way else ():
        one.grad += 0.1 * torch.randn_like(one)
    nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    for group in optimizer.param_groups if "warm-up" in way else ():
        group["lr"] = 0.1 * (step > 2)
    optimizer.step()
    optimizer.zero_grad()
    for one in model.parameters() if "clamped" in way else ():
        one.data.mul_(0.999).clamp_(-0.2, 0.2)
    if ("averaged" in way and step == 3) or ("averaged last" in way and step == 5):
        average(model.parameters())


def train(way):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 4))
    model[0].requires_grad_("thawed" not in way)
    if "fsdp2" in way:
        ddp = fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
    else:
        ddp = nn.parallel.DistributedDataParallel(model)
    model.requires_grad_()
    add_hook(way, ddp)
    optimizer = optimizer_for(way, list(model.parameters()))
    torch.manual_seed(dist.get_rank())
    for steps in [range(1 + 2 * dist.get_rank())] * 3 if "join" in way else [range(6)]:
        joined = [ddp, optimizer] if "zero" in way else [ddp]
        with Join(joined) if "join" in way else contextlib.nullcontext():
            for step in steps:
                take_step(way, step, model, ddp, optimizer)
    dist.barrier()
    return [(one.to_local() if "fsdp2" in way else one).tolist() for one in model.parameters()]


dist.init_process_group("gloo")
gc.freeze()  # Each watch searches all objects for its models.
results = {}
for name in sys.argv[1:]:
    way = name.split(", ")
    with gradsan.watch(on_finding=lambda _: None) as watch:
        weights = train(way)
    assert weights == train(way) and sys.getprofile() is None, way
    assert "failed" not in str(watch.report.coverage["undecided"]), watch.report
    results[name] = [(one.verdict, one.mechanism, one.ranks) for one in watch.report.findings]
Path(f"found{dist.get_rank()}.json").write_text(json.dumps(results))
dist.barrier()
os._exit(0)  # A thread of gloo's that outlives the interpreter can abort it.
