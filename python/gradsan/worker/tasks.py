"""Runs the modules of `commands/tasks` in processes of their own, several at once.

Each is a worker as `job` describes. They stay in this process's group and write under its
scratch folder, so the executable ends them and removes their files whatever happens here.
"""

import collections
import json
import multiprocessing
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradsan.core.memory import host_available
from gradsan.core.native import PACKAGE
from gradsan.worker.job import main

_TICK_SECONDS = 0.05
_STOPPING_SECONDS = 2.0
_BYTES_PER_TASK = 2 << 30


@dataclass(frozen=True)
class Task:
    """A module of `commands/tasks`, and its options. `label` names it in the progress line."""

    module: str
    label: str
    options: Mapping[str, str | int | list[str] | None]
    python: str | None = None  # None for a fork of this process
    variables: Mapping[str, str] | None = None  # the environment of `python`
    seconds: float | None = None  # after which it is stopped


@dataclass(frozen=True)
class Ending:
    """What came of a task. Unless it finished, `error` says why, and `result` is its last one."""

    result: dict[str, Any] = field(default_factory=dict)
    error: str | None = None
    refused: bool = False  # the input is to blame, rather than the interpreter or the compiler
    output: str = ""


def default_jobs() -> int:
    """As many as there are cores, and as fit in half of the available memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, host_available() // 2 // _BYTES_PER_TASK))


def _work_in_fork(arguments: list[str], output: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    main(arguments)


class Child:
    """One task that has been started. Raises OSError if it cannot be."""

    def __init__(self, task: Task, scratch: Path) -> None:
        self.task = task
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._began = time.monotonic()
        self._stopped = False
        words = [
            f"{name}:{type(value).__name__}={one}"
            for name, value in task.options.items()
            for one in (value if isinstance(value, list) else [value] * (value is not None))
        ]
        arguments = [f"tasks.{task.module}", str(self._folder), *words]
        self._process: Any
        with open(self._folder / "output", "wb") as output:
            if task.python is None:
                fork = multiprocessing.get_context("fork").Process
                self._process = fork(target=_work_in_fork, args=(arguments, output.fileno()))
                self._process.start()
            else:
                self._process = subprocess.Popen(
                    [task.python, "-u", PACKAGE / "_boot.py", *arguments],
                    env=task.variables,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )

    def _status(self) -> int | None:
        return self._process.exitcode if self.task.python is None else self._process.poll()

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def activity(self) -> str:
        return self._read("progress").partition("\n")[2] or "starting up"

    def result(self) -> dict[str, Any]:
        return dict(json.loads(self._read("report") or "{}"))

    def has_ended(self) -> bool:
        """Also stops a task whose time is up: first gently, so that it removes its files."""
        if self._status() is not None:
            return True
        overdue = time.monotonic() - self._began - (self.task.seconds or float("inf"))
        if overdue > _STOPPING_SECONDS:
            os.kill(self._process.pid, signal.SIGKILL)
        elif overdue > 0 and not self._stopped:
            os.kill(self._process.pid, signal.SIGINT)
        self._stopped = overdue > 0
        return False

    def ending(self) -> Ending:
        kind, _, message = self._read("outcome").partition("\n")
        output = self._read("output")
        if kind == "bug":
            message = f"gradsan itself failed, which is a bug: {message}"
        elif not kind:
            message = self._describe_death(output)
        return Ending(self.result(), message or None, kind == "usage", output)

    def _describe_death(self, output: str) -> str:
        status, during = self._status() or 0, f"while {self.activity()}"
        if self._stopped:
            return f"timed out after {self.task.seconds:.0f} s {during}"
        if status < 0:
            return f"Python was ended by a signal ({signal.strsignal(-status)}) {during}"
        last_words = output.strip().rpartition("\n")[2][:300]
        said = f": {last_words}" if last_words else ""
        return f"Python exited with status {status} {during}{said}"


Watcher = Callable[[list[Child]], None]


def run_tasks(
    tasks: Iterable[Task], scratch: Path, jobs: int = 1, watch: Watcher | None = None
) -> Iterator[tuple[Task, Ending]]:
    """Yields each task as it ends. `watch` is shown the running ones many times a second."""
    waiting = collections.deque(tasks)
    running: list[Child] = []
    while waiting or running:
        while waiting and len(running) < jobs:
            task = waiting.popleft()
            try:
                running.append(Child(task, scratch))
            except OSError as cause:
                yield task, Ending(error=f"cannot be started: {cause.strerror}")
        if watch and running:
            watch(running)
        time.sleep(_TICK_SECONDS)
        for child in list(filter(Child.has_ended, running)):
            running.remove(child)
            yield child.task, child.ending()


def run_task(task: Task, scratch: Path, watch: Watcher | None = None) -> Ending:
    return next(run_tasks([task], scratch, watch=watch))[1]
