"""`gradsan versions`. This process needs no PyTorch."""

import functools
import os
import shutil
import sys
import time
from collections.abc import Callable

from gradsan.base.errors import UsageError
from gradsan.core.conclusions import conclude_survey
from gradsan.core.native import Entry
from gradsan.core.secrets import masked
from gradsan.worker.environments import InstallError, foreign_variables, parse_versions, provide
from gradsan.worker.job import Job
from gradsan.worker.launches import Script
from gradsan.worker.tasks import Child, Ending, Task, run_task

_PASSED_ON = ("case", "script", "arguments", "steps", "writable", "device", "seed")
_BLANK_ROW = {"torch": None, "verdict": "inconclusive", "python": None, "cures": None}


def _find(python: str) -> str:
    """A link is kept as it is, since an environment is known by its link."""
    if found := shutil.which(os.path.expanduser(python)):
        return found
    if os.path.isdir(python):
        raise InstallError("it is a folder; name the interpreter in it, such as bin/python")
    raise InstallError("it cannot be run" if os.path.exists(python) else "no such program")


class _Survey:
    """One row for each install, in the order given. They run in turn, as one may fill a GPU."""

    def __init__(self, job: Job) -> None:
        self._job = job
        pythons, listed = dict.fromkeys(job.options["python"]), job.options["torch"]
        versions = [] if listed is None else parse_versions(listed)
        self._finders: list[Callable[[], str]] = [
            *(functools.partial(_find, python) for python in pythons),
            *(functools.partial(self._provide, version) for version in versions),
        ]
        known = [{"python": python} for python in pythons] + [{"torch": v} for v in versions]
        self.rows: list[Entry] = [_BLANK_ROW | row | {"reason": "not reached"} for row in known]
        self._deadline = time.monotonic() + (job.options["timeout"] or float("inf"))
        self._shown = ""

    def _provide(self, version: str) -> str:
        self._job.progress(f"installing torch {version}", compiled=True)
        return provide(version, self._job.scratch)

    def _enter(self, place: int, ending: Ending) -> None:
        self.rows[place] |= ending.result | {"reason": ending.error or ending.result.get("reason")}
        self._job.publish(self.report())

    def _watch(self, place: int, running: list[Child]) -> None:
        message = f"{running[0].activity()} ({running[0].task.label})"
        if message != self._shown:
            self._job.progress(message, compiled=True)
            self._enter(place, Ending(running[0].result(), "not finished"))
        self._shown = message

    def check(self, place: int) -> Ending:
        try:
            python = self._finders[place]()
        except InstallError as error:
            ending = Ending(error=str(error))
        else:
            self.rows[place]["python"] = self.rows[place]["python"] or python
            watch = functools.partial(self._watch, place)
            ending = run_task(self._task(place, python), self._job.scratch, watch)
        sys.stderr.write(masked(ending.output))
        self._enter(place, ending)
        return ending

    def _task(self, place: int, python: str) -> Task:
        options = {name: self._job.options[name] for name in _PASSED_ON}
        variables = None if os.path.abspath(python) == sys.executable else foreign_variables()
        if options["script"]:
            # A command such as `torchrun` or `python` must be that install's.
            variables = variables or dict(os.environ)
            folders = [os.path.dirname(os.path.abspath(python)), *os.get_exec_path(variables)]
            variables["PATH"] = os.pathsep.join(folders)
        # One install that hangs must leave time for the others. The executable stops the last.
        left = len(self.rows) - place
        share = (self._deadline - time.monotonic()) / left if left > 1 else None
        label = f"install {place + 1} of {len(self.rows)}"
        return Task("version", label, options, python, variables, share)

    def report(self) -> Entry:
        devices = sorted({row["device"] for row in self.rows if row.get("device")})
        options = self._job.options
        script = {"invocation": Script(self._job).invocation} if options["script"] else {}
        return conclude_survey(
            script
            | {
                "command": "versions",
                "subject": options["case"] or options["script"],
                "environment": {
                    "torch": None,
                    "device": devices[0] if len(devices) == 1 else None,
                    "seed": self._job.options["seed"] or 0,
                },
                "versions": self.rows,
            },
            None,
        )


def main(job: Job) -> Entry:
    survey = _Survey(job)
    if not survey.rows:
        raise UsageError("name the installs to compare, with --python EXE or --torch LIST.")
    job.publish(survey.report())
    endings = [survey.check(place) for place in range(len(survey.rows))]
    if all(ending.refused for ending in endings):
        raise UsageError(endings[0].error)
    return survey.report()
