"""The process in which traces run beside a job, one after another.

For each, a byte comes on its standard input, with a packed trace's file. It replaces the contents
by a pickle of the outcome or of an error, and answers with a byte of 0.
"""

import contextlib
import gc
import pickle
import socket
from typing import IO

import torch

from gradsan.base.errors import ObstacleError, describe_failure
from gradsan.core.job import confine
from gradsan.core.judge import CoverageStatus
from gradsan.core.memory import host_share
from gradsan.pytorch.checks.failures import UnfinishedError, does_not_apply, status_after
from gradsan.pytorch.internals.dispatch import replacing_kernels
from gradsan.pytorch.replay.draws import NATIVE_DROPOUT
from gradsan.pytorch.tensors.modes import unnoticed
from gradsan.pytorch.tracing.comparing import Outcome, compare_sides
from gradsan.pytorch.tracing.packing import unpack

_NO_KERNEL = "with arguments from the 'CPU' backend"


def run(file: IO[bytes]) -> Outcome:
    trace, dtype, ranks = unpack(file)
    share = host_share(ranks)
    torch.set_default_dtype(dtype)
    torch.set_num_threads(share.threads)
    confine(share.bytes)
    with replacing_kernels(NATIVE_DROPOUT if trace.on_gpu else {}), unnoticed():
        return compare_sides(trace, share.bytes)


def _portable(error: Exception) -> Exception:
    """One that means the same to the job's session."""
    if does_not_apply(error):
        return ObstacleError(str(error))
    if isinstance(error, NotImplementedError) and _NO_KERNEL in str(error):
        operator = str(error).split("'")[1]
        reason = f"it ran beside the job, on the host, which has no {operator}"
        return UnfinishedError(reason, CoverageStatus.MEMORY)
    status = status_after(error)
    lacks = status == CoverageStatus.MEMORY
    return UnfinishedError(
        "the host ran out of memory" if lacks else describe_failure(error), status
    )


def _answer(file: IO[bytes]) -> bytes:
    try:
        outcome = run(file)
        if outcome.evidence.unsettled is not None:
            outcome.evidence.unsettled = _portable(outcome.evidence.unsettled)
        return pickle.dumps(outcome)
    except Exception as error:
        return pickle.dumps(_portable(error))


def main() -> None:
    job = socket.socket(fileno=0)
    with contextlib.suppress(OSError):
        while descriptors := socket.recv_fds(job, 1, 1)[1]:
            with open(descriptors[0], "r+b") as file:
                answer = _answer(file)
                gc.collect()
                file.truncate(file.seek(0))
                file.write(answer)
            job.sendall(b"\0")
