"""`gradsan repro` for a fault in a hand-written backward: the kernel alone, on its real inputs."""

from gradsan.base.errors import ObstacleError, UsageError
from gradsan.core.native import Entry
from gradsan.core.secrets import masked
from gradsan.pytorch.kernels.calls import KeptCall
from gradsan.pytorch.kernels.export import script_for
from gradsan.pytorch.repro.output import ISSUE, SCRIPT, TEST, Output
from gradsan.pytorch.repro.script import Source
from gradsan.worker.job import Job

_TEST = '''"""Fails while the kernel has the fault. Run it with pytest."""

import subprocess
import sys
from pathlib import Path


def test_backward_agrees_with_forward():
    assert subprocess.run([sys.executable, Path(__file__).with_name("{script}")]).returncode == 0
'''
_ISSUE = """# Wrong gradients from a hand-written backward

{message}

`python {script}` needs only PyTorch and the kernel. On `{device}` it prints:

    {printed}

`repro_tensors.pt` holds the real inputs of one call.
"""


def reproduce(job: Job, output: Output, report: Entry, call: KeptCall) -> Entry:
    finding = report["findings"][0]
    repro = {"directory": job.options["output"], "files": [], "shrunk": False}

    def ended(note: str | None) -> Entry:
        notes = [*report.get("notes", ()), *filter(None, [note])]
        return report | {"command": "repro", "repro": repro, "notes": notes}

    try:
        script, tensors = script_for(call, finding)
    except ObstacleError as obstacle:
        return ended(f"{call.kernel.name} cannot be written out alone: {obstacle}.")
    source, texts = (
        Source((), "", tensors=tensors),
        {SCRIPT: script, TEST: _TEST.format(script=SCRIPT)},
    )
    try:
        output.replace(source, texts)
        job.progress(f"running {SCRIPT}", compiled=True)
        status, printed = output.run(job.scratch, caching=False)
        if status != 1:
            output.withdraw()
            return ended(f"A reproducer was set aside, as by itself it gave: {printed}")
        words = {"message": finding["message"], "device": call.device.type, "printed": printed}
        output.replace(source, texts | {ISSUE: masked(_ISSUE.format(script=SCRIPT, **words))})
    except OSError as error:
        raise UsageError(f"cannot write to {output.folder}: {error}") from None
    repro |= {"files": output.files, "shrunk": True, "nodes_after": 1}
    repro |= {"lines": script.count("\n"), "holds_user_data": True} | output.withheld
    return ended(None)
