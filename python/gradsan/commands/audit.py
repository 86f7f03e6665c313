"""`gradsan audit`. This process compiles nothing, so that each fork of it starts clean."""

import difflib
import functools
import itertools
import sys
from collections.abc import Callable

from gradsan.base.errors import UsageError
from gradsan.core.conclusions import audit_status, conclude_survey, load_baseline
from gradsan.core.native import Entry, NativeError
from gradsan.pytorch.internals import forking
from gradsan.reports import catalogue
from gradsan.worker.job import Job, require_torch
from gradsan.worker.tasks import Child, Ending, Task, default_jobs, run_task, run_tasks

_TASK_SECONDS = 900
_GPU_BYTES_PER_TASK = 4 << 30
_NOT_REACHED = Ending(error="the audit ended first")


def _chosen_entries(names: list[str]) -> list[Entry]:
    known = [entry["id"] for entry in catalogue.entries()]
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]}?" if close else f"It has {', '.join(known)}."
            raise UsageError(f"--only {name}: the catalogue has no such entry. {hint}")
    return [entry for entry in catalogue.entries() if not names or entry["id"] in names]


def _baseline(path: str | None) -> Entry | None:
    try:
        return load_baseline(path) if path else None
    except NativeError as error:
        raise UsageError(f"--baseline: {error}") from None


def _probe(job: Job) -> tuple[Entry, Callable[..., Task]]:
    """What the cases will run on, and a maker of tasks: of forks, unless those fail here."""
    common = {"device": job.options["device"], "seed": job.options["seed"]}

    def task(python: str | None, module: str, label: str, **options: str) -> Task:
        return Task(module, label, common | options, python, seconds=_TASK_SECONDS)

    for python in (None, sys.executable) if sys.platform == "linux" else (sys.executable,):
        ending = run_task(task(python, "probe", "the device"), job.scratch)
        if not ending.error:
            return ending.result, functools.partial(task, python)
        if ending.refused:
            break
    raise UsageError(ending.error if ending.refused else f"the device is unusable: {ending.error}")


def _status(entry: Entry, device: str, ending: Ending) -> tuple[str, str | None]:
    if device not in entry["devices"]:
        return "not-applicable", f"needs {' or '.join(entry['devices'])}"
    if missing := ending.result.get("missing"):
        return "not-applicable", f"needs {', '.join(missing)}"
    verdict = ending.result.get("verdict", "inconclusive")
    status = audit_status(
        verdict, finished=not ending.error, warn_counts=bool(entry.get("warn_counts"))
    )
    if status == "inconclusive":
        return status, ending.error or ending.result["reason"]
    remains = status == "absent" and verdict == "warn"
    return status, "a small inconsistency remains" if remains else None


def _audit_row(entry: Entry, device: str, ending: Ending) -> Entry:
    status, reason = _status(entry, device, ending)
    finding: Entry = next(iter(ending.result.get("findings", ())), {})
    return {
        **{key: entry[key] for key in ("id", "title", "mechanism", "cure")},
        "url": entry["urls"][0],
        "status": status,
        "reason": reason,
        "check": finding.get("check"),
        "skipped": [check for check in ending.result.get("checks", ()) if not check["ran"]],
    }


def _sweep_rows(task: Task, ending: Ending) -> list[Entry]:
    from gradsan.commands.tasks.sweep import OFFSETS

    program = {key: task.options[key] for key in ("producer", "normaliser")}
    failed = itertools.repeat({"verdict": "inconclusive", "reason": ending.error})
    cells = zip(OFFSETS, ending.result.get("cells", failed), strict=False)
    return [program | {"offset": offset} | cell for offset, cell in cells]


class _Audit:
    """The tasks of one audit, and what has come of them so far."""

    def __init__(self, job: Job, entries: list[Entry]) -> None:
        from gradsan.commands.tasks.sweep import NORMALISERS, PRODUCERS

        self._job, self._entries = job, entries
        self.machine, make = _probe(job)
        self.device = self.machine["environment"]["device"]
        applicable = [entry["id"] for entry in entries if self.device in entry["devices"]]
        programs = itertools.product(PRODUCERS, NORMALISERS) if job.options["sweep"] else ()
        self._sweep = [make("sweep", f"{p} → {n}", producer=p, normaliser=n) for p, n in programs]
        self.tasks = [make("entry", name, id=name) for name in applicable] + self._sweep
        self.endings: dict[str, Ending] = {}
        self._shown = ""

    def jobs(self) -> int:
        free = self.machine["free_gpu_bytes"]
        fitting = default_jobs() if free is None else max(1, free // _GPU_BYTES_PER_TASK)
        return int(self._job.options["jobs"] or min(default_jobs(), fitting))

    def show(self, running: list[Child]) -> None:
        labels = ", ".join(child.task.label for child in running)
        message = f"auditing ({len(self.endings)} of {len(self.tasks)} done): {labels}"
        if message != self._shown:
            self._job.progress(message, compiled=True)
        self._shown = message

    def results(self) -> Entry:
        def ending(label: str) -> Ending:
            return self.endings.get(label, _NOT_REACHED)

        sweep = [row for task in self._sweep for row in _sweep_rows(task, ending(task.label))]
        return {
            "command": "audit",
            "environment": self.machine["environment"],
            "audit": [_audit_row(e, self.device, ending(e["id"])) for e in self._entries],
        } | ({"sweep": sweep} if sweep else {})


def main(job: Job) -> Entry:
    entries, baseline = _chosen_entries(job.options["only"]), _baseline(job.options["baseline"])
    job.progress("loading PyTorch", compiled=True)
    require_torch()
    forking.preload("gradsan.commands.check")
    audit = _Audit(job, entries)
    if audit.device == "cpu" and audit.tasks:
        forking.study_processor()
    job.publish(conclude_survey(audit.results(), baseline))
    for task, ending in run_tasks(audit.tasks, job.scratch, audit.jobs(), audit.show):
        audit.endings[task.label] = ending
        job.publish(conclude_survey(audit.results(), baseline))
    endings = list(audit.endings.values())
    if len(endings) > 1 and all(e.refused and e.error == endings[0].error for e in endings):
        raise UsageError(endings[0].error)  # It is the machine that lacks something.
    return conclude_survey(audit.results(), baseline)
