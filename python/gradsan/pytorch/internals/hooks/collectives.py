"""Hears whether some code communicates with other ranks.

Python's profile function sees each call as it begins, however the function was imported or wrapped.
What C++ or another thread issues shows in the groups' own counts.
"""

import functools
import os
import re
import threading
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from gradsan.base.errors import CommunicatesError, ObstacleError
from gradsan.base.shield import for_the_job
from gradsan.pytorch.internals.hooks import profiling
from gradsan.pytorch.internals.hooks.frames import unseen
from gradsan.pytorch.internals.hooks.groups import collectives_issued

COMMUNICATES = "it communicates with other ranks"
_PROFILED = "a profiler was running, which hides whether it communicates"

# In the name of an extension's function, an operator or a kernel.
COLLECTIVE_NAME = re.compile(
    r"all_?(reduce|gather|to_?all)|reduce_?scatter|nccl|shmem|deep_?ep", re.IGNORECASE
)
# In the name of a Python function: one of torch.distributed's, or a library's binding by ctypes.
_ENTRY = re.compile(
    r"(^|_)(i?send|i?recv|broadcast|(all)?(reduce|gather)|scatter|all_?to_?all|barrier|coalescing"
    r"|rendezvous|signal|(new|split|shrink|init|destroy|abort)_(process_|sub)?groups?)(_[a-z]|$)"
)
_BINDING = re.compile(r"nccl[A-Z]|shmem")
# All else that c10d has in C++ counts as communication.
_QUERY = re.compile(
    r"rank|size|name|id|boxed|unbox|get_debug_level|__\w+|_(get|resolve)_\w+|_?is_\w+"
)
_OPERATORS = re.compile(r"torch\._ops\.(_?c10d|symm_mem)")

_TORCH, _OURS = (
    f"{one}{os.sep}" for one in (Path(torch.__file__).parent, Path(__file__).parents[3])
)
_DISTRIBUTED = os.path.join(_TORCH, "distributed", "")


class Stopped(BaseException):
    """Ends code that was about to communicate, past its own `except Exception`."""


class _Thread(threading.local):
    def __init__(self) -> None:
        self.listeners: list[Listener] = []


_thread = _Thread()


class Listener:
    """Listens to one thread, from each `start` to its `stop`. If it `forbids` communication, a call
    that would communicate raises Stopped before its first line."""

    def __init__(self, *, forbids: bool = False) -> None:
        self.forbids = forbids
        self.has_heard = self._has_missed = False
        self._issued = 0

    @unseen
    def start(self) -> None:
        issued = collectives_issued()
        if profiling.start(self._on_call):
            self._issued = issued
            _thread.listeners.append(self)
        else:
            self._has_missed = True

    @unseen
    def stop(self) -> None:
        if self not in _thread.listeners:
            return
        _thread.listeners.remove(self)
        self._has_missed |= not profiling.stop(self._on_call)
        self.has_heard |= not self.forbids and collectives_issued() != self._issued

    def _on_call(self, frame: FrameType, callee: Any) -> None:
        if _thread.listeners[-1:] == [self]:
            _look_at(frame, callee)

    def require_silence(self) -> None:
        """Raises ObstacleError unless it is sure that nothing was communicated."""
        if self.has_heard:
            raise CommunicatesError(COMMUNICATES)
        if self._has_missed:
            raise ObstacleError(_PROFILED)


def hear() -> None:
    """This thread is about to communicate. Those outside a listener that forbids it hear nothing,
    since it does not happen."""
    for listener in reversed(_thread.listeners):
        listener.has_heard = True
        if listener.forbids:
            raise Stopped


def _look_at(frame: FrameType, callee: Any) -> None:
    if callee is None:
        communicates = _python_communicates(frame.f_code.co_filename, frame.f_code.co_name)
    else:
        communicates = _native_communicates(callee.__module__, callee.__name__)
    if communicates and not _is_incidental(frame):
        hear()


@functools.lru_cache(maxsize=8192)
def _python_communicates(file: str, name: str) -> bool:
    if file.startswith(_DISTRIBUTED):
        return bool(_ENTRY.search(name))
    return not file.startswith(_TORCH) and bool(_BINDING.search(name))


@functools.lru_cache(maxsize=8192)
def _native_communicates(module: str | None, name: str) -> bool:
    if module == "torch._C._distributed_c10d":
        return not _QUERY.fullmatch(name)
    if module == "torch._C":
        return bool(re.match("_nccl_(?!version)", name))
    return bool(_OPERATORS.match(module or "") or COLLECTIVE_NAME.search(f"{module} {name}"))


def _is_incidental(frame: FrameType | None) -> bool:
    """Whether the compiler, an import or one of the job's signal handlers makes the call."""
    if torch._guards.TracingContext.try_get() or torch._guards.CompileContext.try_get():
        return True
    while frame and not frame.f_code.co_filename.startswith((_OURS, "<frozen importlib")):
        frame = frame.f_back
    return frame is not None and (
        frame.f_code is for_the_job.__code__ or not frame.f_code.co_filename.startswith(_OURS)
    )
