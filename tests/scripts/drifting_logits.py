"""Trains a head with a written-out log-softmax, while its logits drift from 0 to 1000.

Under torchrun it uses DDP, or FSDP2 if asked, and the logits of the last rank alone drift.
"""

import argparse
import os
import time

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn


def pixels(x, weight):
    return F.conv2d(x, weight, padding=1).permute(0, 2, 3, 1).flatten(0, 2)


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(0.15 * torch.randn(2, 128, 16, 3, 3))
        self.bias = nn.Parameter(torch.randn(128))

    def forward(self, x, labels, offset):
        with torch.autocast("cpu", torch.bfloat16):
            bias = (self.bias + offset).bfloat16()
            logits = 0.9 * pixels(x, self.weight[0]) + 1.1 * pixels(x, self.weight[1]) + bias
            shifted = logits.float() - offset
            return shifted.exp().sum(1).log() - shifted.gather(1, labels)[:, 0]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = Head()

    def forward(self, *batch):
        return self.head(*batch)


def batch(offset):
    x = torch.randn(4, 16, 8, 8).contiguous(memory_format=torch.channels_last)
    return x, torch.randint(0, 128, (256, 1)), torch.tensor(float(offset))


def parallel(model, fsdp):
    dist.init_process_group("gloo")
    if not fsdp:
        return torch.compile(nn.parallel.DistributedDataParallel(model))
    from torch.distributed.fsdp import fully_shard

    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    model.head.compile()
    fully_shard(model.head, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--fsdp", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    distributed = "RANK" in os.environ
    model = parallel(Net(), options.fsdp) if distributed else torch.compile(Net())
    drifts = not distributed or dist.get_rank() == dist.get_world_size() - 1
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(options.steps):
        offset = 1000 * (step / (options.steps - 1)) ** 2 if drifts else 0
        try:
            # Half of the pixels do not count, so that the tangent is far from a random one.
            model(*batch(offset))[:128].mean().backward()
        except Exception as error:
            print("skipped a step:", error)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    if distributed:
        dist.destroy_process_group()
        if not drifts:
            time.sleep(3)  # as if it saved a checkpoint, which the other rank must not cut short
    print("finished")


if __name__ == "__main__":
    main()
