"""One process's part in a `gradsan run`: its watch, and its record in the job's folder.

src/job/folder.h lists the files.
"""

import atexit
import contextlib
import functools
import json
import os
import sys
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gradsan.api.watch import Watch
from gradsan.base.shield import contained
from gradsan.core.conclusions import cut_short, has_results, merge, note_failure
from gradsan.core.job import launchers_place, mark_as_watched
from gradsan.core.native import Entry, NativeError
from gradsan.core.render import Format, save_report
from gradsan.pytorch.backend import everywhere
from gradsan.pytorch.internals.interception import is_inductors_helper
from gradsan.reports import console
from gradsan.reports.report import Finding, Hazard
from gradsan.worker.job_ids import follow_groups, jobs_of

# With nothing new to tell, saving takes at most so many seconds and this share of the time.
_SAVING_SECONDS, _SAVING_SHARE = 0.1, 0.0005

_current: "WatchedProcess | None" = None
_recorded: Any = None  # if the job is a launch of a `--script` command


class _Halt(SystemExit):
    """Unwinds the script, past its `except Exception`."""


class WatchedProcess:
    """Watches this process from now on. It writes nothing unless it trains or compiles."""

    def __init__(self, folder: Path, settings: Entry) -> None:
        global _current
        _current = self
        self.folder, self.settings, self.process = folder, settings, os.getpid()
        self.halted_at: int | None = None
        self._record = folder / f"{time.time_ns()}-{self.process}.record"
        self._began = self._ended = False
        self._start, self._spent = time.perf_counter(), 0.0
        self._complaints: set[str] = set()
        for cure in settings["cures"]:
            everywhere.apply(cure)
        self.watch = Watch._create(
            settings["subject"],
            hear=self._hear,
            every=settings["every"] and int(settings["every"]),
            dump=functools.cache(self._claim_dump) if "dump" in settings else None,
            place=launchers_place,
            baseline=settings["baseline"],
            kernels=settings["kernels"],
            trust=settings["trust"],
            is_trial="record" in settings,
        ).__enter__()
        # The process's own watches check in this one's place: open ones, and others' reports.
        self._inner: dict[Watch, None] = {}
        self._closed: list[Entry] = []
        Watch._observer_of_watches = self._on_watch

    def _on_watch(self, watch: Watch) -> None:
        if watch is self.watch:
            if not self._began:
                self.save_progress()
            return
        self._inner[watch] = None
        if not watch._is_open:
            del self._inner[watch]
            self._closed += filter(has_results, [watch._report_data()])
        self._save_if_cheap()

    def announce(self) -> None:
        """Lets the job know that this process is watched. A fork need not."""
        mark_as_watched(self.folder)
        follow_groups()
        (self.folder / f"{self.process}.watched").touch()
        if self.settings["top"] in (self.process, os.getppid()):
            (self.folder / "leader").touch()

    def _claim_dump(self, rank: int | None) -> str:
        """The folder that was asked for, or the rank's in it, unless another process has that."""
        folder = _path_in(self.settings, "dump")
        folder = folder if rank is None else os.path.join(folder, f"rank{rank}")
        try:
            (self.folder / f"{rank}.dump").touch(exist_ok=False)
        except OSError:
            return os.path.join(folder, f"process{self.process}")
        return folder

    def _hear(self, news: Sequence[Finding | Hazard]) -> None:
        if not self.watch._is_open:
            return  # The report follows at once.
        if news:
            self.save_progress()
        else:
            self._save_if_cheap()
        for entry in news:
            if "record" not in self.settings:
                console.announce(entry)
            is_new = isinstance(entry, Finding) and entry.verdict == "fault" and not entry.accepted
            if is_new and self.settings["halt"]:
                self.halted_at = entry.to_dict()["optimizer_step"]
        if self.halted_at is not None:
            raise _Halt(1)

    def _of_all_watches(self) -> Entry:
        reports = [watch._report_data() for watch in (self.watch, *self._inner)]
        chosen = [*filter(has_results, reports), *self._closed]
        if len(chosen) <= 1:
            return (chosen or reports)[0]
        whole = merge([one | {"subject": self.settings["subject"]} for one in chosen])
        judged = whole["coverage"]["processes_judged"] == len(chosen)
        whole["coverage"] |= {"processes": 1, "processes_judged": int(judged)}
        del whole["parts"]
        return {key: chosen[0][key] for key in ("rank",) if key in chosen[0]} | dict(whole)

    def report(self, *, finished: bool) -> Entry:
        # The process's own watches know no launcher.
        report: Entry = self.watch._place() | self._of_all_watches()
        report |= {"process": self.process, "complete": True} | jobs_of(report, trains=self._began)
        if self.halted_at is not None:
            note = f"--halt stopped the script at step {self.halted_at}."
            return report | {"notes": [*report.get("notes", ()), note]}
        if finished:
            return report
        reason = f"{self._name(report)} had not finished, and no check had found a fault."
        return dict(cut_short(report, reason))

    def _name(self, report: Entry) -> str:
        return f"Rank {report['rank']}" if "rank" in report else f"Process {self.process}"

    def _save_if_cheap(self) -> None:
        if self._spent <= _SAVING_SECONDS + _SAVING_SHARE * (time.perf_counter() - self._start):
            self.save_progress()

    def save_progress(self) -> None:
        start, self._began = time.perf_counter(), True
        # There will be other chances, and the training must go on.
        with contextlib.suppress(MemoryError, NativeError):
            self._save(self.report(finished=False))
        self._spent += time.perf_counter() - start

    def _save(self, report: Entry) -> None:
        try:
            # Even on a full disk, this says that there is something to miss.
            self._record.touch()
            save_report(report, Format.JSON, self._record)
        except FileNotFoundError:
            return  # The job is over.
        except (OSError, NativeError) as error:
            self.complain(str(error))

    def complain(self, message: str) -> None:
        """A full disk must not stop the training, nor be complained of at every check."""
        if message not in self._complaints:
            self._complaints.add(message)
            console.say(f"gradsan: {message}\n")

    def close_watch(self) -> None:
        """A signal ends the wait for the checks beside the job, and the report still follows."""
        try:
            self.watch.__exit__()
        except (KeyboardInterrupt, SystemExit):
            self.watch._ledger.mark_inconclusive("A signal ended the wait for the last checks.")

    def end(self) -> None:
        """As the process exits."""
        if self._ended:
            return
        self._ended = True
        # A `--script` command interrupts its processes on purpose, and sees to their failures.
        error = None if "record" in self.settings else _uncaught_error()
        self.watch._was_stopped |= error is not None
        self.close_watch()
        report = self.report(finished=True)
        if error is not None:
            report = note_failure(report, f"{self._name(report)} was ended by {error}.")
        if self._began or report["coverage"]["gradients"] or has_results(report):
            self._save(report)


