"""Runs `gradsan fix` on every known fault, and counts those that it cures with Inductor on.

PYTHONPATH=python python bench/fix_catalogue.py [--device cpu] [ID...]
"""

import argparse
import collections
import time

import torch

from gradsan.commands import fix
from gradsan.reports import catalogue
from gradsan.worker.job import Job


def outcome_of(report):
    working = [cure for cure in report["workarounds"] if cure["cures"]]
    if any(cure["keeps_inductor"] for cure in working):
        return "with Inductor"
    return "without Inductor" if working else "only eager"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("ids", nargs="*")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    entries = catalogue.entries()
    ids = options.ids or [entry["id"] for entry in entries if options.device in entry["devices"]]
    counts = collections.Counter()
    for name in ids:
        start, path = time.monotonic(), str(catalogue.case_of(catalogue.entry(name)))
        report = fix.main(
            Job("fix", {"case": path, "device": options.device, "seed": 0, "all": False})
        )
        present = report["verdict"] in ("fault", "warn")
        outcome = outcome_of(report) if present else report["verdict"]
        counts[outcome] += 1
        cures = ", ".join(cure["name"] for cure in report["workarounds"] if cure["cures"])
        print(f"{name:38} {outcome:17} {time.monotonic() - start:4.0f} s  {cures}", flush=True)
    print(f"torch {torch.__version__}, {options.device}: {dict(counts)}")


if __name__ == "__main__":
    main()
