"""The time and the memory that `gradsan diff` takes for two distributed checkpoints of 2 GB each.

    python -m bench diff_sharded [--tensors N] [--repeats N] [--peer]

One side is saved by two ranks, in columns, and the other by one. Each round reads all files with
`cat`, and runs gradsan. With `--peer` it also loads both sides with PyTorch. The files are in the
page cache, where reading is fastest and so hardest to keep up with.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from gradsan.core.native import EXECUTABLE

ROWS, COLUMNS = 65536, 8192  # of float32, in all tensors together


def state_of(count, make):
    return {f"w{k}": make((ROWS // count, COLUMNS)) for k in range(count)}


def save(rank, ranks, folder, count):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.tensor import Shard, distribute_tensor

    dist.init_process_group("gloo", f"file://{folder}.store", rank=rank, world_size=ranks)
    mesh = dist.init_device_mesh("cpu", (ranks,))
    torch.manual_seed(0)
    state = state_of(count, lambda shape: distribute_tensor(torch.rand(shape), mesh, [Shard(1)]))
    dcp.save(state, checkpoint_id=folder)
    dist.destroy_process_group()


def write(count, *folders):
    import torch

    for ranks, folder in enumerate(folders, 1):
        torch.multiprocessing.spawn(save, (ranks, folder, int(count)), ranks)


def peer(count, *folders):
    import torch
    import torch.distributed.checkpoint as dcp

    a, b = (state_of(int(count), torch.empty) for _ in folders)
    for state, folder in zip((a, b), folders, strict=True):
        dcp.load(state, checkpoint_id=folder)
    assert all(torch.equal(a[name], b[name]) for name in a)


def measure(command):
    """Seconds, seconds of CPU, the peak MB of the largest process, and the MB that were written."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0, command
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, usage.ru_oublock / 2048


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tensors", type=int, default=4)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--peer", action="store_true")
    options = parser.parse_args()
    os.environ["GRADSAN_PYTHON"] = sys.executable
    with tempfile.TemporaryDirectory() as root:
        folders = [f"{root}/one", f"{root}/two"]
        words = [str(options.tensors), *folders]
        subprocess.run([sys.executable, __file__, "write", *words], check=True)
        commands = {
            "cat": ["cat", *Path(root).glob("*/*")],
            "gradsan": [EXECUTABLE, "diff", *folders],
        }
        if options.peer:
            commands["PyTorch"] = [sys.executable, __file__, "peer", *words]
        rounds = [list(map(measure, commands.values())) for _ in range(options.repeats)]
    for column, name in enumerate(commands):
        seconds, cpu, resident, written = zip(*(row[column] for row in rounds), strict=True)
        ratios = [row[column][0] / row[0][0] for row in rounds]
        print(
            f"{name}: {statistics.median(seconds):.2f} s, {statistics.median(ratios):.1f} times cat"
            f" ({min(ratios):.1f} to {max(ratios):.1f}), {statistics.median(cpu):.2f} s of CPU,"
            f" {max(resident):.0f} MB resident, {max(written):.1f} MB written"
        )
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    STEPS = {"write": write, "peer": peer}
    STEPS[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in STEPS else main()
