"""Opens what a command was given: a case, or a script."""

import contextlib
from typing import TYPE_CHECKING

from gradsan.core.judge import Ledger
from gradsan.worker.job import Job
from gradsan.worker.launches import Script
from gradsan.worker.twin_runs import TwinRuns

if TYPE_CHECKING:
    from gradsan.pytorch.explain.probes import Patient
    from gradsan.pytorch.session.examine import Examiner


def open_case(job: Job, path: str, stack: contextlib.ExitStack) -> "Examiner":
    """An examiner for a case file, on the job's device and seed, until `stack` closes."""
    from gradsan.pytorch.program.case import blaming_input, choose_device, load_case
    from gradsan.pytorch.session.examine import Examiner

    job.progress(f"loading {path}")
    program = load_case(path).program(
        choose_device(job.options["device"]), job.options["seed"] or 0
    )
    stack.enter_context(blaming_input(path))
    return stack.enter_context(Examiner(program, path, job))


def examined(job: Job, stack: contextlib.ExitStack, command: str = "check") -> "Patient":
    """The job's case or script, after the full check."""
    if not job.options.get("script"):
        path = job.options["case"]
        return open_case(job, path, stack).examine(ledger=Ledger(command, path))
    from gradsan.commands.scripts.patient import ScriptPatient

    runs = TwinRuns(Script(job), command)
    return ScriptPatient(runs, runs.check(job, suspects=True))
