"""Brings in the hooks at the first compile, and imports nothing of PyTorch before that."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple

from gradsan.base.imports import when_imported
from gradsan.base.shield import contained, undisturbed
from gradsan.pytorch.internals.census import counted

_BACKENDS = "torch._dynamo.backends.common"


class Interceptor(NamedTuple):
    """Who gets the graphs. A check keeps them, even if its program opens a watch."""

    host: Callable[[], Any]  # gives its hooks.Host, once PyTorch has been imported
    missed: Callable[[Exception], None]  # hears why a graph could not be watched
    is_watch: bool


_open: list[Interceptor] = []  # outermost first
_thread = threading.local()
_graphs_at_last_close = 0
_is_patched = False


def _after_fork() -> None:
    """The child must not check or save for its parent. A watch of its own keeps the graphs."""
    global _graphs_at_last_close
    if any(one.is_watch for one in _open):
        _graphs_at_last_close = graphs_captured()
    _open.clear()


os.register_at_fork(after_in_child=_after_fork)


def is_inductors_helper(arguments: Sequence[str]) -> bool:
    """Whether a process with these arguments is a compile worker or an autotuner."""
    return bool(arguments) and f"torch{os.sep}_inductor{os.sep}" in arguments[0]


def _listeners() -> Sequence[Interceptor]:
    """A DataLoader's worker has none."""
    workers = sys.modules.get("torch.utils.data._utils.worker")
    return _open if getattr(workers, "_worker_info", None) is None else ()


def innermost_watch() -> Interceptor | None:
    # No generator: closing an unfinished one swallows what a signal handler raises meanwhile.
    watches = [one for one in _listeners() if one.is_watch]
    return watches[-1] if watches else None


@contextlib.contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Gives each graph that is compiled inside this context to the interceptor's host."""
    with contextlib.ExitStack() as stack:
        if interceptor.is_watch and innermost_watch() is None:
            stack.enter_context(_only_heard_graphs())

        def patch(backends: ModuleType) -> None:
            contained(lambda: _patch(stack, backends), interceptor.missed)

        if not _is_patched:
            stack.enter_context(_patched())
            stack.callback(when_imported(_BACKENDS, patch))
        _open.append(interceptor)
        try:
            yield
        finally:
            if interceptor in _open:
                _open.remove(interceptor)


@contextlib.contextmanager
def _patched() -> Iterator[None]:
    """Unlike what is open, the patch outlives a fork."""
    global _is_patched
    _is_patched = True
    try:
        yield
    finally:
        _is_patched = False


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Compiles on this thread go unheard inside this context."""
    outer, _thread.paused = getattr(_thread, "paused", False), True
    try:
        yield
    finally:
        _thread.paused = outer


def graphs_captured() -> int:
    """How many graphs Dynamo has captured in this process."""
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["stats"]["unique_graphs"]) if utilities else 0


@contextlib.contextmanager
def _only_heard_graphs() -> Iterator[None]:
    """A graph that was compiled while nobody listened cannot be checked, so it compiles again."""
    global _graphs_at_last_close
    if graphs_captured() != _graphs_at_last_close:
        sys.modules["torch._dynamo"].reset()
    try:
        yield
    finally:
        _graphs_at_last_close = graphs_captured()


def _patch(stack: contextlib.ExitStack, backends: Any) -> None:
    original = backends.aot_module_simplified

    def hook(interceptor: Interceptor) -> Any:
        with undisturbed():
            from gradsan.pytorch.internals.hooks import compile_for

            host = interceptor.host()
            return functools.partial(compile_for, host, interceptor.missed, original)

    def compile_heard(*args: Any, **kwargs: Any) -> Any:
        hooked = None
        if _listeners() and not getattr(_thread, "paused", False):
            chosen = min(reversed(_open), key=lambda one: one.is_watch)
            hooked = contained(lambda: hook(chosen), chosen.missed)
        with counted():
            return (hooked or original)(*args, **kwargs)

    backends.aot_module_simplified = compile_heard
    stack.callback(setattr, backends, "aot_module_simplified", original)
