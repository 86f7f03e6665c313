"""Trains a small model in the way that its words say, such as `accumulate=4 bf16`.

It prints each step's loss. With `save=FILE`, rank 0 saves the gradients of its first step, and its
last weights.
"""

import contextlib
import os
import random
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from model import VOCAB, model_for
from optimizers import optimizer_for

BATCH, LENGTH = 16, 24
words = (word.partition("=") for word in sys.argv[1:])
way = {name: value if name == "save" else float(value or 1) for name, _, value in words}
device = "cuda" if "cuda" in way else "cpu"
ranks, rank = int(os.getenv("WORLD_SIZE", 1)), int(os.getenv("RANK", 0))
if ranks > 1:
    dist.init_process_group("gloo")
if "unseeded" not in way:
    torch.manual_seed(int(way.get("seed", 0)))


def batch(step):
    """Each token mostly follows from the one before, and the rows have uneven lengths."""
    generator = torch.Generator().manual_seed(step + 100 * int(way.get("data", 0)))
    tokens = torch.randint(VOCAB, (BATCH, LENGTH + 1), generator=generator)
    follows = torch.rand(BATCH, LENGTH + 1, generator=generator) < 0.5
    for place in range(1, LENGTH + 1):
        after = (5 * tokens[:, place - 1] + 1) % VOCAB
        tokens[:, place] = torch.where(follows[:, place], after, tokens[:, place])
    lengths = torch.randint(4, LENGTH + 1, (BATCH, 1), generator=generator)
    labels = tokens[:, :-1] if "unshifted" in way else tokens[:, 1:]
    labels = labels.masked_fill(torch.arange(LENGTH) >= lengths, -100)
    return tokens[:, :-1].to(device), labels.to(device)


def distributed(model):
    mesh = ranks > 1 and dist.init_device_mesh("cpu", (ranks,))
    if "fsdp" in way:
        from torch.distributed.fsdp import fully_shard

        return [fully_shard(one, mesh=mesh) for one in (*model.blocks, model)][-1]
    if "tensor-parallel" in way:
        from torch.distributed.tensor import parallel

        plan = {"up": parallel.ColwiseParallel(), "down": parallel.RowwiseParallel()}
        for block in model.blocks:
            parallel.parallelize_module(block, mesh, plan)
    if shares_batch:
        wrapped = torch.nn.parallel.DistributedDataParallel(model)
        return model if "bypass" in way else wrapped
    return model


def passes(step):
    (tokens, labels), total = batch(step), 0.0
    count, micro = (labels != -100).sum(), int(way.get("accumulate", 1))
    if shares_batch:
        tokens, labels, count = tokens[rank::ranks], labels[rank::ranks], count / ranks
    half = torch.float16 if "scaler" in way else torch.bfloat16
    for x, y in zip(tokens.chunk(micro), labels.chunk(micro), strict=True):
        is_mixed = "autocast" in way or "scaler" in way
        with torch.autocast(device, half) if is_mixed else contextlib.nullcontext():
            logits = network(x, step % 2) if "skips-layer" in way else network(x)
        loss = F.cross_entropy(logits.float().flatten(0, 1), y.flatten(), reduction="sum")
        loss = loss / (micro * (y != -100).sum() if "mean-of-means" in way else count)
        scaler.scale(
            loss * way.get("loss-times", 1) * (1.1 if "once" in way and step == 2 else 1)
        ).backward()
        total += loss.detach()
        if "logs" in way and random.random() < 0.1:
            print("a sample of the losses:", loss.item(), file=sys.stderr)
    return total


shares_batch = ranks > 1 and not {"split", "tensor-parallel"} & way.keys()
model = model_for(way).to(device, torch.bfloat16 if "bf16" in way else torch.float32)
if "times" in way:
    model.blocks[0].down.weight.register_hook(lambda gradient: gradient * way["times"])
network = distributed(torch.nn.Sequential(model) if "wrapped" in way else model)
network = torch.compile(network, backend="aot_eager") if "compile" in way else network
optimizer, take_step = optimizer_for(way, model)
scaler = torch.amp.GradScaler(device, 2 ** way.get("scaler", 0), enabled="scaler" in way)
sampler = torch.utils.data.RandomSampler(range(BATCH)) if "shuffles" in way else None
rare = torch.optim.SGD(torch.nn.Linear(2, 2).parameters()) if "rare-steps" in way else None
first, gradients = 0, {}
if "resume" in way:
    saved = torch.load("state.pt")
    model.load_state_dict(saved["model"])
    first = saved["step"]
    if "forgets-state" not in way:
        optimizer.load_state_dict(saved["optimizer"])

for step in range(first, int(way.get("stop", 6))):
    for group in optimizer.param_groups if "warm-up" in way else ():
        group["lr"] = 3e-3 * step / way["warm-up"]
    if "closure" in way or "lbfgs" in way:
        loss = optimizer.step(lambda step=step: (model.zero_grad(), passes(step))[1])
    else:
        loss = passes(step)
        if "clip" in way:
            torch.nn.utils.clip_grad_norm_(model.parameters(), way["clip"])
        if "save" in way and not gradients:
            named = model.named_parameters()
            gradients = {name: one.grad.clone() for name, one in named if one.grad is not None}
        if "scaler" in way:
            scaler.step(optimizer)
            scaler.update()
        elif "by-hand" in way:
            for one in model.parameters():
                one.data -= 0.1 * one.grad
        else:
            take_step()
    for one in model.parameters() if "shrinks" in way else ():
        one.data *= 0.9999
    if "never-clears" not in way:
        model.zero_grad(set_to_none="keeps-zeros" not in way)
    if shares_batch:
        dist.all_reduce(loss := loss / ranks)
    print(f"step {step} loss {loss.item():.8f}", flush=True) if rank == 0 else None

if "stop" in way and rank == 0:
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
    torch.save(state, "state.pt")
if "save" in way and rank == 0:
    torch.save({"gradients": gradients, "weights": model.state_dict()}, way["save"])
if ranks > 1:
    dist.barrier()
    os._exit(0)  # A thread of gloo's that outlives the interpreter can abort it.
