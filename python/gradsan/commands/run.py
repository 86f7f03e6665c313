"""`gradsan run` on a script, whose process is the top one of the job."""

import concurrent.futures.thread  # noqa: F401  PyTorch needs it, and cannot import it at the end.
import contextlib
import functools
import importlib.util
import os
import time
from pathlib import Path
from typing import Any, NoReturn

from gradsan.base.errors import UsageError
from gradsan.base.shield import contained
from gradsan.core.conclusions import exit_status
from gradsan.core.job import JOB_PATIENCE_SECONDS, is_busy, publish
from gradsan.core.native import EXECUTABLE, Entry, NativeError
from gradsan.core.render import Format, save_report
from gradsan.reports import console
from gradsan.worker.job import Job, find_torch
from gradsan.worker.ranks import check_out
from gradsan.worker.script import enter_folder_of, leave, run_script
from gradsan.worker.watched_process import WatchedProcess, read_settings, stand_in

_EXIT_UNSAVED = 2
_PAUSE_SECONDS = 0.1


class _Top(WatchedProcess):
    """Saves the report of the whole job, and delivers it."""

    def _name(self, report: Entry) -> str:
        return "The script"

    def _save(self, report: Entry) -> None:
        report |= {"script_exit": None}
        with contextlib.suppress(NativeError):
            save_report(report, Format.JSON, self.folder / "top")
        for message in publish(self.folder, self.settings, report, False)["unsaved"]:
            self.complain(message)

    def outlive_exec(self) -> None:
        """If the script becomes another program, gradsan runs that as it would any command."""
        execve = os.execve

        def replace(name: str, original: Any) -> None:
            @functools.wraps(original)
            def execute(path: Any, argv: Any, *rest: Any, **named: Any) -> Any:
                runs = (
                    not isinstance(path, int) and os.path.isfile(path) and os.access(path, os.X_OK)
                )
                if os.getpid() != self.process or self._ended or not (runs and argv):
                    return original(path, argv, *rest, **named)
                if not contained(self._hand_over, lambda error: self.complain(str(error))):
                    return original(path, argv, *rest, **named)
                words: list[Any] = [
                    EXECUTABLE,
                    "--resume",
                    self.folder,
                    os.path.abspath(path),
                    *argv,
                ]
                return execve(EXECUTABLE, words, *(rest or [named.get("env", os.environ)]))

            stand_in(name, execute)

        for name in ("execv", "execve"):
            replace(name, getattr(os, name))

    def _hand_over(self) -> bool:
        read_settings(self.folder)  # Without them, gradsan could not start the program.
        self.watch.__exit__()
        WatchedProcess._save(self, self.report(finished=True))
        (self.folder / "top").unlink(missing_ok=True)
        return True

    def finish(self, status: int) -> int:
        """Takes the script's status, and returns the one to exit with."""
        self.watch._was_stopped = status != 0
        self.close_watch()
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
    top.announce()
    top.save_progress()
    top.outlive_exec()
    status = run_script(script, module, job.options["arguments"])
    # A child that the script forked ends here too.
    leave(top.finish(status) if os.getpid() == top.process else status)
