"""Shares a thread's profile function, which sees each call as it begins.

Nothing that Dynamo guards on changes with it, as it would with a module's hook or a mode.
"""

import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from gradsan.pytorch.internals.hooks.frames import unseen

# Gets the frame that begins, and None; or the frame that calls a function written in C, and that.
Handler = Callable[[FrameType, Any], None]


class _Thread(threading.local):
    handlers: tuple[Handler, ...] = ()


_thread = _Thread()


@unseen
def _profile(frame: FrameType, event: str, callee: Any) -> None:
    if event == "call" or event == "c_call":
        for hear in _thread.handlers:
            # From Python 3.12 on, a generator that is thrown into begins with that exception.
            hear(frame, callee if event == "c_call" else None)


@unseen
def start(hear: Handler) -> bool:
    """False if the job is running a profiler of its own."""
    if sys.getprofile() not in (None, _profile):
        return False
    _thread.handlers = (*(one for one in _thread.handlers if one != hear), hear)
    sys.setprofile(_profile)
    return True


@unseen
def stop(hear: Handler) -> bool:
    """Whether it was still listening. Python takes away a profile function that raises."""
    _thread.handlers = tuple(one for one in _thread.handlers if one != hear)
    if (current := sys.getprofile()) in (None, _profile):
        sys.setprofile(_profile if _thread.handlers else None)
    return current is _profile
