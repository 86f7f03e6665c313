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
from typing import Any, Protocol

from gradsan._shield import contained, undisturbed

_BACKENDS = "torch._dynamo.backends.common"


class Interceptor(Protocol):
    def session(self) -> Any:
        """Its Session, which is made on first use, when PyTorch has been imported."""

    def missed(self, error: Exception) -> None:
        """A graph is being compiled unheard."""


# Outermost first.
_open: list[Interceptor] = []
_graphs_at_last_close = 0

# A forked child, such as a DataLoader's worker, must not check, print or save.
os.register_at_fork(after_in_child=_open.clear)


def _innermost_session() -> Any:
    return _open[-1].session() if _open else None


@contextlib.contextmanager
def intercepting(interceptor: Interceptor) -> Iterator[None]:
    """Gives every graph that runs inside this context to the interceptor's session."""
    with contextlib.ExitStack() as stack:
        if not _open:
            stack.enter_context(_only_heard_graphs())

            def patch(backends: ModuleType) -> None:
                contained(lambda: _patch(stack, backends), interceptor.missed)

            if _BACKENDS in sys.modules:
                patch(sys.modules[_BACKENDS])
            else:
                stack.enter_context(_after_import(_BACKENDS, patch))
        _open.append(interceptor)
        try:
            yield
        finally:
            if interceptor in _open:
                _open.remove(interceptor)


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

    def choose() -> Any:
        with undisturbed():
            from gradsan.pytorch import hooks, recorder

            # A `gradsan.check` in the watched program keeps its graphs to itself.
            if hooks.is_claimed():
                return None
            host = recorder.Host(_innermost_session(), _innermost_session)
            return functools.partial(hooks.compile_for, host, original)

    def compile_watched(*args: Any, **kwargs: Any) -> Any:
        chosen = contained(choose, _open[-1].missed) if _open else None
        return (chosen or original)(*args, **kwargs)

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
