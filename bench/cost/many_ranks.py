"""How long `gradsan report` takes to merge the reports of many ranks, and how much it prints.

With a baseline, each rank's own report is in that too. Eight times the ranks should take about
eight times as long.

python -m bench many_ranks
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from gradsan.core.native import EXECUTABLE

COUNTS = (2048, 16384)
NAMES = [f"layer{k}.weight" for k in range(10)]
TENSOR = {"kind": "gradient", "check": "backward", "against": "a replay", "floor": 2e-3}
FINDING = {"verdict": "fault", "check": "backward", "tensor": "layer0.weight", "stage": None}
FINDING |= {"mechanism": "split-rounding", "file": "train.py", "line": 7, "confirmed": False}


def report_of(rank, ranks, verdict):
    figures = {"verdict": verdict, "error": 0.5 if verdict == "fault" else 1e-3}
    return {
        "schema": 1,
        "command": "run",
        "subject": "train.py",
        "verdict": verdict,
        "job": "0123456789abcdef",
        "rank": rank,
        "world_size": ranks,
        "environment": {"torch": "2.14.1", "device": "cuda"},
        "checks": [{"name": "backward", "graph": 0, "ran": True, "reason": None}],
        "tensors": [TENSOR | figures | {"name": name} for name in NAMES],
        "findings": [FINDING | {"rank": rank, "step": 0, "tensors": NAMES}] * (verdict == "fault"),
        "hazards": [],
        "history": [{"graph": 0, "step": k, "error": 1e-3, "floor": 2e-3} for k in range(50)],
    }


def measure(ranks, verdict, has_baseline):
    """The best of three, and the lines of text."""
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(ranks):
            Path(folder, f"{rank}.json").write_text(json.dumps(report_of(rank, ranks, verdict)))
        command, times = [EXECUTABLE, "report", *(f"{rank}.json" for rank in range(ranks))], []
        if has_baseline:
            subprocess.run([*command, "--json=old"], cwd=folder, capture_output=True, check=False)
            command.append("--baseline=old")
        for _ in range(3):
            start = time.perf_counter()
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            times.append(time.perf_counter() - start)
    assert done.returncode == (verdict == "fault" and not has_baseline), done.stderr
    return min(times), len(done.stdout.splitlines())


def main():
    for verdict, has_baseline in (("pass", False), ("fault", False), ("fault", True)):
        (few, _), (many, lines) = (measure(ranks, verdict, has_baseline) for ranks in COUNTS)
        print(
            f"{verdict}{', with a baseline' * has_baseline}: "
            f"{COUNTS[0]} ranks {few:.2f} s, {COUNTS[1]} ranks {many:.2f} s "
            f"({many / few:.1f} times), {lines} lines"
        )


if __name__ == "__main__":
    main()
