"""Checks one program of the sweep at every offset."""

from typing import Any

from gradsan._worker import Job
from gradsan.pytorch.case import choose_device
from gradsan.pytorch.forking import share_machine
from gradsan.pytorch.sweep import sweep


def main(job: Job) -> dict[str, Any]:
    share_machine(job.scratch)
    job.progress("compiling and checking", compiled=True)
    options = job.options
    device, seed = choose_device(options["device"]), options["seed"] or 0
    return {"cells": list(sweep(options["producer"], options["normaliser"], device, seed))}
