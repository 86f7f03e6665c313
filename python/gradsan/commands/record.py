"""`gradsan record`."""

from gradsan.base.errors import UsageError
from gradsan.commands.compare import announce, describe_side
from gradsan.core.experiment import conduct, spell
from gradsan.core.native import Entry
from gradsan.worker.job import Job


def main(job: Job) -> Entry:
    side = describe_side(job, job.options["a"], job.scratch)
    if "record" in side:
        raise UsageError(f"record needs a command, and {job.options['a']} is a file.")
    announce(job, [side])
    return dict(conduct("record", {"a": side, "output": spell(job.options["output"])}, job))
