"""Getting between an operator and its kernel."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _pop_mode,
    _push_mode,
)

from gradsan.pytorch.internals.hooks.operators import deaf

__all__ = ["TorchDispatchMode"]


@contextlib.contextmanager
def in_this_thread(mode: TorchDispatchMode) -> Iterator[None]:
    """Entering a mode in the usual way sets flags that stop Dynamo in every thread."""
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


def without_autocast() -> Any:
    """On every device."""
    return torch._C._DisableAutocast()


def with_function_modes() -> Any:
    """Inside `without_modes`, for the program's own code, which may count on a default device."""
    return vars(torch._C)["_EnableTorchFunction"]()


def without_function_modes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Those would see even a tensor's attributes being read.

    This runs at every step, where a signal handler may raise, so it uses no generator.
    """

    @functools.wraps(function)
    def unseen(*args: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return function(*args)

    return unseen


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """No mode, subclass or autocast of the program's sees an operator."""
    with _disable_current_modes(), deaf(), torch._C.DisableTorchFunction(), without_autocast():
        yield


@contextlib.contextmanager
def with_lazy_views() -> Iterator[None]:
    """A mode's handler runs with lazy conjugation and negation off, which some kernels need."""
    guard, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
    with guard(keys.Conjugate, False), guard(keys.Negative, False):
        yield


@contextlib.contextmanager
def with_autograd() -> Iterator[None]:
    """A mode's handler runs below autograd, where nothing can be differentiated."""
    guard, keys = torch._C._SetExcludeDispatchKeyGuard, torch._C.DispatchKey
    with (
        guard(keys.AutogradFunctionality, False),
        guard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        yield


@contextlib.contextmanager
def replacing_kernels(kernels: Mapping[tuple[str, str], Any]) -> Iterator[None]:
    """In the whole process. Each key is the name of one of ATen's operators, and a dispatch key."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for (name, key), kernel in kernels.items():
                library.impl(name, torch.compiler.disable(kernel), key)
        yield


@contextlib.contextmanager
def empty_tensors_full_of_nan() -> Iterator[None]:
    # The public switch would also change Inductor's settings.
    was = torch._C._get_deterministic_algorithms()
    warned = torch._C._get_deterministic_algorithms_warn_only()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch._C._set_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            torch._C._set_deterministic_algorithms(was, warn_only=warned)


def turn_autocast_off() -> None:
    """For good, in each block that is made from now on."""
    initialise = torch.autocast.__init__

    @functools.wraps(initialise)
    def disabled(block: Any, *args: Any, **kwargs: Any) -> None:
        initialise(block, *args, **kwargs)
        block._enabled = False

    torch.autocast.__init__ = disabled  # type: ignore[method-assign, assignment]


def runs_while_tracing(function: Callable[..., None]) -> Callable[..., None]:
    """As `torch.compiler.assume_constant_result`, which would import Dynamo."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
