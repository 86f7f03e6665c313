"""`gradsan check --script` beside the script's own cold start to the same step.

python -m bench script_cost              # the small job, with each of its switches
python -m bench script_cost -- ARG...    # any script that ends by itself after 8 steps

Each side starts with empty caches of its own. Jobs run side by side, and their two sides in turn.
"""

import argparse
import concurrent.futures
import json
import os
import sys
import tempfile
from pathlib import Path

from bench.accuracy.switches import SWITCHES
from bench.harness import GRADSAN, WORKLOADS, timed


def cold(command, seconds):
    """How long it took, and its status."""
    with tempfile.TemporaryDirectory() as cache:
        variables = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        taken, done = timed(["timeout", str(seconds), *command], env=variables, capture_output=True)
        return taken, done.returncode


def measure(name, words, seconds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        plain, status = cold([sys.executable, *words], seconds)
        check = [*GRADSAN, "check", "--json", str(path), "--script", *words]
        checked, _ = cold(check, 4 * seconds)
        report = json.loads(path.read_bytes()) if path.exists() else {}
    twin = [one["ran"] for one in report.get("checks", ()) if one["name"] == "eager"]
    remarks = [report.get("reason"), *report.get("notes", ()), status and f"plain exit {status}"]
    print(
        f"{name:20} {plain:6.1f} s {checked:6.1f} s {checked / plain:5.2f}x  "
        f"{report.get('verdict')}  {'compared' if any(twin) else 'NOT compared'} with eager mode  "
        + " ".join(one for one in remarks if one and "(--steps)" not in one),
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=int, default=120, help="the limit of each plain run")
    parser.add_argument("--only", nargs="*", default=["plain", *SWITCHES])
    parser.add_argument("script", nargs="*")
    options = parser.parse_args()
    jobs = {
        name: [str(WORKLOADS / "lm.py"), *SWITCHES.get(name, "").split()] for name in options.only
    }
    jobs = {Path(options.script[0]).name: options.script} if options.script else jobs
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda name: measure(name, jobs[name], options.seconds), jobs))


if __name__ == "__main__":
    main()
