"""`gradsan demo`."""

from typing import Any

from gradsan.worker.job import Job, require_torch


def main(job: Job) -> dict[str, Any]:
    require_torch()  # without it, the executable tells the story from the C model alone
    from gradsan.commands.demo.story import Story
    from gradsan.pytorch.program.case import blaming_input, choose_device

    with blaming_input("the demo"):
        return Story(choose_device(job.options["device"]), job.options["seed"] or 0, job).tell()
