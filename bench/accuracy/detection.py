"""Faults caught and false alarms, for gradsan and for the usual ways to compare gradients.

Every method sees the same eager, compiled and float64 steps. Which cases are faults on this PyTorch
and device comes from the catalogue's measurements.

    python -m bench detection [--device cuda] [HEALTHY_CASE...]
"""

import argparse
import logging
from pathlib import Path

import torch

from bench.harness import ROOT
from gradsan.pytorch.internals.caches import caches_read_only
from gradsan.pytorch.program.case import load_case
from gradsan.pytorch.replay.float64 import Float64
from gradsan.pytorch.session.case_check import CaseChecker
from gradsan.reports import catalogue

HEALTHY = sorted((ROOT / "tests/cases/healthy").glob("*.py"))


def assert_close(compiled, eager, exact):
    try:
        torch.testing.assert_close(compiled, eager)
    except AssertionError:
        return False
    return True


def cosine_and_norm(compiled, eager, exact):
    """A cosine of at least 0.99, and norms within 5%."""
    a, b = (torch.view_as_real(t) if t.is_complex() else t for t in (compiled, eager))
    a, b = a.double().flatten(), b.double().flatten()
    return torch.equal(a, b) or bool(
        a @ b >= 0.99 * a.norm() * b.norm() and abs(a.norm() / b.norm() - 1) <= 0.05
    )


def same_with_float64(compiled, eager, exact):
    return torch._dynamo.utils.same(eager, compiled, exact)


PEERS = {
    "`torch.testing.assert_close`": assert_close,
    "cosine and norm against eager": cosine_and_norm,
    "`torch._dynamo.utils.same` with float64": same_with_float64,
}


def first_step(program, function, prepare=None):
    results = next(program.steps(function, 1, prepare))
    return {k: v.clone() for k, v in results.items() if k.kind != "state" and v is not None}


def alarms(path, device):
    """Whether each method objects to the case."""
    program = load_case(str(path)).program(device, 0)
    with CaseChecker(program, path.name) as checker:
        found = {"gradsan": checker.check_variant().report()["verdict"] in ("warn", "fault")}
        eager = first_step(program, program.compiler.eager)
        # The peers get their best chance on random programs.
        with caches_read_only(), torch._inductor.config.patch(fallback_random=True):
            compiled = first_step(program, program.compiler.compile())
        try:
            with Float64():
                exact = first_step(program, program.compiler.eager, program.state.widen)
        except Exception:
            exact = first_step(program, program.compiler.eager, program.state.widen)
    for name, agrees in PEERS.items():
        found[name] = not all(
            k in compiled and agrees(compiled[k], eager[k], exact[k]) for k in eager
        )
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("healthy", nargs="*", type=Path, default=HEALTHY)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    logging.disable(logging.ERROR)
    here = {"torch": torch.__version__.partition("+")[0], "device": options.device, "present": True}
    faults = [
        catalogue.FOLDER / f"{entry['id']}.py"
        for entry in catalogue.entries()
        if not entry.get("of_an_operator")
        and any(here.items() <= row.items() for row in entry["measured"])
    ]
    caught = {path.stem: alarms(path, options.device) for path in faults}
    false = {path.stem: alarms(path, options.device) for path in options.healthy}
    print(f"torch {torch.__version__}, {options.device}\n")
    print("| Method | Faults caught | False alarms | Missed |\n| --- | --- | --- | --- |")
    for method in ("gradsan", *PEERS):
        missed = [name for name, found in caught.items() if not found[method]]
        raised = sum(found[method] for found in false.values())
        detected = f"{len(caught) - len(missed)} of {len(caught)}"
        print(f"| {method} | {detected} | {raised} of {len(false)} | {', '.join(missed)} |")


if __name__ == "__main__":
    main()
