"""Runs `gradsan repro` on cases, and prints a table of what it wrote.

python bench/repro.py [--budget SECONDS] CASE.py...
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(case: Path, budget: str) -> list[object]:
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "report.json")
        command = [sys.executable, "-m", "gradsan", "repro", case, "-o", Path(folder, "out")]
        start = time.monotonic()
        subprocess.run(
            [*command, "--budget", budget, "--json", saved], capture_output=True, check=False
        )
        seconds = round(time.monotonic() - start)
        report = json.loads(saved.read_text()) if saved.exists() else {}
    repro = report.get("repro", {})
    figures = (repro.get(key, "") for key in ("shrunk", "nodes_before", "nodes_after", "lines"))
    return [case.stem, report.get("verdict"), bool(repro.get("files")), *figures, seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="180")
    parser.add_argument("cases", nargs="+", type=Path)
    options = parser.parse_args()
    print("| Case | Verdict | Written | Shrunk | Nodes | Nodes left | Lines | Seconds |")
    print("| --- " * 8 + "|")
    for case in options.cases:
        print("|", " | ".join(map(str, measure(case, options.budget))), "|", flush=True)


if __name__ == "__main__":
    main()
