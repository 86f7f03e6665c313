"""`gradsan compare` beside the plain runs that it needs, and the size of a record.

python -m bench compare_cost [--record] 'COMMAND A' 'COMMAND B'

Each command should take the 8 steps that `compare` does, and have filled the compiler's caches. It
really runs here, outside the file guard. The times are the medians of the repeats.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.harness import GRADSAN, timed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="also record A")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("commands", nargs=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        report, record = Path(folder, "report.json"), Path(folder, "a.gradsan")
        rounds = []
        for _ in range(options.repeats):
            times = [timed(one, shell=True, check=True)[0] for one in options.commands]
            times.append(timed([*GRADSAN, "compare", "--json", report, *options.commands])[0])
            print("A, B and compare:", *(f"{one:.1f} s" for one in times), flush=True)
            rounds.append(times)
        *plain, taken = map(statistics.median, zip(*rounds, strict=True))
        sides = json.loads(report.read_bytes())["comparison"]["sides"]
        for name, side, each in zip("AB", sides, plain, strict=True):
            print(f"{name}: {each:.1f} s plain; runs in the comparison: {side['runs']}")
        needed = sum(side["runs"] * each for side, each in zip(sides, plain, strict=True))
        print(f"compare: {taken:.1f} s, {taken / needed:.2f} times the plain runs", flush=True)
        if options.record:
            subprocess.run([*GRADSAN, "record", "-o", record, options.commands[0]], check=True)
            print(f"a record of A: {record.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
