"""`gradsan check`."""

import contextlib
import os
from typing import TYPE_CHECKING, Any

from gradsan.commands.subjects import experiment, open_case
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job

if TYPE_CHECKING:
    from gradsan.pytorch.session.case_check import CheckedCase


def _check_both(job: Job, stack: contextlib.ExitStack) -> "CheckedCase":
    from gradsan.pytorch.program.case import load_case
    from gradsan.pytorch.session.same_as import compare_programs

    path, checker = job.options["same_as"], open_case(job, job.options["case"], stack)
    load_case(path)  # so that a mistake in it is known before the long work
    checker.keeps_first_step = True
    checked = checker.check_variant()
    other, ledger = open_case(job, path, stack), checked.ledger
    other.keeps_first_step = True
    ledger.suffix = f" (in {os.path.basename(path)})"
    with other.probing(f"checking {path}"):
        theirs = other.check_variant(ledger=ledger, first_graph=len(checked.graphs))
    ledger.suffix = ""
    compare_programs(checked, theirs, ledger)
    return checked


def main(job: Job) -> dict[str, Any]:
    explain = job.options["explain"]
    if job.options["script"]:
        return experiment(job, "check", "check", explain=explain)
    with contextlib.ExitStack() as stack:
        if job.options["same_as"]:
            checked = _check_both(job, stack)
        else:
            checked = open_case(job, job.options["case"], stack).check_variant()
        if not (explain and checked.report()["findings"]):
            return link_known_faults(checked.report())
        # It brings in the pin and the searches, which a plain check does not need.
        from gradsan.pytorch.runners.case import CaseRunner

        return link_known_faults(CaseRunner(checked).conduct("check", job, explain=True))
