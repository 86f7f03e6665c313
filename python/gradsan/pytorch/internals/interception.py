"""Tells the innermost watch or check of each compile, and of what eager code does.

It imports nothing of PyTorch before the program does, and asks for nobody before there is something
to hear.
"""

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
from gradsan.pytorch.internals.unwatched import counted

_BACKENDS = "torch._dynamo.backends.common"


class Subscriber(NamedTuple):
    """Who gets the events, the graphs or both. A check keeps the graphs, even if its program opens
    a watch. Each `missed` hears why something could not be watched."""

    events: Callable[[], Any] | None = None  # gives its EventDispatcher, or None
    missed_event: Callable[[Exception], None] = lambda error: None
    graphs: Callable[[], Any] | None = None  # gives its hooks.Listen
    missed_graph: Callable[[Exception], None] = lambda error: None
    watch: Any = None
    hears_operators: bool = False  # from its start, until one of its checks says otherwise


_open: list[Subscriber] = []  # outermost first
_patched: set[str] = set()  # modules. Unlike what is open, a patch outlives a fork.
_thread = threading.local()
_graphs_at_last_close = 0


def _after_fork() -> None:
    """The child must not check or save for its parent. A watch of its own keeps the graphs."""
    global _graphs_at_last_close
    if any(one.watch for one in _open):
        _graphs_at_last_close = graphs_captured()
    _open.clear()


os.register_at_fork(after_in_child=_after_fork)


def is_inductors_helper(arguments: Sequence[str]) -> bool:
    """Whether a process with these arguments is a compile worker or an autotuner."""
    return bool(arguments) and f"torch{os.sep}_inductor{os.sep}" in arguments[0]


def _subscribers(to: str) -> list[Subscriber]:
    """Those that have this field, innermost first. A DataLoader's worker has none."""
    workers = sys.modules.get("torch.utils.data._utils.worker")
    in_worker = getattr(workers, "_worker_info", None) is not None
    # No generator: closing an unfinished one swallows what a signal handler raises meanwhile.
    return [] if in_worker else [one for one in _open[::-1] if getattr(one, to) is not None]


def innermost_watch() -> Any:
    watches = _subscribers("watch")
    return watches[0].watch if watches else None


@contextlib.contextmanager
def intercepting(subscriber: Subscriber) -> Iterator[None]:
    """Gives the subscriber what it wants of all that happens inside this context."""
    with contextlib.ExitStack() as stack:

        def patch_once(name: str, patch: Any, missed: Callable[[Exception], None]) -> None:
            def act(module: ModuleType) -> None:
                contained(lambda: patch(stack, module), missed)

            if name not in _patched:
                _patched.add(name)
                stack.callback(_patched.discard, name)
                stack.callback(when_imported(name, act))

        if subscriber.watch is not None and innermost_watch() is None:
            stack.enter_context(_only_heard_graphs())
        if subscriber.graphs:
            patch_once(_BACKENDS, _patch_compiler, subscriber.missed_graph)
        if subscriber.events:
            patch = functools.partial(_patch_eager_code, subscriber.missed_event)
            patch_once("torch", patch, subscriber.missed_event)
            stack.callback(when_imported("torch", functools.partial(_listen, subscriber, stack)))
        _open.append(subscriber)
        try:
            yield
        finally:
            if subscriber in _open:
                _open.remove(subscriber)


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


def _patch_compiler(stack: contextlib.ExitStack, backends: Any) -> None:
    original = backends.aot_module_simplified

    def hook(subscriber: Any) -> Any:
        with undisturbed():
            from gradsan.pytorch.internals.graph_hooks import compile_for

            listen = subscriber.graphs()
            return functools.partial(compile_for, listen, subscriber.missed_graph, original)

    def compile_heard(*args: Any, **kwargs: Any) -> Any:
        hooked = None
        if (subscribers := _subscribers("graphs")) and not getattr(_thread, "paused", False):
            chosen = min(subscribers, key=lambda one: one.watch is not None)
            hooked = contained(lambda: hook(chosen), chosen.missed_graph)
        with counted():
            return (hooked or original)(*args, **kwargs)

    backends.aot_module_simplified = compile_heard
    stack.callback(setattr, backends, "aot_module_simplified", original)


def _listen(subscriber: Subscriber, stack: contextlib.ExitStack, _: ModuleType) -> None:
    def turn() -> None:
        from gradsan.pytorch.internals.hooks import operators

        stack.callback(operators.stop)
        (operators.start if subscriber.hears_operators else operators.stop)()

    contained(turn, subscriber.missed_event)


def _patch_eager_code(missed: Any, stack: contextlib.ExitStack, _: ModuleType) -> None:
    from gradsan.pytorch.internals.hooks import eager_events

    def dispatcher() -> Any:
        subscribers: list[Any] = _subscribers("events")
        return subscribers[0].events() if subscribers else None

    eager_events.tap(stack, dispatcher, missed)
