"""Lets benchmarks compile side by side, and measure in turn."""

import contextlib
import fcntl
import tempfile


@contextlib.contextmanager
def alone_on_the_gpu():
    with open(f"{tempfile.gettempdir()}/gradsan-bench.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
