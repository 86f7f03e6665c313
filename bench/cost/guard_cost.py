"""`gradsan check --script` under the file guard, beside the same with `--writable /`.

python -m bench guard_cost [--rounds N] [JOB...]

The two take turns, after one run that fills the compiler's caches. That is the worst case, since
the guard's cost is in importing and opening files, and not in compiling.
"""

import argparse
import statistics
import sys
import tempfile

from bench.harness import GRADSAN, ROOT, WORKLOADS, timed

JOBS = {
    "tiny": [ROOT / "tests/scripts/compared/loop.py"],
    "loader": [ROOT / "tests/scripts/writers/experiment.py", "inductor", "workers", "no-files"],
    "llama": [WORKLOADS / "lm.py"],
}


def seconds(options, words):
    command = [*GRADSAN, "check", *options, "--script", *words]
    with tempfile.TemporaryDirectory() as folder:
        return timed(command, cwd=folder, capture_output=True, check=True)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    options = parser.parse_args()
    for name in options.jobs:
        seconds([], JOBS[name])
        times = {"guarded": [], "open": []}
        for turn in range(options.rounds):
            for side in sorted(times, reverse=bool(turn % 2)):
                times[side].append(seconds(["--writable", "/"] * (side == "open"), JOBS[name]))
                print(f"{name:8} {side} {times[side][-1]:.1f} s", file=sys.stderr, flush=True)
        guarded, unguarded = map(statistics.median, times.values())
        spread = ", ".join(f"{a / b - 1:+.1%}" for a, b in zip(*times.values(), strict=True))
        print(
            f"{name:8} {unguarded:5.1f} s without the guard, {guarded:5.1f} s with it: "
            f"{guarded / unguarded - 1:+.1%} (each round: {spread})",
            flush=True,
        )


if __name__ == "__main__":
    main()
