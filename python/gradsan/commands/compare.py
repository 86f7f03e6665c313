"""`gradsan compare`."""

import os
import shlex
import shutil
import sys
from pathlib import Path

from gradsan.base.errors import UsageError
from gradsan.core.experiment import conduct, is_record, spell
from gradsan.core.native import Entry
from gradsan.worker.job import Job
from gradsan.worker.script_options import describe_script


def _names_a_file(text: str) -> bool:
    """A program or a shell script may be a whole command."""
    is_data = os.path.isfile(text) and (is_record(text) or not os.access(text, os.X_OK))
    return is_data or (text.endswith(".gradsan") and not shutil.which(text.split()[0]))


def describe_side(job: Job, text: str, scratch: Path) -> Entry:
    """As src/experiment/sides/side.h takes it."""
    options = job.options | {"script": "sh", "arguments": ["-c", text]}
    side: Entry = {"script": describe_script(options, scratch)}
    if _names_a_file(text):
        if text.endswith((".py", ".sh")):
            program = "python" if text.endswith(".py") else "sh"
            command = shlex.quote(shlex.join([program, text]))
            raise UsageError(f"{text} is a script. A side is a whole command, such as {command}.")
        return side | {"record": spell(text)}
    lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError as error:
        raise UsageError(f"a shell cannot read one of the commands. {error}.") from None
    if not words:
        raise UsageError("a command is empty.")
    return side | {"command": words}


def announce(job: Job, sides: list[Entry]) -> None:
    if all("record" in side for side in sides):
        return
    where = " and ".join(job.options["writable"])
    files = "Your files stay as they are."
    if where:
        files = f"What it saves below {where} is real, and spoiled by gradsan's gradients."
    print(f"gradsan: each command will run several times. {files}", file=sys.stderr)


def main(job: Job) -> Entry:
    sides = {name: describe_side(job, job.options[name], job.scratch) for name in ("a", "b")}
    announce(job, [*sides.values()])
    return dict(conduct("compare", sides, job))
