"""Stops code that a check runs again before it reaches another rank."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from gradsan.pytorch.internals.hooks.collectives import Listener, Stopped, hear
from gradsan.pytorch.internals.hooks.frames import without_compiling
from gradsan.pytorch.internals.hooks.groups import has_peers, is_distributed
from gradsan.pytorch.internals.kernels import reaches_out

# No tensor has this key. Unlike a mode, one that a thread includes also holds inside operators.
_KEY = "TESTING_ONLY_GenericMode"


def _refuse(*args: Any, **kwargs: Any) -> None:
    hear()


@functools.cache
def _libraries() -> list[Any]:
    """They last as long as this list."""
    libraries = {"_": torch.library.Library("_", "IMPL")}
    libraries["_"].fallback(torch.library.fallthrough_kernel, _KEY)
    for name in torch._C._dispatch_get_all_op_names():
        space, _, operator = name.partition("::")
        if space in ("c10d", "symm_mem"):
            if space not in libraries:
                libraries[space] = torch.library.Library(space, "IMPL")
            libraries[space].impl(operator, _refuse, _KEY)
    return list(libraries.values())


def _guarding_triton() -> contextlib.AbstractContextManager[Any]:
    if (module := sys.modules.get("triton.runtime.jit")) is None:
        return contextlib.nullcontext()
    original, ours = module.JITFunction.run, threading.get_ident()

    def run(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == ours and reaches_out(kernel):
            _refuse()
        return original(kernel, *args, **kwargs)

    return mock.patch.object(module.JITFunction, "run", run)


@contextlib.contextmanager
def _guarding_operators() -> Iterator[None]:
    """For what C++ issues. Dynamo guards on the key, and would compile each frame anew."""
    _libraries()
    key: Any = torch._C._parse_dispatch_key(_KEY)
    with without_compiling(), torch._C._IncludeDispatchKeyGuard(key):
        yield


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """If this thread is about to communicate, the block ends there with an ObstacleError.

    c10d does not clean up after an exception, so the stop comes before its first line.
    """
    if not is_distributed():
        yield
        return
    listener = Listener(forbids=True)
    with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
        if has_peers():
            stack.enter_context(_guarding_operators())
            stack.enter_context(_guarding_triton())
        stack.callback(listener.stop)
        listener.start()
        listener.require_silence()
        yield
    listener.require_silence()
