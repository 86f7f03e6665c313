"""`gradsan audit`, which is src/experiment/audit.c.

This process compiles nothing, so that each fork of it starts clean.
"""

import sys

from gradsan.core.experiment import spell
from gradsan.core.native import Entry
from gradsan.pytorch.internals import forking
from gradsan.reports import catalogue
from gradsan.worker.job import Job, require_torch
from gradsan.worker.tasks import TaskRunner


class _AuditRunner(TaskRunner):
    study_processor = staticmethod(forking.study_processor)

    def load(self) -> Entry:
        require_torch()
        forking.preload("gradsan.commands.check")
        from gradsan.commands.tasks.sweep import NORMALISERS, OFFSETS, PRODUCERS

        sweep = {"producers": [*PRODUCERS], "normalisers": [*NORMALISERS], "offsets": OFFSETS}
        return {"can_fork": sys.platform == "linux", **sweep}


def main(job: Job) -> Entry:
    baseline = spell(job.options["baseline"] or "")
    options = {"catalogue": spell(catalogue.FILE), "baseline_path": baseline}
    return _AuditRunner().conduct(job, options)
