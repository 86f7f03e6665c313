"""Starts the user's script under a plan, stops it after the plan's steps, and collects.

A launch is a `gradsan run` under the file guard. Its processes each become a `worker.twin.Twin`.
"""

import contextlib
import dataclasses
import functools
import json
import math
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradsan.base.errors import UsageError
from gradsan.core.native import EXECUTABLE, Entry, encode_json
from gradsan.core.secrets import masked
from gradsan.worker.guard import Guard, raise_refusal, without_trackers
from gradsan.worker.job import Job

STEPS = 8
_TICK_SECONDS = 0.02
# How long those that have taken their steps wait for a process that takes none.
_PATIENCE_SECONDS = 120
# A launch is stopped if it takes no step for so long, which leaves a large model time to compile.
_STEP_TIMEOUT_SECONDS = 15 * 60
_STEP_TIMEOUT_VARIABLE = "GRADSAN_STEP_TIMEOUT"
# Unless that variable is set, a later one gets so many times as long as the whole first one took.
_SLOWEST = 20
_EXIT_SECONDS = 10
_LAST_LINES = 25
_LONGEST_LINE = 300


@dataclass(frozen=True)
class Plan:
    """How one launch differs from the script as its user runs it."""

    steps: int
    seed: int  # of the generators that the script leaves unseeded
    records: str = "gradients"  # and losses; or "losses" alone; or "times"
    watched: bool = False  # by the checks of `run`
    kernels: bool = False  # as with `run --kernels`
    change: Entry | None = None  # to every compile: the fields of a Variant
    cached: bool = True  # whether the user's graph caches answer. Nothing is added to them
    overlay: str | None = None  # a name for what is added instead, if later launches share it.
    # With neither that nor `cached`, no graph can answer for another of the same launch
    eager: bool = False
    eager_from: int | None = None  # a step
    pretends: bool = False  # to be compiling, if eager code asks
    drops_hooks: bool = False  # those of tensors
    moves: tuple[int, ...] = ()  # seeds, for each of which the weights move by a rounding
    epsilon: float = 0.0  # of that rounding
    shift: int = 0  # is added to the seeds that the script gives PyTorch
    redraws: tuple[int, ...] = ()  # generators that draw other numbers once training starts
    suspects: bool = False  # whether to list what `--explain` can intervene on
    dump: str | None = None


class Launch:
    """One that has ended. `doing` says what it was for, and `failure` how it went wrong."""

    def __init__(self, folder: Path, doing: str, failure: str | None) -> None:
        self.folder, self.doing, self.failure = folder, doing, failure
        self.facts = list(_read_all(folder, "facts").values())
        self.was_stopped = (folder / "stopped").exists()

    def most(self, fact: str) -> Any:
        """The largest among the processes."""
        return max((facts.get(fact) or 0 for facts in self.facts), default=0)

    def report(self) -> Entry | None:
        """Of a launch that was watched."""
        return _read_all(self.folder, "json").get("report")

    def events(self, source: str) -> list[list[Entry]]:
        """For each process that has some."""
        texts = (path.read_bytes() for path in sorted(self.folder.glob("*.events")))
        events = (map(json.loads, text.split(b"\n")[:-1]) for text in texts)
        chosen = ([one for one in some if one["name"].startswith(source)] for some in events)
        return list(filter(None, chosen))

    def last_words(self) -> str:
        lines = (self.folder / "output").read_text(errors="replace").rstrip().splitlines()
        return "\n".join(lines[-_LAST_LINES:])

    def last_line(self) -> str:
        """That of its exception, if there seems to be one."""
        lines = self.last_words().splitlines() or ["it printed nothing"]
        errors = [line for line in lines if re.search(r"\w(Error|Exception|Failed)\b.*: ", line)]
        return masked((errors or lines)[-1].strip())[:_LONGEST_LINE]

    def refusal(self, path: str) -> UsageError:
        """For one that has failed in eager mode."""
        return UsageError(f"{path} {self.failure} when run without compiling:\n{self.last_words()}")


def _read_all(folder: Path, extension: str) -> dict[str, Entry]:
    return {path.stem: json.loads(path.read_bytes()) for path in folder.glob(f"*.{extension}")}


