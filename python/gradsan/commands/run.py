"""`gradsan run` on a script, whose process is the top one of the job."""

import contextlib
import importlib.util
import os
import time
from pathlib import Path
from typing import NoReturn

from gradsan.base.errors import UsageError
from gradsan.core.conclusions import exit_status
from gradsan.core.job import JOB_PATIENCE_SECONDS, is_busy, publish
from gradsan.core.native import Entry, NativeError
from gradsan.core.render import Format, save_report
from gradsan.reports import console
from gradsan.worker.job import Job, find_torch
from gradsan.worker.member import Member, read_settings
from gradsan.worker.ranks import check_out
from gradsan.worker.script import enter_folder_of, leave, run_script

_EXIT_UNSAVED = 2
_PAUSE_SECONDS = 0.1


class _Top(Member):
    """Saves the report of the whole job, and delivers it."""

    def _name(self, report: Entry) -> str:
        return "The script"

    def _save(self, report: Entry) -> None:
        report |= {"script_exit": None}
        with contextlib.suppress(NativeError):
            save_report(report, Format.JSON, self.folder / "top")
        for message in publish(self.folder, self.settings, report, False)["unsaved"]:
            self.complain(message)

    def finish(self, status: int) -> int:
        """Takes the script's status, and returns the one to exit with."""
        self.watch.__exit__()
        self._ended, halted = True, self.halted_at is not None
        deadline = time.monotonic() + JOB_PATIENCE_SECONDS
        with contextlib.suppress(KeyboardInterrupt):
            while status == 0 and time.monotonic() < deadline and is_busy(self.folder):
                time.sleep(_PAUSE_SECONDS)
        own = self.report(finished=status >= 0) | {"script_exit": None if halted else status}
        console.say("")  # What the script printed comes first, also in a report's stream.
        result = publish(self.folder, self.settings, own, True)
        for message in result["unsaved"]:
            console.say(f"gradsan: {message}\n")
        console.show(result["report"])
        if status != 0 and not halted:
            return status
        status = exit_status(result["report"], self.settings["strict"])
        status = _EXIT_UNSAVED if result["unsaved"] else status
        if "rank" in self.settings and not halted:
            check_out(self.settings["rank"], wait=status != 0)
        return status


def _refuse_unknown_module(module: str) -> None:
    # Looking for a submodule would run its package.
    package = module.partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        raise UsageError(f"-m {module}: no such module.")


def main(job: Job) -> NoReturn:
    script, module = job.options["script"], job.options["module"]
    enter_folder_of(script)
    find_torch()
    if module is not None:
        _refuse_unknown_module(module)
    folder = Path(os.environ["GRADSAN_JOB"])
    top = _Top(folder, read_settings(folder))
    top.save_progress()
    status = run_script(script, module, job.options["arguments"])
    # A child that the script forked ends here too.
    leave(top.finish(status) if os.getpid() == top.process else status)
