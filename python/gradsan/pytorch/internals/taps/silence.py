"""Stops code that a check runs again before it reaches another rank."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from gradsan.base.errors import ObstacleError
from gradsan.pytorch.internals.kernels import reaches_out

# No tensor has this key. Unlike a mode, one that a thread includes also holds inside operators.
_KEY = "TESTING_ONLY_GenericMode"


class CommunicationError(ObstacleError):
    def __init__(self) -> None:
        super().__init__("it communicates with other ranks")


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise CommunicationError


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
def silenced() -> Iterator[None]:
    """A collective on this thread raises CommunicationError before it starts."""
    _libraries()
    key: Any = torch._C._parse_dispatch_key(_KEY)
    with torch._C._IncludeDispatchKeyGuard(key), _guarding_triton():
        yield
