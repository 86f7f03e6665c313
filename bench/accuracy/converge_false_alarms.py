"""How often `converge` says `worse` or `better` of an arm that differs from eager only by rounding.

    python -m bench converge_false_alarms [--repeats 5] [--dump DIR/case.py]

Such arms are the cured one, and the compiled one where the check passes. Each is also judged by
eager's own measure alone, which shows what the measure without rounding adds.
"""

import argparse
import os
from collections import Counter, defaultdict

from bench.harness import WORKLOADS
from bench.harness.rules import convergence_verdict
from gradsan.commands import converge
from gradsan.worker.job import Job

CASES, SEGMENTATION = WORKLOADS / "converge_cases.py", WORKLOADS / "segmentation_task.py"
# The name, the file, its environment, steps and seeds.
MIX = [
    ("one batch, offset 1000", CASES, {"MODEL": "dump", "OFFSET": "1000"}, 50, 3),
    ("one batch, offset 300", CASES, {"MODEL": "dump", "OFFSET": "300"}, 100, 5),
    ("segmentation, offset 1000", SEGMENTATION, {"OFFSET": "1000"}, 100, 5),
    ("one batch, offset 0", CASES, {"MODEL": "dump", "OFFSET": "0"}, 100, 5),
    ("segmentation, offset 0", SEGMENTATION, {"OFFSET": "0"}, 50, 3),
    ("float32 with dropout", CASES, {"MODEL": "dropout"}, 100, 5),
    ("bfloat16 weights", CASES, {"MODEL": "bfloat16"}, 100, 5),
]


def by_eager_alone(arms, name):
    runs = zip(*(arms[one]["losses"] for one in ("eager", "perturbed", name)), strict=True)
    return convergence_verdict([(a[0], a[-1], b[-1], c[-1]) for a, b, c in runs])


def compare(report):
    """For each compiled arm: whether only rounding sets it apart, its entry, the plain verdict."""
    arms = {arm["name"]: arm for arm in report["convergence"]["arms"]}
    yield not report["findings"], arms["compiled"], by_eager_alone(arms, "compiled")
    yield True, arms["cured"], by_eager_alone(arms, "cured")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dump", help="a case that `run --dump` saved, to add to the mix")
    parser.add_argument("--only", default="", help="a part of the names to run")
    options = parser.parse_args()
    mix = MIX + [("the dump", options.dump, {}, 50, 3)] * bool(options.dump)
    counts = defaultdict(lambda: (Counter(), Counter()))
    for seed in range(options.repeats):
        for name, path, environment, steps, seeds in mix:
            if options.only not in name:
                continue
            os.environ.update(environment, DRAW=str(seed))
            given = {"case": str(path), "seed": seed, "steps": steps, "seeds": seeds}
            report = converge.main(Job("converge", given | {"device": options.device}))
            for only_rounding, arm, plain in compare(report):
                print(
                    f"{name}, seed {seed}, {arm['name']}: {arm['verdict']}, {arm['effect']:+.2%};",
                    f"{plain} by eager alone; yardstick {report['convergence']['yardstick']:.2%}",
                    flush=True,
                )
                for row in (name, "all") if only_rounding else (f"faulty: {name}",):
                    counts[row][0][arm["verdict"]] += 1
                    counts[row][1][plain] += 1
    for row, (verdicts, plain) in sorted(counts.items()):
        print(f"{row:36} {dict(verdicts)}; by eager alone {dict(plain)}")


if __name__ == "__main__":
    main()
