"""`gradsan run` beside a small job with each of its switches, healthy and spoiled.

python -m bench switches [SWITCH...]

Every run has a time limit of its own. Runs of one job follow each other; jobs run side by side.
"""

import argparse
import concurrent.futures
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.harness import HARNESS, WORKLOADS

SWITCHES = {
    "flex-256": "--attn flex",
    "flex-16384": "--attn flex --seq 16384",
    "dropout": "--dropout 0.1",
    "cuda-graphs": "--mode reduce-overhead",
    "checkpoints": "--ac full",
    "selective": "--ac selective",
    "ddp": "--parallel ddp",
    "fsdp2": "--parallel fsdp --scope block",
    "tensor-parallel": "--parallel tp",
    "float8": "--fp8",
    "compiled-autograd": "--compiled-autograd",
    "compiled-optimizer": "--compiled-optimizer",
    "ragged": "--ragged",
}


@dataclass
class Run:
    """`result` is the job's last line, or None if it did not get there."""

    result: dict | None
    spent: list
    report: dict

    @property
    def verdict(self):
        checks = self.report.get("checks", ())
        ran = "+".join(sorted({check["name"] for check in checks if check["ran"]}))
        failed = self.report.get("training", {}).get("failed")
        coverage = self.report.get("coverage", {})
        judged = f"{coverage.get('judged')} judged, gaps {coverage.get('gaps')}"
        return f"{self.report.get('verdict')} ({ran or 'none'} ran, {failed} failed, {judged})"


def launch(options, name, flags, *, watched, cache):
    log, report = (options.logs / f"{name}.{kind}" for kind in ("log", "json"))
    watcher = ["-m", "gradsan", "run", "--json", report, HARNESS / "metered.py"] if watched else []
    command = [sys.executable, *watcher, WORKLOADS / "lm.py", *flags.split()]
    variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(options.caches / cache)}
    with log.open("w") as output:
        try:
            subprocess.run(
                command, stdout=output, stderr=output, env=variables, timeout=options.limit
            )
        except subprocess.TimeoutExpired:
            print(f"{name}: stopped after {options.limit} s", flush=True)
    printed = log.read_text().splitlines()
    lines = [json.loads(line) for line in printed if line.startswith('{"')]
    for error in (line for line in printed if "Error: " in line):
        print(f"{name}: {error}", flush=True)
    return Run(
        next((line for line in lines if "loss" in line), None),
        [line for line in lines if "spent" in line],
        json.loads(report.read_text()) if watched and report.exists() else {},
    )


def switch(options, name):
    flags = f"{SWITCHES[name]} --hash"
    plain = launch(options, f"{name}-plain", flags, watched=False, cache=name).result
    run = launch(options, name, flags, watched=True, cache=name)
    text = f"finished: plain {bool(plain)}, watched {bool(run.result)}"
    if plain and run.result:
        weights = "the same weights"
        if plain["weights"] != run.result["weights"]:
            # Atomic additions make some jobs differ from themselves.
            again = launch(options, f"{name}-again", flags, watched=False, cache=name).result
            repeats = again and again["weights"] == plain["weights"]
            weights = "OTHER WEIGHTS" if repeats else "the plain job's weights do not repeat"
        text = (
            f"finished; checks {sum(entry['spent'] for entry in run.spent):.1f} s; "
            f"{weights}, "
            f"loss {run.result['loss']:.5f} against {plain['loss']:.5f}"
        )
    print(f"{name}: {run.verdict}; {text}", flush=True)
    flags = f"{SWITCHES[name]} --plant 0 --steps 2"
    run = launch(options, f"{name}-planted", flags, watched=True, cache=name)
    print(f"{name}-planted: {run.verdict}; finished: {bool(run.result)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(SWITCHES)}; by default all")
    parser.add_argument("--limit", type=float, default=180, help="seconds for each run")
    parser.add_argument("--workers", type=int, default=16, help="jobs at a time")
    parser.add_argument("--logs", type=Path, help="a folder for each run's output and report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.caches, options.logs = Path(scratch), options.logs or Path(scratch)
        options.logs.mkdir(parents=True, exist_ok=True)
        with concurrent.futures.ThreadPoolExecutor(options.workers) as pool:
            list(pool.map(lambda name: switch(options, name), options.names or SWITCHES))


if __name__ == "__main__":
    main()
