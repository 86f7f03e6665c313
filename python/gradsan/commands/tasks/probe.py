"""Finds out what `audit` runs on, in a process that may touch the GPU."""

from typing import Any

import torch

from gradsan.pytorch.program.case import choose_device
from gradsan.pytorch.tensors.machine import environment
from gradsan.worker.job import Job


def main(job: Job) -> dict[str, Any]:
    device = torch.device(choose_device(job.options["device"]))
    # Compiling uses a GPU even for a program on the CPU, and that fails after a bad fork.
    if torch.cuda.is_available():
        torch.cuda.init()
    torch.ones(1, device=device, requires_grad=True).sum().backward()
    free = torch.cuda.mem_get_info()[0] if device.type == "cuda" else None
    return {"environment": environment(device, job.options["seed"] or 0), "free_gpu_bytes": free}
