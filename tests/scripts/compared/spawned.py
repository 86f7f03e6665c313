"""`python spawned.py TWIST`: two ranks that have no RANK variable, and seed nothing."""

import sys
import tempfile

import torch
import torch.distributed as dist


class Model(torch.nn.Linear):
    """Inside DDP, Dynamo may skip a module that has only PyTorch's own code."""

    def forward(self, x):
        return super().forward(x).tanh()


def train(rank, store):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(Model(4, 4))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    step = torch.compile(model.module if sys.argv[1] == "bypass" else model, backend="aot_eager")
    for _ in range(4):
        step(torch.randn(2, 4)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train, args=(f"{folder}/store",), nprocs=2)