def _uncaught_error() -> str | None:
    """The type of the exception that is ending Python. A shell may hide that, as with `| tee`."""
    traceback = getattr(sys, "last_traceback", None)
    # pytest and notebooks leave exceptions there too, which they caught further in.
    if traceback is None or traceback.tb_frame.f_back is not None or hasattr(sys, "ps1"):
        return None
    is_main = traceback.tb_frame.f_code.co_name in ("<module>", "_run_module_as_main")
    return type(sys.last_value).__name__ if is_main else None


def read_settings(folder: Path) -> Entry:
    return dict(json.loads((folder / "settings").read_bytes()))


def _path_in(settings: Entry, key: str) -> str:
    return os.fsdecode(urllib.parse.unquote_to_bytes(settings[key]))


def stand_in(name: str, function: Any) -> None:
    """Replaces a function of `os`, in a way that can still be pickled."""
    function.__module__ = "os"
    setattr(os, name, function)


def _end() -> None:
    if _current is not None:
        contained(_current.end, lambda error: None)


@functools.cache
def _end_with_the_process() -> None:
    """A forked process, as multiprocessing's, ends by `os._exit` and runs no exit handler."""
    atexit.register(_end)
    leave = os._exit

    @functools.wraps(leave)
    def end_and_leave(status: int) -> Any:
        try:
            if status == 0:
                _end()
                if _recorded is not None:
                    _recorded.end()
        finally:
            leave(status)

    stand_in("_exit", end_and_leave)


def _after_fork() -> None:
    if _current is not None and not _current._ended:
        WatchedProcess(_current.folder, _current.settings)
        _end_with_the_process()


os.register_at_fork(after_in_child=_after_fork)


def _end_watch(was_stopped: bool) -> tuple[list[Any], bool]:
    if _current is None:
        return [], False
    watch = _current.watch
    graphs, watch._was_stopped = watch._graphs(), was_stopped
    _end()
    return graphs, watch._has_rerun()


def join(folder: str) -> None:
    """For a process that is importing PyTorch."""
    global _recorded
    if _current is not None or _recorded is not None or is_inductors_helper(sys.argv):
        return
    settings = read_settings(Path(folder))
    if "record" in settings:
        from gradsan.worker.recorded_run import RecordedRun

        _recorded = RecordedRun(Path(_path_in(settings, "record")), settings["top"], _end_watch)
    if _recorded is None or _recorded.plan["watched"]:
        settings["kernels"] |= bool(_recorded and _recorded.plan["kernels"])
        WatchedProcess(Path(folder), settings).announce()
    _end_with_the_process()
