"""Shows, on a PyTorch that gradsan was not tested with, that a planted fault is still found.

The test runs once for the machine, as this module in a process of its own.
"""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import subprocess
import sys
from typing import Any

import torch
from torch import fx

from gradsan.base.cache import cache_folder
from gradsan.base.errors import describe_failure
from gradsan.core.judge import Ledger
from gradsan.core.native import VERSION
from gradsan.pytorch.session.host import listening
from gradsan.pytorch.session.policy import Policy
from gradsan.pytorch.session.session import Session
from gradsan.reports.catalogue import measured_versions

_SECONDS = 300
_OUTCOMES = ("caught", "missed")


def enter_self_test(ledger: Ledger) -> None:
    """Does nothing unless the ledger's verdict would vouch for the gradients."""
    version = str(torch.__version__)
    if version.partition("+")[0] in measured_versions():
        return
    if ledger.report()["verdict"] in ("pass", "warn"):
        ledger.self_test(version, _outcome(version))


@functools.cache
def _outcome(version: str) -> str:
    """One of _OUTCOMES, or why there is none. The lock lets one of a job's ranks do it for all."""
    build = repr((VERSION, version, torch.version.git_version)).encode()
    path = cache_folder() / "self-tests" / hashlib.sha256(build).hexdigest()[:32]
    # Where nothing can be stored, each process tests for itself.
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+", errors="replace") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if (outcome := file.read()) not in _OUTCOMES and (outcome := _launch()) in _OUTCOMES:
                file.truncate(0)
                file.write(outcome)
            return outcome
    return _launch()


def _launch() -> str:
    # The job's own settings could keep the test from compiling, or from finishing a check.
    settings = ("TORCHDYNAMO", "TORCH_COMPILE", "TORCH_CACHING", "GRADSAN_")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(settings)}
    variables |= {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SECONDS,
            check=True,
        )
        return str(json.loads(done.stdout.splitlines()[-1]))
    except subprocess.CalledProcessError as error:
        return f"its process ended with status {error.returncode}"
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired) as error:
        return describe_failure(error)


def _plant(graph: fx.Graph) -> None:
    """The derivative of a sine becomes another function."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
        node.target = torch.ops.aten.tanh.default


def _test() -> str:
    ledger = Ledger("check", "self-test")
    weight = torch.linspace(1, 3, 8, requires_grad=True)
    options: dict[str, Any] = {"post_grad_custom_post_pass": _plant}
    with listening(Session(ledger, Policy(lambda _: "weight", ["backward"]))):
        torch.compile(lambda w: w.sin().sum(), options=options)(weight).backward()
    if weight.grad is None or not weight.grad.allclose(weight.tanh()):
        return "the fault could not be planted"
    return "caught" if ledger.report()["verdict"] == "fault" else "missed"


if __name__ == "__main__":
    try:
        print(json.dumps(_test()))
    except Exception as failure:
        print(json.dumps(describe_failure(failure)))
