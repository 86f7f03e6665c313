"""What `gradsan run` adds to a command that never imports PyTorch: `python -c pass`, in turns."""

import statistics
import subprocess
import sys
import time

from gradsan.core.native import EXECUTABLE

TURNS = 100
PLAIN = [sys.executable, "-c", "pass"]


def milliseconds(command):
    start = time.perf_counter()
    subprocess.run(command, capture_output=True, check=False)
    return 1000 * (time.perf_counter() - start)


def main():
    commands = (PLAIN, [EXECUTABLE, "run", "--", *PLAIN])
    turns = [[milliseconds(command) for command in commands] for _ in range(TURNS)]
    plain, watched = map(statistics.median, zip(*turns, strict=True))
    print(f"medians of {TURNS}: {plain:.1f} ms plain, {watched:.1f} ms under `run`")


if __name__ == "__main__":
    main()
