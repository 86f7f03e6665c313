"""Two ranks, from a launcher's variables or, with --spawn, from a process group alone."""

import os
import sys

import mixture
import torch
import torch.distributed as dist


def main(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    model = torch.compile(torch.nn.parallel.DistributedDataParallel(mixture.Mixture()))
    mixture.train(model, rank)
    mixture.keep(model, rank)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    if "--spawn" in sys.argv:
        torch.multiprocessing.spawn(main, nprocs=2)
    else:
        main(int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or sys.argv[1]))
