"""`gradsan check`."""

import contextlib
import os
from typing import Any

from gradsan.pytorch.explain.explain import explain
from gradsan.pytorch.program.case import blaming_input, choose_device, load_case
from gradsan.pytorch.session.examine import Examination, Examiner
from gradsan.pytorch.session.same_as import compare_programs
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job


def open_case(job: Job, path: str, stack: contextlib.ExitStack) -> Examiner:
    """An examiner for a case file, on the job's device and seed, until `stack` closes."""
    job.progress(f"loading {path}")
    program = load_case(path).program(
        choose_device(job.options["device"]), job.options["seed"] or 0
    )
    stack.enter_context(blaming_input(path))
    return stack.enter_context(Examiner(program, path, job))


def _examine_twin(job: Job, examination: Examination, stack: contextlib.ExitStack) -> None:
    path = job.options["same_as"]
    twin, ledger = open_case(job, path, stack), examination.ledger
    twin.keeps_first_step = True
    ledger.suffix = f" (in {os.path.basename(path)})"
    with twin.probing(f"checking {path}"):
        theirs = twin.examine(ledger=ledger, first_graph=len(examination.graphs))
    ledger.suffix = ""
    compare_programs(examination, theirs, ledger)


def main(job: Job) -> dict[str, Any]:
    with contextlib.ExitStack() as stack:
        examiner = open_case(job, job.options["case"], stack)
        if job.options["same_as"]:
            load_case(
                job.options["same_as"]
            )  # so that a mistake in it is known before the long work
            examiner.keeps_first_step = True
        examination = examiner.examine()
        if job.options["same_as"]:
            _examine_twin(job, examination, stack)
        report = examination.report()
        if job.options["explain"] and report["findings"]:
            job.publish(report)
            report |= {"findings": explain(examination), "explained": True}
        return link_known_faults(report)
