"""Checks healthy public architectures, then plants faults in them and counts what is caught.

python -m bench trial --device cpu --device cuda --jobs 16 [--pretrained] [NAME...]
"""

import argparse
import json
import multiprocessing
import random
import traceback
from pathlib import Path

PRELOADED = [
    "gradsan.pytorch.session.case_check",
    "torch._inductor.compile_fx",
    "timm",
    "transformers.modeling_utils",
]
SIZES = (0.01, 0.05, 0.25)
SEVERITY = {"pass": 0, "inconclusive": 0, "warn": 1, "fault": 2}


def plant(program, healthy):
    """Each size and kind of fault, in a random gradient, under the backward check alone."""
    from bench.harness.spoil import KINDS, spoiling
    from gradsan.core.judge import Ledger
    from gradsan.pytorch.session.host import listening
    from gradsan.pytorch.session.policy import Policy
    from gradsan.pytorch.session.session import Session

    # A share of a gradient that is truly 0 is nothing. One gradient stands for each shape.
    first_of_shape = {}
    for tensor in healthy["tensors"]:
        if tensor["kind"] == "gradient" and tensor["check"] == "backward":
            first_of_shape.setdefault(tuple(tensor["shape"]), tensor)
    targets = [one for one in first_of_shape.values() if one["floor"] and not one["note"]]
    session = Session(Ledger("check", "warm-up"), Policy(program.leaves.name_of, ["backward"]))
    session.policy.measured_hazards = 0
    choices, outcomes = random.Random(0), []
    with listening(session):
        compiled = program.compiler.compile()
        for size in SIZES:
            for kind in KINDS:
                target, session.ledger = choices.choice(targets), Ledger("check", "planted")
                with spoiling(target["shape"], kind, size):
                    next(program.steps(compiled, 1))
                report = session.ledger.report()
                caught = SEVERITY[report["verdict"]] > SEVERITY[healthy["verdict"]]
                hit = max(
                    report["tensors"],
                    key=lambda one: 0 if one["note"] else one["error"] - one["floor"],
                )
                outcomes.append(
                    [size, kind.__name__, caught, target["name"], hit["error"], hit["floor"]]
                )
    return outcomes


def try_one(name, device):
    import torch

    from bench.workloads.trial_programs import PRETRAINED, PROGRAMS
    from gradsan.pytorch.program.program import Program
    from gradsan.pytorch.session.case_check import CaseChecker

    torch.manual_seed(0)
    model, arguments = (PROGRAMS | PRETRAINED)[name]()
    program = Program(model.to(device), tuple(one.to(device) for one in arguments))
    with CaseChecker(program, name) as checker:
        report = checker.check_variant(as_shipped=False).report()
        wrong = [one for one in report["tensors"] if one["verdict"] != "pass"]
        result = {
            "verdict": report["verdict"],
            "reason": report["reason"],
            "coverage": {key: report["coverage"][key] for key in ("gradients", "judged", "gaps")},
            "findings": [[f["check"], f["mechanism"], f["source"]] for f in report["findings"]],
            "wrong": [[one["name"], one["check"], one["error"], one["floor"]] for one in wrong[:4]],
            "skipped": sorted(
                {f"{c['name']}: {c['reason']}" for c in report["checks"] if not c["ran"]}
            ),
        }
        return result | {"planted": plant(program, report) if report["verdict"] == "pass" else []}


def guarded(job):
    name, device = job
    try:
        result = try_one(name, device)
    except Exception:
        result = {"verdict": "none", "failure": traceback.format_exc()[-600:]}
    return {"name": name, "device": device} | result


def summarise(results):
    print(
        "\n| Device | Programs | pass | warn | fault | other | "
        + " | ".join(f"{s:.0%} caught" for s in SIZES)
        + " |"
    )
    for device in sorted({result["device"] for result in results}):
        own = [result for result in results if result["device"] == device]
        counts = [
            sum(one["verdict"] == verdict for one in own) for verdict in ("pass", "warn", "fault")
        ]
        planted = [outcome for one in own for outcome in one.get("planted", ())]
        caught = [[outcome[2] for outcome in planted if outcome[0] == size] for size in SIZES]
        cells = [
            device,
            len(own),
            *counts,
            len(own) - sum(counts),
            *(f"{sum(c)} of {len(c)}" for c in caught),
        ]
        print("| " + " | ".join(map(str, cells)) + " |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", action="append")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "--pretrained", action="store_true", help="the models that must be downloaded"
    )
    parser.add_argument(
        "--summarise", nargs="+", metavar="LOG", help="only tabulate earlier output"
    )
    options = parser.parse_args()
    if options.summarise:
        lines = [line for log in options.summarise for line in Path(log).read_text().splitlines()]
        results = [json.loads(line) for line in lines if line.startswith('{"name"')]
        summarise(list({(one["name"], one["device"]): one for one in results}.values()))
        return
    from bench.workloads.trial_programs import PRETRAINED, PROGRAMS

    names = options.names or list(PRETRAINED if options.pretrained else PROGRAMS)
    # Each program gets a process of its own. Forking saves the slow imports, but those wake a GPU.
    context = multiprocessing.get_context("spawn" if options.device != ["cpu"] else "forkserver")
    context.set_forkserver_preload(PRELOADED)
    results = []
    with context.Pool(options.jobs, maxtasksperchild=1) as pool:
        jobs = [(name, device) for device in options.device or ["cpu"] for name in names]
        for result in pool.imap_unordered(guarded, jobs):
            print(json.dumps(result), flush=True)
            results.append(result)
    summarise(results)


if __name__ == "__main__":
    main()