def _lives(process: str) -> bool:
    try:
        return Path("/proc", process, "stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return not os.path.isdir("/proc")


def _chosen_step_timeout() -> float | None:
    if not (text := os.environ.get(_STEP_TIMEOUT_VARIABLE)):
        return None
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise UsageError(f"{_STEP_TIMEOUT_VARIABLE} must be a number of seconds above 0, not {text!r}.")


class _Running:
    """Decides when to stop one launch."""

    def __init__(self, folder: Path, process: "subprocess.Popen[bytes]", limit: float) -> None:
        self._folder, self._process, self._limit = folder, process, limit
        self._activity = (0, time.monotonic())

    def _marked(self, extension: str) -> set[str]:
        return {path.stem for path in self._folder.glob(f"*.{extension}")}

    def _has_stalled(self, seconds: float = _PATIENCE_SECONDS) -> bool:
        steps = sum(path.stat().st_size for path in self._folder.glob("*.steps"))
        if steps != self._activity[0]:
            self._activity = (steps, time.monotonic())
        return time.monotonic() - self._activity[1] > seconds

    def finish(self) -> str | None:
        """Returns how the script failed, if it did."""
        while self._process.poll() is None:
            time.sleep(_TICK_SECONDS)
            if not (done := self._marked("done")):
                if self._has_stalled(self._limit) or (self._folder / "refusal").exists():
                    self._stop(interrupts=True)
                    return (
                        f"showed no training step for {self._limit:.0f} s, and was stopped "
                        f"({_STEP_TIMEOUT_VARIABLE} sets that time)"
                    )
                continue
            known = _read_all(self._folder, "who")
            parents = {str(known[one]["parent"]) for one in done}
            late = any(map(_lives, self._marked("busy") - done - parents))
            late |= len(known) < max(known[one]["ranks"] for one in done)
            if not late or self._has_stalled():
                self._stop(interrupts=not any(known[one]["is_script"] for one in done))
                return "did not take its steps in every process" if late else None
        return None

    def _stop(self, *, interrupts: bool) -> None:
        (self._folder / "stopped").touch()
        if interrupts:
            self._process.send_signal(signal.SIGINT)
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
            # What is left could hold the GPU, or a port, that the next launch needs.
            for process in filter(_lives, self._marked("busy")):
                with contextlib.suppress(OSError):
                    os.kill(int(process), signal.SIGKILL)
            self._process.send_signal(ending)
        self._process.wait()


class Script:
    """The script of a job's `--script`, with its arguments."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.path: str = job.options["script"]
        self.words: list[str] = [self.path, *job.options.get("arguments", ())]
        self.plan = Plan(job.options.get("steps") or STEPS, job.options["seed"] or 0)
        self.invocation: Entry = {"script": self.words, "steps": job.options.get("steps")}
        self._launches, self._step_timeout = 0, _chosen_step_timeout()
        self._guard = Guard(job.options.get("writable", ()), job.scratch)
        self._overlays: dict[str, Path] = {}

    def launcher(self, doing: str, **changes: Any) -> Any:
        """A function that launches with these changes to the plan, and any further ones."""
        return functools.partial(self.launch, doing, **changes)

    def launch(self, doing: str, **changes: Any) -> Launch:
        self._launches += 1
        self._job.progress(f"{doing} (run {self._launches} of {self.path})", compiled=True)
        plan = dataclasses.replace(self.plan, **changes)
        folder = Path(tempfile.mkdtemp(dir=self._job.scratch))
        shared = plan.overlay and self._overlays.setdefault(plan.overlay, folder)
        keeps = plan.cached or plan.overlay
        overlay = {"overlay": str((shared or folder) / "overlay") if keeps else None}
        (folder / "plan").write_bytes(encode_json(dataclasses.asdict(plan) | overlay))
        variables = {"PYTHONHASHSEED": "0", **without_trackers(os.environ)}
        variables |= {"GRADSAN_TWIN": str(folder), "GRADSAN_PYTHON": sys.executable}
        flags = [
            "--json",
            str(folder / "report.json"),
            *(["--dump", plan.dump] if plan.dump else []),
        ]
        with open(folder / "output", "wb") as output:
            process = subprocess.Popen(
                self._guard.around([EXECUTABLE, "run", *flags, "--", *self.words], folder),
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        start = time.monotonic()
        failure = _Running(folder, process, self._step_timeout or _STEP_TIMEOUT_SECONDS).finish()
        raise_refusal(folder)
        seconds = max(_SLOWEST * (time.monotonic() - start), _PATIENCE_SECONDS)
        self._step_timeout = self._step_timeout or seconds
        # The next launch would find its peers' old addresses there, and wait for them.
        stores = filter(None, (who["store"] for who in _read_all(folder, "who").values()))
        for path in filter(self._guard.lets_through, stores):
            Path(path).unlink(missing_ok=True)
        launch = Launch(folder, doing, failure)
        if (report := launch.report()) is None:
            if not launch.was_stopped and process.returncode > 0:
                raise UsageError(launch.last_words().removeprefix("gradsan: "))
            launch.failure = "could not be stopped"
        elif (status := report["script_exit"]) and not failure:
            how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            launch.failure = how
        return launch
