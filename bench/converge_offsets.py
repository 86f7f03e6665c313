"""What split rounding does to training, as the logits' shared offset grows.

    PYTHONPATH=python python bench/converge_offsets.py [--device cuda] [--offsets 0 100 1000]

With `--repeats N`, each offset is run with N values of --seed, and the verdicts are counted. At an
offset of 0 the model is healthy, so that counts false alarms.
"""

import argparse
import collections
import os
import statistics
from pathlib import Path

from gradsan.commands import converge
from gradsan.worker.job import Job

TASK = str(Path(__file__).with_name("models") / "segmentation_task.py")


def describe(report):
    convergence = report["convergence"]
    error = max(
        tensor["error"] or 0 for tensor in report["tensors"] if tensor["kind"] == "gradient"
    )
    print(f"  check: {report['verdict']}, worst gradient error {error:.1%};", end=" ")
    print(f"yardstick {convergence['yardstick']:.2%}")
    for arm in convergence["arms"]:
        first, last = (statistics.mean(curve[at] for curve in arm["losses"]) for at in (0, -1))
        line = f"  {arm['name']:10} {first:.4f} -> {last:.4f}"
        if "verdict" in arm:
            low, high = arm["interval"]
            line += f"  {arm['verdict']:9} {arm['effect']:+.2%} ({low:+.2%} to {high:+.2%})"
        print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--case", default=TASK)
    parser.add_argument("--device")
    parser.add_argument("--offsets", nargs="+", default=["0", "100", "1000"])
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    for offset in options.offsets:
        os.environ["OFFSET"] = offset
        verdicts = collections.Counter()
        for seed in range(options.repeats):
            report = converge.main(Job("converge", vars(options) | {"seed": seed}))
            where = report["environment"]
            print(f"offset {offset}, seed {seed}: torch {where['torch']}, {where['device_name']}")
            describe(report)
            verdicts[report["convergence"]["verdict"]] += 1
        if options.repeats > 1:
            print(f"offset {offset}: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
