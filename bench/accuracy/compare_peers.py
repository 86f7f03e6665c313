"""`gradsan compare` beside loss curves and `assert_close`, for faults found and false alarms.

    python -m bench compare_peers [--only WORDS...]

The pairs are those of tests/scripts/ways, on which gradsan was developed. The loss curves must
agree within 1% at each step. `assert_close` gets the first step's gradients and the last weights
by name, and the help that a user would give it: a loss scale is divided out, sparse tensors are
made dense, and both sides are cast to the coarser dtype. It is not applied where the two sides
name, shape or shard their weights differently.
"""

import argparse
import contextlib
import functools
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
from torch.distributed.tensor import DTensor

from bench.harness import ROOT
from gradsan.core.native import EXECUTABLE

sys.path.append(str(ROOT / "tests/scripts/ways"))

import fork_server
import pairs

LOOSE = {"rtol": 1e-2, "atol": 1e-2}
METHODS = {
    "gradsan": "gradsan compare",
    "losses": "loss curves within 1%",
    "default": "assert_close, default tolerances",
    "loose": "assert_close, rtol = atol = 0.01",
    "mixed": "assert_close, 0.01 in half precision alone",
    "gradients": "the same, on the gradients alone",
}


@dataclass
class Run:
    losses: list
    gradients: dict
    weights: dict


def unscaled(gradients, way):
    """Empty if a loss scale overflowed, as that step is skipped."""
    if not (scaler := re.search(r"scaler=(\d+)", way)):
        return gradients
    overflowed = not all(one.isfinite().all() for one in gradients.values())
    return {} if overflowed else {name: g / 2 ** int(scaler[1]) for name, g in gradients.items()}


@functools.cache
def plain_run(way):
    """Of processes in turn, the first has the gradients and the last has the weights."""
    parts = [f"{words} save={number}.pt" for number, words in enumerate(way.split("&&"))]
    with tempfile.TemporaryDirectory() as folder:
        command = pairs.command("&&".join(parts))
        done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr}")
        saved = [torch.load(f"{folder}/{n}.pt", weights_only=False) for n in range(len(parts))]
    losses = [float(loss) for loss in re.findall(r"^step \d+ loss (\S+)", done.stdout, re.M)]
    return Run(losses, unscaled(saved[0]["gradients"], way), saved[-1]["weights"])


def by_gradsan(a, b):
    """Forks of the server would be outside the file guard, so a scratch folder takes its place."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        words = ["compare", "--json", path, pairs.command(a), pairs.command(b), "--writable", "/"]
        done = subprocess.run([EXECUTABLE, *words], cwd=folder, capture_output=True, text=True)
        if done.returncode == 2:
            sys.exit(done.stderr)
        verdict = json.loads(path.read_text(encoding="utf-8"))["verdict"]
    return {"fault": "alarm", "warn": "alarm", "pass": "pass"}.get(verdict, "unknown")


def by_losses(a, b):
    steps = zip(a.losses, b.losses, strict=True)
    return "pass" if all(abs(y - x) <= 0.01 * abs(x) for x, y in steps) else "alarm"


def have_one_layout(a, b):
    if any(isinstance(one, DTensor) for run in (a, b) for one in run.weights.values()):
        return False
    shapes = [{name: one.shape for name, one in run.weights.items()} for run in (a, b)]
    return shapes[0] == shapes[1]


def are_close(ours, theirs, tolerances):
    if ours.keys() != theirs.keys():
        return False
    try:
        for name in ours:
            x, y = ours[name].to_dense(), theirs[name].to_dense()
            coarser = max(x.dtype, y.dtype, key=lambda dtype: torch.finfo(dtype).eps)
            torch.testing.assert_close(y.to(coarser), x.to(coarser), **tolerances)
    except AssertionError:
        return False
    return True


def by_assert_close(a, b, tolerances, *, with_weights=True):
    """A run has no gradients if a closure made them, or if they overflowed."""
    compared = [(a.gradients, b.gradients)] * bool(a.gradients and b.gradients)
    compared += [(a.weights, b.weights)] * with_weights
    if not compared or not have_one_layout(a, b):
        return "unknown"
    return "pass" if all(are_close(*both, tolerances) for both in compared) else "alarm"


def answers(a, b):
    runs = plain_run(a), plain_run(b)
    mixed = LOOSE if re.search("bf16|autocast|scaler", f"{a} {b}") else {}
    return {
        "gradsan": by_gradsan(a, b),
        "losses": by_losses(*runs),
        "default": by_assert_close(*runs, {}),
        "loose": by_assert_close(*runs, LOOSE),
        "mixed": by_assert_close(*runs, mixed),
        "gradients": by_assert_close(*runs, mixed, with_weights=False),
    }


def print_totals(counts):
    columns = "{:44}" + "{:>9}" * 7
    print(f"\n{'':44}{'faulty pairs':>27}{'healthy pairs':>36}")
    print(
        columns.format("", "found", "missed", "unknown", "accused", "random", "passed", "unknown")
    )
    for method, title in METHODS.items():
        faulty = [counts[method, "faulty", one] for one in ("alarm", "pass", "unknown")]
        healthy = [counts[method, "healthy", one] for one in ("alarm", "random", "pass", "unknown")]
        print(columns.format(title, *faulty, *healthy))
    print("\nrandom: those of the accused that have dropout or no seed.")
    print("unknown: gradsan is inconclusive, or assert_close cannot be applied.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the ways to run")
    options = parser.parse_args()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    # It warns whenever a DTensor is loaded without its process group.
    logging.getLogger("torch.distributed.device_mesh").setLevel(logging.ERROR)
    counts, columns = Counter(), "{:8}" + "{:10}" * len(METHODS) + "{}"
    print(columns.format("", *METHODS, ""))
    forks = fork_server.is_possible()
    with (
        fork_server.serving() if forks else contextlib.nullcontext(sys.executable) as python,
        mock.patch.object(sys, "executable", python),
    ):
        for kind, table in (("healthy", pairs.HEALTHY), ("faulty", pairs.FAULTY)):
            for a, b, *_ in table:
                if not any(part in way for part in options.only for way in (a, b)):
                    continue
                row = answers(a, b)
                print(columns.format(kind, *row.values(), f"{a!r} and {b!r}"), flush=True)
                is_random = bool(re.search("dropout|unseeded", f"{a} {b}"))
                for method, answer in row.items():
                    counts[method, kind, answer] += 1
                    counts[method, kind, "random"] += is_random and answer == "alarm"
    print_totals(counts)


if __name__ == "__main__":
    main()
