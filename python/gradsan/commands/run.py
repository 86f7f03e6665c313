"""`gradsan run`."""

import contextlib
import importlib.util
import os
import time
from collections.abc import Sequence
from typing import Any, NoReturn

from gradsan.api.watch import Watch
from gradsan.base.errors import UsageError
from gradsan.core.conclusions import cut_short, exit_status
from gradsan.core.native import Entry, NativeError
from gradsan.core.render import Format, is_stream, save_report
from gradsan.reports import console
from gradsan.reports.report import Finding, Hazard
from gradsan.worker.job import Job, find_torch
from gradsan.worker.ranks import check_out
from gradsan.worker.script import enter_folder_of, leave, run_script

_FORMATS = {"json": Format.JSON, "html": Format.HTML, "junit": Format.JUNIT}
_EXIT_UNSAVED = 2
# With nothing new to tell, a report is saved only after this many times the last save's duration.
_SAVE_SPACING = 4
_UNFINISHED = "The script had not finished, and no check had found a fault."


class _Halt(SystemExit):
    """Unwinds the script, past its `except Exception`."""


class _Run:
    """A script under watch, and its reports."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options
        self._files = {options[flag]: form for flag, form in _FORMATS.items() if options[flag]}
        self._streams = {path for path in self._files if is_stream(path)}
        self._next_save = 0.0
        self._complaints: set[str] = set()
        self._halted_at: int | None = None
        dump, rank = options["dump"], options["rank"]
        if dump is not None and rank is not None:
            dump = os.path.join(dump, f"rank{rank}")
        subject = options["script"] or options["module"]
        self.watch = Watch._create(
            subject, hear=self._hear, every=options["every"], dump=dump, rank=rank
        )

    def _hear(self, news: Sequence[Finding | Hazard]) -> None:
        if news or time.perf_counter() >= self._next_save:
            # There will be other chances, and the training must go on.
            with contextlib.suppress(MemoryError, NativeError):
                self.save_progress()
        for entry in news:
            console.announce(entry)
            if self._options["halt"] and isinstance(entry, Finding) and entry.verdict == "fault":
                self._halted_at = entry.step
        if self._halted_at is not None:
            raise _Halt(1)

    def _report(self, status: int | None) -> Entry:
        """`status` is the script's own, if it has one."""
        report = self.watch._report_data()
        report |= {"script_exit": status, "complete": True, "strict": self._options["strict"]}
        return report if status is not None and status >= 0 else cut_short(report, _UNFINISHED)

    def save_progress(self) -> None:
        start = time.perf_counter()
        if paths := [path for path in self._files if path not in self._streams]:
            self._save(self._report(None), paths)
        end = time.perf_counter()
        self._next_save = end + _SAVE_SPACING * (end - start)

    def _save(self, report: Entry, paths: Sequence[str]) -> bool:
        """A full disk must not stop the training, nor be complained of at every check."""
        saved = True
        for path in paths:
            try:
                save_report(report, self._files[path], path)
            except NativeError as error:
                saved = False
                if path not in self._complaints:
                    self._complaints.add(path)
                    console.say(f"gradsan: {error}\n")
        return saved

    def finish(self, status: int) -> int:
        """Delivers the final report, and returns the status to exit with."""
        if self._halted_at is None:
            data = self._report(status)
        else:
            data, status = self._report(None) | {"complete": True}, 0
            note = f"--halt stopped the script at step {self._halted_at}."
            data["notes"] = [*data.get("notes", ()), note]
        console.say("")  # What the script printed comes first, also in a report's stream.
        self._complaints.clear()
        saved = self._save(data, list(self._files))
        console.show(data)
        if status != 0:
            return status
        status = exit_status(data, self._options["strict"]) if saved else _EXIT_UNSAVED
        if self._options["rank"] is not None and self._halted_at is None:
            check_out(self._options["rank"], wait=status != 0)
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
    run, process = _Run(job.options), os.getpid()
    run.save_progress()
    with run.watch:
        status = run_script(script, module, job.options["arguments"])
    # A child that the script forked ends here too.
    leave(run.finish(status) if os.getpid() == process else status)
