"""Keeps our failures from the job, and the job's own exceptions from being taken for ours."""

import contextlib
import ctypes
import gc
import itertools
import math
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from gradsan.base.errors import OutOfTimeError, SignalError

Result = TypeVar("Result")

# The time limit of one check, under `check` and in a job that is watched.
CHECK_SECONDS = 600.0
WATCH_SECONDS = 60.0
_LIMIT_VARIABLE = "GRADSAN_TIME_LIMIT"
_SIGNALS = sorted(map(int, signal.valid_signals()))
_SIGACTION_BYTES = 256  # more than any system's `struct sigaction`
_sigaction = ctypes.CDLL(None).sigaction


def contained(work: Callable[[], Result], report: Callable[[Exception], object]) -> Result | None:
    """The work's result. If it fails, `report` hears of that, and the job goes on.

    Unless signals are deferred, the work leaves no generator unfinished: Python drops what a
    handler raises while it closes one.
    """
    try:
        return work()
    except Exception as error:
        if _is_the_jobs(error):
            raise
        try:
            report(error)
        except Exception as further:
            if _is_the_jobs(further):
                raise
        return None


def for_the_job(callback: Callable[..., object], *args: Any) -> None:
    """Calls the job's own code. `contained` knows what that raises by this frame."""
    callback(*args)


def _is_the_jobs(error: Exception) -> bool:
    """A signal handler may also run in a few lines of ours that defer nothing. It is then
    still installed, or still has the frame that it interrupted as an argument."""
    codes = {getattr(signal.getsignal(number), "__code__", None) for number in _SIGNALS}
    codes.add(for_the_job.__code__)
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    for caller, frame in itertools.pairwise(frames):
        values = (v if type(v) is tuple else (v,) for v in frame.f_locals.values())
        if frame.f_code in codes or any(item is caller for group in values for item in group):
            return True
    return False


def time_limit(default: float) -> float:
    """The seconds that a check may take. Raises ValueError if the variable is no such number."""
    text = os.environ.get(_LIMIT_VARIABLE, "").strip()
    with contextlib.suppress(ValueError):
        if (seconds := float(text or default)) > 0:
            return seconds
    raise ValueError(f"{_LIMIT_VARIABLE} must be a positive number of seconds, not {text!r}")


class _Section(threading.local):
    deadline = math.inf
    seconds = math.inf
    raised: BaseException | None = None  # by a signal handler


_section = _Section()


def tick() -> None:
    """Called between operators. Ends the work if its time is up, or a signal handler has raised."""
    if time.perf_counter() > _section.deadline:
        if _section.raised is not None:
            raise SignalError("a signal interrupted it")
        raise OutOfTimeError(
            f"it was dropped at the time limit of {_section.seconds:g} s, "
            f"which {_LIMIT_VARIABLE} can raise"
        )


class _Deferring:
    """Stands in for a signal handler. The handler runs at once, but what it raises has to wait."""

    def __init__(self, handler: Any) -> None:
        self.handler: Any = handler.handler if isinstance(handler, _Deferring) else handler
        self.defers = True

    def __call__(self, number: int, frame: FrameType | None) -> None:
        try:
            for_the_job(self.handler, number, frame)
        except BaseException as error:
            if not self.defers or _section.raised is not None:
                raise  # A second Ctrl-C does not wait.
            _section.raised, _section.deadline = error, -math.inf


def _set_handler(number: int, handler: Any) -> None:
    """Changes Python's handler alone: a library may have put its own in front, or changed flags."""
    action = ctypes.create_string_buffer(_SIGACTION_BYTES)
    _sigaction(number, None, action)
    signal.signal(number, handler)
    _sigaction(number, action, None)


@contextlib.contextmanager
def deferring_signals(seconds: float = math.inf) -> Iterator[None]:
    """Around our work inside a job, which `tick` ends after `seconds`.

    What a signal handler raises meanwhile could be swallowed, or leave a mode switched on. So it is
    raised afterwards.
    """
    stand_ins: dict[int, _Deferring] = {}
    outer = _section.deadline, _section.seconds
    try:
        _section.deadline, _section.seconds = time.perf_counter() + seconds, seconds
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    stand_ins[number] = _Deferring(handler)
                    _set_handler(number, stand_ins[number])
        yield
    finally:
        try:
            for number, stand_in in stand_ins.items():
                if signal.getsignal(number) is stand_in:
                    _set_handler(number, stand_ins[number].handler)
        finally:
            for stand_in in stand_ins.values():
                stand_in.defers = False
            raised, _section.raised = _section.raised, None
            _section.deadline, _section.seconds = outer
        if raised is not None:
            raise raised


@contextlib.contextmanager
def undisturbed(seconds: float = math.inf) -> Iterator[None]:
    """As `deferring_signals`. The reference cycles that the work leaves are freed too, since one
    may hold gigabytes: with the collector paused they stay young, and are quick to collect."""
    with deferring_signals(seconds):
        collects = gc.isenabled()
        try:
            gc.disable()
            yield
        finally:
            collect_garbage()
            if collects:
                gc.enable()


def shielded(
    work: Callable[[], Result],
    report: Callable[[Exception], object],
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    seconds: float = math.inf,
    *,
    is_brief: bool = False,
) -> Result | None:
    """How each check works inside a job: `contained`, `undisturbed`, and within `around`. Work that
    `is_brief` may come at each step, and leaves the collector alone."""

    def inside() -> Result | None:
        with (deferring_signals if is_brief else undisturbed)(seconds), around():
            # A failure holds the work's tensors, which must be free before `around` ends.
            return contained(work, report)

    return contained(inside, report)


def collect_garbage() -> None:
    """Inside `undisturbed`: frees the cycles that the work has left so far."""
    gc.collect(0)
