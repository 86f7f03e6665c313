"""`gradsan converge`."""

import contextlib

from gradsan.commands.subjects import Linking, experiment
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job


def main(job: Job) -> Entry:
    options = {name: job.options[name] for name in ("steps", "seeds", "seed")}
    if job.options.get("script"):
        return experiment(job, "converge", "converge", **options)
    from gradsan.pytorch.program.case import blaming_input, choose_device, load_case
    from gradsan.pytorch.runners.arms import TrainingRunner, blaming_case
    from gradsan.pytorch.runners.training import Training
    from gradsan.pytorch.session.case_check import CaseChecker

    job.progress(f"loading {job.options['case']}")
    case, device = load_case(job.options["case"]), choose_device(job.options["device"])
    job.progress(f"trying a step of {case.path}")
    with blaming_case(case.path):
        training = Training(case, device, options["seed"] or 0, 1)
        training.rehearse()
    with contextlib.ExitStack() as stack:
        stack.enter_context(blaming_input(case.path))
        checker = stack.enter_context(CaseChecker(training.program, case.path, job))
        checked = checker.check_variant(ledger=Ledger("converge", case.path))
        runner = TrainingRunner(checked, case, device, stack)
        return link_known_faults(runner.conduct("converge", Linking(job), **options))
