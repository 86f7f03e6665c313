"""What the benchmarks share: where things lie, how gradsan is started, and how time is taken."""

import contextlib
import fcntl
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HARNESS = Path(__file__).resolve().parent
ROOT, WORKLOADS = HARNESS.parents[1], HARNESS.with_name("workloads")
GRADSAN = [sys.executable, "-m", "gradsan"]


def timed(command, **options):
    """The seconds that a command takes, and how it has ended."""
    start = time.perf_counter()
    done = subprocess.run(command, **options)
    return time.perf_counter() - start, done


def best_seconds(runs, repeats):
    """Each function's shortest time, after a warm-up. They take turns, so a busy spell hits all."""
    times = {name: [] for name in runs}
    for _ in range(repeats + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    return {name: min(taken[1:]) for name, taken in times.items()}


@contextlib.contextmanager
def alone_on_the_gpu():
    """Lets benchmarks compile side by side, and measure in turn."""
    with open(f"{tempfile.gettempdir()}/gradsan-bench.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
