"""`gradsan check`."""

import contextlib
import os
from typing import TYPE_CHECKING, Any

from gradsan.commands.subjects import experiment, open_case
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job

if TYPE_CHECKING:
    from gradsan.pytorch.session.examine import Examination


def _examine_both(job: Job, stack: contextlib.ExitStack) -> "Examination":
    from gradsan.pytorch.program.case import load_case
    from gradsan.pytorch.session.same_as import compare_programs

    path, examiner = job.options["same_as"], open_case(job, job.options["case"], stack)
    load_case(path)  # so that a mistake in it is known before the long work
    examiner.keeps_first_step = True
    examination = examiner.examine()
    other, ledger = open_case(job, path, stack), examination.ledger
    other.keeps_first_step = True
    ledger.suffix = f" (in {os.path.basename(path)})"
    with other.probing(f"checking {path}"):
        theirs = other.examine(ledger=ledger, first_graph=len(examination.graphs))
    ledger.suffix = ""
    compare_programs(examination, theirs, ledger)
    return examination


def main(job: Job) -> dict[str, Any]:
    explain = job.options["explain"]
    if job.options["script"]:
        return experiment(job, "check", "check", explain=explain)
    with contextlib.ExitStack() as stack:
        if job.options["same_as"]:
            examination = _examine_both(job, stack)
        else:
            examination = open_case(job, job.options["case"], stack).examine()
        if not (explain and examination.report()["findings"]):
            return link_known_faults(examination.report())
        # It brings in the pin and the searches, which a plain check does not need.
        from gradsan.pytorch.runners.case import CaseRunner

        return link_known_faults(CaseRunner(examination).conduct("check", job, explain=True))
