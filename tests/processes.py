"""Watching other processes in tests."""

import subprocess
import time

import pytest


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
