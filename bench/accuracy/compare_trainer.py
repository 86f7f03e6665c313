"""`gradsan compare` on real libraries: pretrained distilgpt2 under Trainer, on a CPU.

    python -m bench compare_trainer [--old-python PYTHON] [--only WORDS...]

PYTHON has transformers 4.45.2 and accelerate 1.0.1. That Trainer averages the means of its
micro-batches, which is wrong where rows have uneven lengths. The model keeps its dropout, and the
file guard is on.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.harness import WORKLOADS
from gradsan.core.native import EXECUTABLE

JOB = WORKLOADS / "trainer.py"
BATCH = 4
RECORD = "old.gradsan"
COLUMNS = "{:42} {:8} {:12} {:>9} {:>9} {:>5} {:>7}  {}"


def command(*flags, python=sys.executable, ranks=1, accumulate=1):
    words = [python]
    if ranks > 1:
        words += ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        words += [f"--nproc-per-node={ranks}"]
        flags += ("--ddp_backend=gloo",)
    words += [str(JOB), "--output_dir=out", "--use_cpu", "--report_to=none", *flags]
    words += [f"--per_device_train_batch_size={BATCH // ranks // accumulate}"]
    return shlex.join([*words, f"--gradient_accumulation_steps={accumulate}"])


def rows(old_python):
    """Each row's name, its right verdict, and the two sides."""
    for dtype, flags in (("float32", ()), ("bfloat16", ("--bf16",))):
        plain = command(*flags)
        yield f"{dtype}, accumulation 1 and 4", "pass", plain, command(*flags, accumulate=4)
        yield f"{dtype}, one rank and two", "pass", plain, command(*flags, ranks=2)
        yield f"{dtype}, checkpointing", "pass", plain, command(*flags, "--gradient_checkpointing")
    if old_python:
        old, accumulated = (command(python=old_python, accumulate=count) for count in (1, 4))
        yield "4.45.2, accumulation 1 and 4", "fault", old, accumulated
        yield "a record of 4.45.2, and this release", "pass", RECORD, command()


def gradsan(name, *words, steps, folder):
    """Returns the seconds that it took."""
    start = time.perf_counter()
    done = subprocess.run(
        [EXECUTABLE, name, f"--steps={steps}", *words],
        cwd=folder,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == 2:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def worst_error(report, kind):
    steps = (step for one in report["tensors"] if one["kind"] == kind for step in one["steps"])
    errors = [step["error"] for step in steps if step["error"] is not None]
    return f"{max(errors):.2g}" if errors else "-"


def figures(report, seconds):
    comparison = report["comparison"]
    remarks = [
        key.replace("_", " ") for key in ("without_dropout", "in_float32") if comparison[key]
    ]
    remarks += [finding["mechanism"] for finding in report["findings"]]
    return (
        report["verdict"],
        worst_error(report, "gradient"),
        worst_error(report, "update"),
        "+".join(str(side["runs"]) for side in comparison["sides"]),
        f"{seconds:.0f}",
        ", ".join(filter(None, [*remarks, report["reason"]])),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--old-python", type=os.path.abspath, help="has the old transformers")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names to run")
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--reports", type=Path, help="a folder in which to keep the reports")
    options = parser.parse_args()
    print(COLUMNS.format("", "right", "verdict", "gradient", "update", "runs", "seconds", ""))
    with tempfile.TemporaryDirectory() as folder:
        common = {"steps": options.steps, "folder": folder}
        for number, (name, right, a, b) in enumerate(rows(options.old_python)):
            if not any(part in name for part in options.only):
                continue
            if a == RECORD:
                seconds = gradsan("record", "-o", a, command(python=options.old_python), **common)
                size = Path(folder, a).stat().st_size
                print(f"Recording took {seconds:.0f} s, and wrote {size / 1e6:.1f} MB.")
            path = Path(options.reports or folder, f"{number}.json").absolute()
            seconds = gradsan("compare", "--json", path, a, b, **common)
            report = json.loads(path.read_text(encoding="utf-8"))
            print(COLUMNS.format(name, right, *figures(report, seconds)), flush=True)


if __name__ == "__main__":
    main()
