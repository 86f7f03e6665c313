"""Stepping into PyTorch's eager code unnoticed by Dynamo, which need not be loaded."""

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch.compiler import is_dynamo_compiling

Function = TypeVar("Function", bound=Callable[..., Any])
Undo = Callable[[], None]

_FRAMES: Any = torch._C._dynamo.eval_frame
_ABSENT = object()
_KEEPING_TABLES = ("torch._dynamo", "torch._export", "torch.export", "torch.overrides")


def _skipping(function: Function, callees: str) -> Function:
    actions = _FRAMES._FrameAction
    strategy = _FRAMES._FrameExecStrategy(actions.SKIP, getattr(actions, callees))
    _FRAMES.set_code_exec_strategy(function.__code__, strategy)
    return function


def unseen(function: Function) -> Function:
    """Dynamo compiles neither the function nor what it calls."""
    return _skipping(function, "SKIP")


def passed_over(function: Function) -> Function:
    """Dynamo does not compile the function, but treats what it calls as usual."""
    return _skipping(function, "DEFAULT")


# What compiles the frames that start now, if anything does.
compiler_of_frames = _FRAMES.get_eval_frame_callback


def compiled_by(compiler: Any, function: Callable[..., Any], *args: Any) -> Any:
    outer = _FRAMES.set_eval_frame(compiler)
    try:
        return function(*args)
    finally:
        _FRAMES.set_eval_frame(outer)


def without_compiling() -> contextlib.AbstractContextManager[Any]:
    """What `torch.compile` has returned runs eagerly."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else contextlib.nullcontext()


def running_frames() -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


_RELAY = (lambda function, /, *args, **kwargs: function(*args, **kwargs)).__code__


@functools.lru_cache(maxsize=4096)
def _relay_at(file: str, line: int) -> types.CodeType:
    return passed_over(
        types.FunctionType(_RELAY.replace(co_filename=file, co_firstlineno=line), {})
    ).__code__


@unseen
def as_from(frame: Any) -> Callable[..., Any]:
    """Calls its first argument on the others, so that a warning names that frame's line."""
    if frame is None:
        return types.FunctionType(_relay_at(__file__, 1), globals())
    return types.FunctionType(
        _relay_at(frame.f_code.co_filename, frame.f_lineno or 1), frame.f_globals
    )


def replace(owner: Any, name: str, stand_in: Any) -> Undo:
    """If someone else has wrapped the stand-in since, it stays."""
    original = vars(owner).get(name, _ABSENT)
    setattr(owner, name, stand_in)

    def undo() -> None:
        if vars(owner).get(name) is stand_in:
            delattr(owner, name) if original is _ABSENT else setattr(owner, name, original)

    return undo


class _Surrounded:
    """A method that Dynamo still gets as it was, since its tables go by identity."""

    def __init__(self, original: Any, around: Callable[..., Any]) -> None:
        self._original, self._around = original, around

    @unseen
    def __get__(self, instance: Any, owner: type) -> Any:
        bind = getattr(self._original, "__get__", None)
        method = bind(instance, owner) if bind else self._original
        asker = getattr(sys._getframe().f_back, "f_globals", {}).get("__name__") or ""
        return (
            method if asker.startswith(_KEEPING_TABLES) else functools.partial(self._around, method)
        )


def surround(owner: type, name: str, around: Callable[..., Any]) -> Undo:
    """`around` gets the method, and then its arguments."""
    return replace(owner, name, _Surrounded(inspect.getattr_static(owner, name), around))


def precede(owner: Any, name: str, hear: Callable[..., None]) -> Undo:
    """`hear` gets the arguments of each call first, unless Dynamo has traced that into a graph."""
    original, hear = getattr(owner, name), unseen(hear)

    @passed_over
    def heard(*args: Any, **kwargs: Any) -> Any:
        if not is_dynamo_compiling():
            hear(*args, **kwargs)
        return original(*args, **kwargs)

    return replace(owner, name, functools.wraps(original)(heard))
