"""Watching other processes in tests."""

import os
import socket
import subprocess
import sys
import time

import pytest
from conftest import ROOT


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def state(process_id):
    """The first letter of the state that `ps` shows; "Z" if the process is dead or gone."""
    listing = subprocess.run(
        ["ps", "-o", "stat=", "-p", process_id], capture_output=True, text=True
    )
    return listing.stdout.strip()[:1] or "Z"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def torchrun(*words, cwd):
    """Two ranks on loopback."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    variables = os.environ | {"PYTHONPATH": str(ROOT / "python"), "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(
        [*launcher, *words], cwd=cwd, env=variables, capture_output=True, text=True, check=False
    )
