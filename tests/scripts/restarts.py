"""Several attempts of a job on two ranks, which share one store as they do under torchrun.

Each attempt is a new process. Each rank saves what its watch found in each.
"""

import gc
import json
import os
import traceback
from pathlib import Path

import torch
import torch._dynamo  # An optimizer imports it, which each attempt would have to wait for.
import torch.distributed as dist
from torch import nn
from torch.testing._internal.distributed import fake_pg  # noqa: F401

import gradsan

RANK = int(os.environ["RANK"])
# Whether it bypasses DDP, each rank's count of restarts, and the rank that is behind at each step.
ATTEMPTS = {
    "starts late, ends first": (True, (0, 0), 1),
    "mended, and rank 0 is ahead": (False, (0, 0), 1),
    "counts differ": (True, (1, 0), 1),
    "mended, and rank 1 is ahead": (False, (1, 0), 0),
    "joins late": (True, (2, 1), 1),
}


def attempt(name, bypasses, counts, behind):
    os.environ["TORCHELASTIC_RESTART_COUNT"] = str(counts[RANK])
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    turns = dist.PrefixStore(name, store)
    # Gloo would take an earlier attempt's addresses from the default group's keys.
    dist.init_process_group("fake", store=store, rank=RANK, world_size=2)
    group = dist.ProcessGroupGloo(turns, RANK, 2)
    torch.manual_seed(0)
    model = nn.Linear(8, 4)
    ddp = nn.parallel.DistributedDataParallel(model, init_sync=False)
    ddp.register_comm_hook(None, lambda _, bucket: mean(group, bucket))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    torch.manual_seed(os.getpid())
    if name == "joins late" and behind == RANK:
        turns.wait(["4"])
    with gradsan.watch(on_finding=lambda _: None) as watch:
        if "starts late" in name:
            group.barrier().wait()  # as when a DDP is made
            turns.wait(["4"] * (behind == RANK))
        for step in range(5):
            (model if bypasses else ddp)(torch.randn(8, 8)).square().mean().backward()
            if behind == RANK:
                turns.wait([str(step)])
            optimizer.step()
            optimizer.zero_grad()
            turns.set(str(step), "")
        group.barrier().wait()
        if (behind == RANK) != ("ends first" in name):
            turns.wait(["ended"])
    turns.set("ended", "")
    group.barrier().wait()
    assert "failed" not in str(watch.report.coverage["undecided"]), watch.report
    return [(one.verdict, one.mechanism, one.ranks) for one in watch.report.findings]


def mean(group, bucket):
    return group.allreduce([bucket.buffer().div_(2)]).get_future().then(lambda one: one.value()[0])


with gradsan.watch():  # Each attempt then finds gradsan loaded, and few objects to search.
    gc.freeze()
path = Path(f"found{RANK}.json")
path.write_text("{}")
for name, how in ATTEMPTS.items():
    if (child := os.fork()) == 0:
        try:
            path.write_text(json.dumps(json.loads(path.read_text()) | {name: attempt(name, *how)}))
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
