"""Brings in the checks at the first compile, and imports nothing of PyTorch before that.

Scripts set variables such as CUDA_VISIBLE_DEVICES and TORCHINDUCTOR_* before they import PyTorch,
which reads them only once.
"""

import contextlib
import functools
import importlib.machinery
import os
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradsan.pytorch.watcher import Watcher

_BACKENDS = "torch._dynamo.backends.common"

# What gives the watcher of each open context, outermost first.
_open: list[Callable[[], "Watcher"]] = []
_graphs_at_last_close = 0

# A forked child, such as a DataLoader's worker, must not check, print or save.
os.register_at_fork(after_in_child=_open.clear)


def current_watcher() -> "Watcher | None":
    """The watcher of the innermost open context."""
    return _open[-1]() if _open else None


@contextlib.contextmanager
def intercepting(get_watcher: Callable[[], "Watcher"]) -> Iterator[None]:
    """Gives every graph that runs inside this context to a watcher, which is made on demand."""
    with contextlib.ExitStack() as stack:
        if not _open:
            stack.enter_context(_only_heard_graphs())
            if _BACKENDS in sys.modules:
                _patch(stack, sys.modules[_BACKENDS])
            else:
                stack.enter_context(_after_import(_BACKENDS, functools.partial(_patch, stack)))
        _open.append(get_watcher)
        try:
            yield
        finally:
            if get_watcher in _open:
                _open.remove(get_watcher)


def _graphs_compiled() -> int:
    utilities = sys.modules.get("torch._dynamo.utils")
    return int(utilities.counters["stats"]["unique_graphs"]) if utilities else 0


@contextlib.contextmanager
def _only_heard_graphs() -> Iterator[None]:
    """A graph that was compiled while nobody listened cannot be checked, so it compiles again."""
    global _graphs_at_last_close
    if _graphs_compiled() != _graphs_at_last_close:
        sys.modules["torch._dynamo"].reset()
    try:
        yield
    finally:
        _graphs_at_last_close = _graphs_compiled()


def _patch(stack: contextlib.ExitStack, backends: Any) -> None:
    original = backends.aot_module_simplified

    def compile_watched(*args: Any, **kwargs: Any) -> Any:
        from gradsan.pytorch import hooks

        # The hook comes back here, and so does that of a `gradsan.check` in the watched program.
        watcher = None if hooks.is_claimed() else current_watcher()
        if watcher is None:
            return original(*args, **kwargs)
        with watcher.listening():
            return backends.aot_module_simplified(*args, **kwargs)

    backends.aot_module_simplified = compile_watched
    stack.callback(setattr, backends, "aot_module_simplified", original)


@contextlib.contextmanager
def _after_import(name: str, act: Callable[[ModuleType], None]) -> Iterator[None]:
    class Finder:
        def find_spec(self, wanted: str, path: Any, target: Any = None) -> Any:
            if wanted != name:
                return None
            spec: Any = importlib.machinery.PathFinder.find_spec(wanted, path, target)
            if spec is not None:
                spec.loader.exec_module = functools.partial(load, spec.loader.exec_module)
            return spec

    def load(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        act(module)

    finder = Finder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        if finder in sys.meta_path:
            sys.meta_path.remove(finder)
