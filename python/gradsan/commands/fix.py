"""`gradsan fix`."""

import importlib.metadata
import sys

from gradsan.commands.subjects import experiment
from gradsan.core.native import Entry
from gradsan.worker.job import Job


def main(job: Job) -> Entry:
    backends = importlib.metadata.entry_points(group="torch_dynamo_backends").names
    lacking = None if "gradsan" in backends else sys.executable
    return experiment(job, "fix", "fix", all=job.options["all"], lacks_backend=lacking)
