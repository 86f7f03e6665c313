"""`gradsan run` beside the plain job: on a full GPU, on a second start, and with each switch.

python bench/real_jobs.py full        # jobs that fill 90% and 97% of the allocator's cap
python bench/real_jobs.py switches    # a small job with each of its switches, healthy and spoiled

Every run has a time limit of its own. Runs of one job follow each other; jobs run side by side.
"""

import argparse
import concurrent.futures
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
FULL = {
    "0.9B": "--layers 12 --dim 2048 --vocab 32000 --batch 6 --seq 2048",
    "vocabulary": "--layers 4 --dim 768 --vocab 128256 --batch 4 --seq 2048",
    "blocks": "--layers 16 --dim 1024 --vocab 32000 --batch 8 --seq 2048 --scope block --ac full",
}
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

    def checking(self, step, calls, moments=("forward", "backward", "once")):
        """`calls` is how often a step calls the graph."""
        own = (entry for entry in self.spent if entry["step"] // calls == step)
        return sum(entry["spent"] for entry in own if entry["moment"] in moments)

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
    watcher = ["-m", "gradsan", "run", "--json", report, JOBS / "metered.py"] if watched else []
    command = [sys.executable, *watcher, JOBS / "lm.py", *flags.split()]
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


def fill(options, name):
    plain = launch(options, name, FULL[name], watched=False, cache=f"{name}-plain").result
    if plain is None:
        return print(f"{name}: the plain job did not finish", flush=True)
    calls = int(FULL[name].split()[1]) if "--scope block" in FULL[name] else 1
    step = statistics.median(plain["seconds"])
    print(
        f"{name} plain: first step {plain['seconds'][0]:.1f} s, then {step * 1e3:.0f} ms; "
        f"{plain['allocated_gib']:.2f} GiB allocated, {plain['reserved_gib']:.2f} reserved, "
        f"{plain['host_gib']:.1f} on the host",
        flush=True,
    )
    for planted in ("", " --plant 0 --steps 2"):
        for share in (90, 97):
            flags = f"{FULL[name]} --cap {plain['reserved_gib'] * 100 / share:.3f}{planted}"
            title = f"{name}-{share}{'-planted' * bool(planted)}"
            run = launch(options, title, flags, watched=True, cache=name)
            text = "DID NOT FINISH"
            if run.result is not None:
                first = run.checking(0, calls)
                last = run.checking(1 if planted else 2, calls, ("forward", "backward"))
                text = (
                    f"a check {last:.2f} s = {last / step:.1f} steps; first step "
                    f"{run.result['seconds'][0] - first:.1f} s and {first:.1f} s of checks; "
                    f"{run.result['allocated_gib']:.2f} GiB allocated, "
                    f"{run.result['host_gib']:.1f} on the host"
                )
            print(f"{title}: {run.verdict}; {text}", flush=True)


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
    parser.add_argument("names", nargs="+", choices=["full", "switches", *FULL, *SWITCHES])
    parser.add_argument("--limit", type=float, default=180, help="seconds for each run")
    parser.add_argument("--workers", type=int, default=16, help="jobs at a time")
    parser.add_argument("--logs", type=Path, help="a folder for each run's output and report")
    options = parser.parse_args()
    groups = {"full": FULL, "switches": SWITCHES}
    names = [name for word in options.names for name in groups.get(word, [word])]
    with tempfile.TemporaryDirectory() as scratch:
        options.caches, options.logs = Path(scratch), options.logs or Path(scratch)
        options.logs.mkdir(parents=True, exist_ok=True)
        with concurrent.futures.ThreadPoolExecutor(options.workers) as pool:
            list(pool.map(lambda name: (fill if name in FULL else switch)(options, name), names))


if __name__ == "__main__":
    main()
