"""Opens what a command was given, a case or a script, and conducts an experiment on it."""

import contextlib
from typing import TYPE_CHECKING

from gradsan.base.observer import Observer
from gradsan.core.experiment import conduct
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job
from gradsan.worker.script_options import describe_script

if TYPE_CHECKING:
    from gradsan.pytorch.session.case_check import CaseChecker


class Linking(Observer):
    """Publishes each report with its links to the catalogue."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def progress(self, message: str, *, compiled: bool = False) -> None:
        self._job.progress(message, compiled=compiled)

    def begin_run(self, doing: str, count: str) -> None:
        self._job.begin_run(doing, count)

    def publish(self, report: Entry) -> None:
        self._job.publish(link_known_faults(report))


def open_case(job: Job, path: str, stack: contextlib.ExitStack) -> "CaseChecker":
    """A checker for a case file, on the job's device and seed, until `stack` closes."""
    from gradsan.pytorch.program.case import blaming_input, choose_device, load_case
    from gradsan.pytorch.session.case_check import CaseChecker

    job.progress(f"loading {path}")
    program = load_case(path).program(
        choose_device(job.options["device"]), job.options["seed"] or 0
    )
    stack.enter_context(blaming_input(path))
    return stack.enter_context(CaseChecker(program, path, job, job.options.get("trust") or ()))


def experiment(job: Job, name: str, command: str, **options: object) -> Entry:
    """One of src/experiment/commands.h. On a script it needs no PyTorch in this process."""
    if job.options.get("script"):
        options |= {"command": command, "script": describe_script(job.options, job.scratch)}
        return link_known_faults(conduct(name, options, Linking(job)))
    from gradsan.pytorch.runners.case import CaseRunner

    with contextlib.ExitStack() as stack:
        path = job.options["case"]
        runner = CaseRunner(open_case(job, path, stack).check_variant(ledger=Ledger(command, path)))
        return link_known_faults(runner.conduct(name, Linking(job), **options))
