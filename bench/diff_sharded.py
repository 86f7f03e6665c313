"""The time and the memory that `gradsan diff` takes for two distributed checkpoints of 2 GB each.

    PYTHONPATH=python python bench/diff_sharded.py

One side is saved by two ranks, in columns, and the other by one. The peer loads both with PyTorch.
"""

import os
import subprocess
import sys
import tempfile
import time

SHAPE, COUNT = (16384, 8192), 4  # of float32 tensors


def save(rank, ranks, folder):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, distribute_tensor

    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=ranks)
    mesh = dist.init_device_mesh("cpu", (ranks,))
    torch.manual_seed(0)
    state = {f"w{k}": distribute_tensor(torch.rand(SHAPE), mesh, [Shard(1)]) for k in range(COUNT)}
    dcp.save(state, checkpoint_id=folder)
    dist.destroy_process_group()


def write(*folders):
    import torch

    for ranks, folder in enumerate(folders, 1):
        torch.multiprocessing.spawn(save, (ranks, folder), ranks)


def peer(*folders):
    import torch
    import torch.distributed.checkpoint as dcp

    a, b = ({f"w{k}": torch.empty(SHAPE) for k in range(COUNT)} for _ in folders)
    for state, folder in zip((a, b), folders, strict=True):
        dcp.load(state, checkpoint_id=folder)
    assert all(torch.equal(a[name], b[name]) for name in a)


def measure(name, command):
    """The peak is that of the largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    print(f"{name}: status {status}, {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MB resident")


def main():
    with tempfile.TemporaryDirectory() as root:
        folders = [f"{root}/one", f"{root}/two"]
        subprocess.run([sys.executable, __file__, "write", *folders], check=True)
        measure("gradsan", [sys.executable, "-m", "gradsan", "diff", *folders])
        measure("PyTorch", [sys.executable, __file__, "peer", *folders])


if __name__ == "__main__":
    {"write": write, "peer": peer}[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
