"""`gradsan check`."""

import contextlib
import os
from typing import TYPE_CHECKING, Any

from gradsan.commands.subjects import examined, open_case
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job
from gradsan.worker.launches import Script
from gradsan.worker.twin_runs import TwinRuns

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
    if job.options["script"] and not job.options["explain"]:
        # This way needs no PyTorch here, which saves seconds.
        return link_known_faults(TwinRuns(Script(job), "check").check(job))
    with contextlib.ExitStack() as stack:
        patient = _examine_both(job, stack) if job.options["same_as"] else examined(job, stack)
        report = patient.report()
        if job.options["explain"] and report["findings"]:
            from gradsan.pytorch.explain.explain import explain

            job.publish(report)
            report = report | {"findings": explain(patient), "explained": True}
        return link_known_faults(report)
