"""Hears of the calls of ATen's operators, just above autograd, without being a dispatch mode.

Under a mode, Dynamo compiles nothing, and composite operators take other paths. But each mode also
turns on a dispatch key that only saves the thread's state, and which Dynamo's guards ignore. So
each operator gets a kernel at that key, and a thread that is listened to has the key on. Autograd's
threads inherit it for one pass.
"""

import contextlib
import functools
import os
import re
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _python_dispatch

from gradsan.core.memory import fill_holes, release_holes
from gradsan.pytorch.internals.hooks import compiles
from gradsan.pytorch.internals.hooks.frames import (
    Undo,
    as_from,
    passed_over,
    replace,
    surround,
    unseen,
)

# Gets an operator, its arguments and its keywords. What it returns gets the results.
Hear = Callable[[Any, tuple[Any, ...], dict[str, Any]], Callable[[Any], None] | None]

_C: Any = torch._C
_KEY = _C.DispatchKey.PythonTLSSnapshot
_BACKENDS = ("CPU", "CUDA", "SparseCPU", "SparseCUDA", "SparseCsrCPU", "SparseCsrCUDA")
_EVERY_BACKEND = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")
# A tensor that Python has seen can no longer become one of a subclass, as the results of the first
# few do. The others have arguments that Python cannot pass on.
_UNHEARD = re.compile(r"aten::(detach|alias|lift_fresh|empty|set_|record_stream)(\.|$)")
# These keys lie between ours and autograd's, and call the operator anew.
_BETWEEN = re.compile("Autocast|FuncTorch(Batched|Vmap|Grad|DynamicLayerFront)|Batched|Vmap|Tracer")
# These hide the modes from the calls that they make, which turns the key off.
_HIDING_MODES = ("_make_subclass", "_make_wrapper_subclass", "_dtensor__new__", "as_subclass")
# Listening ends after so many calls in a row that are not differentiated. That doubles each time.
_FIRST_PATIENCE = 100_000
_SECONDS_TO_HEAR_A_CALL = 5e-5


class _State:
    hear: Hear | None = None
    overhearing: tuple[Hear, ...] = ()
    hooked: Any = None
    library: Any = None  # while the kernels are registered
    undos: tuple[Undo, ...] = ()
    handles: tuple[Any, ...] = ()  # keep them alive for a thread that is waiting to enter one
    is_on = False
    seconds = 0.0
    idle = 0
    patience = _FIRST_PATIENCE


class _Thread(threading.local):
    is_deaf = is_muted = False
    hear_all: Hear | None = None


_state, _thread = _State(), _Thread()
_listened_to = weakref.WeakSet[threading.Thread]()


def _turn(is_on: bool) -> None:
    """A mode needs the key, and turns it off as it ends."""
    if is_on or not _C._len_torch_dispatch_stack():
        _C._dispatch_tls_set_dispatch_key_included(_KEY, is_on)


class _Route(NamedTuple):
    """Where a call goes from our key."""

    rest: Any  # of its keys
    comes_again: bool
    has_autograd: bool
    has_handler: bool  # of a mode or a subclass, which needs the thread's state saved


@functools.cache
def _route(bits: int) -> _Route:
    rest = _C.DispatchKeySet.from_raw_repr(bits).remove(_KEY)
    following, has_handler = rest.highestPriorityTypeId().name, rest.has(_C.DispatchKey.Python)
    return _Route(
        rest, bool(_BETWEEN.match(following)), following.startswith("Autograd"), has_handler
    )


class _Kernel:
    def __init__(self, name: str) -> None:
        self.name = name
        self._composite: dict[int, bool] = {}
        self._saving_state = _C._dispatch_get_computed_kernel_for_dispatch_key(name, _KEY)

    @functools.cached_property
    def _op(self) -> Any:
        packet, _, overload = self.name.removeprefix("aten::").partition(".")
        return getattr(getattr(torch.ops.aten, packet), overload or "default")

    @functools.cached_property
    def _tensor_places(self) -> list[int]:
        formals = enumerate(self._op._schema.arguments)
        return [k for k, one in formals if str(one.type) == "Tensor" and not one.kwarg_only]

    def _is_composite(self, keys: Any) -> bool:
        """Whether it has no kernel for these tensors, and so only calls other operators."""
        if (bits := keys.raw_repr()) not in self._composite:
            own = (one for one in _BACKENDS if keys.has(getattr(_C.DispatchKey, one)))
            has = functools.partial(_C._dispatch_has_kernel_for_dispatch_key, self.name)
            is_open = has("CompositeImplicitAutograd")
            self._composite[bits] = is_open and not any(map(has, own))
        return self._composite[bits]

    @unseen
    def _way_on(self, keys: Any, args: Any) -> Callable[..., Any]:
        """A function of the arguments that goes on with the call."""
        route = _route(keys.raw_repr())
        if vars(_thread).pop("is_wrapping", None) is not self:
            # C++ wraps a number in a tensor. Python gets the number, which only a new call wraps.
            if [k for k in self._tensor_places if not isinstance(args[k], Tensor | None)]:
                return self._afresh
            if not route.has_handler:
                return functools.partial(self._op._handle.redispatch_boxed, route.rest)
        return functools.partial(self._saving_state.call_boxed, keys)

    @passed_over
    def _afresh(self, /, *args: Any, **kwargs: Any) -> Any:
        vars(_thread)["is_wrapping"] = self
        try:
            with _C.DisableTorchFunction():
                return as_from(sys._getframe(1))(self._op._op, *args, **kwargs)
        finally:
            vars(_thread).pop("is_wrapping", None)

    @unseen
    def _begin(self, keys: Any, args: Any, kwargs: Any) -> tuple[bool, Any]:
        """Whether the call is heard, and all that may get its results."""
        route, op = _route(keys.raw_repr()), self._op
        if route.comes_again or _thread.is_deaf or not _state.is_on or self._is_composite(keys):
            return False, ()
        _state.seconds += _SECONDS_TO_HEAR_A_CALL
        _thread.is_deaf = True
        _turn(False)
        try:
            hear = _thread.hear_all
            if hear is None and route.has_autograd and _is_differentiated(args):
                hear, _state.idle = _state.hear, 0
            elif (idle := _state.idle + 1) > _state.patience:
                _state.patience *= 2
                stop()
            else:
                _state.idle = idle
            afters = [one(op, args, kwargs) for one in (hear, *_state.overhearing) if one]
        except BaseException:
            _end((), None)
            raise
        return True, afters

    @passed_over
    def __call__(self, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        go_on, call = self._way_on(keys, args), as_from(sys._getframe().f_back)
        is_heard, afters = self._begin(keys, args, kwargs)
        try:
            results = call(go_on, *args, **kwargs)
        except BaseException:
            afters, results = (), None
            raise
        finally:
            if is_heard:
                _end(afters, results)
        return results


@unseen
def _end(afters: Sequence[Callable[[Any], None] | None], results: Any) -> None:
    try:
        for after in filter(None, afters):
            after(results)
    finally:
        _thread.is_deaf = False
        _turn(_state.is_on and not _thread.is_muted)


def _is_differentiated(args: tuple[Any, ...]) -> bool:
    return bool(torch.is_grad_enabled() and _C._any_requires_grad(*args))


@functools.cache
def _kernels() -> list[_Kernel]:
    """An operator that is none of these only calls others."""
    lists = map(_C._dispatch_get_registrations_for_dispatch_key, _BACKENDS + _EVERY_BACKEND)
    names = {name for names in lists for name in names if name.startswith("aten::")}
    return [_Kernel(name) for name in names if not _UNHEARD.match(name)]


def _and_listen(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return original(*args, **kwargs)
    finally:
        _turn(_state.is_on and not (_thread.is_deaf or _thread.is_muted))


def _deafly(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`Subclass(array)` gives a new tensor its class, which Python must not have seen before."""
    with deaf():
        return original(*args, **kwargs)


def _telling_of_hook(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    handle = original(*args, **kwargs)
    if not _thread.is_deaf:
        _state.hooked(getattr(original, "__self__", None) if len(args) < 2 else args[0])
    return handle


def _register() -> None:
    if _state.library is None:
        start = time.perf_counter()
        release_holes()
        kernels, _state.library = _kernels(), _C._dispatch_library("IMPL", "aten", "")
        for kernel in kernels:
            _state.library.impl(kernel.name, _KEY, kernel, True)
        ways = {name: _and_listen for name in _HIDING_MODES if hasattr(Tensor, name)}
        ways |= {"__new__": _deafly, "register_hook": _telling_of_hook}
        pop_mode = functools.partial(unseen(_and_listen), _python_dispatch._pop_mode)
        _state.undos = (
            replace(_python_dispatch, "_pop_mode", pop_mode),
            *[surround(Tensor, name, unseen(way)) for name, way in ways.items()],
        )
        _state.seconds += time.perf_counter() - start


def _unregister() -> None:
    if (library := _state.library) is not None:
        if threading.active_count() > 1:
            handle_of = _C._dispatch_get_computed_kernel_for_dispatch_key
            _state.handles = tuple([handle_of(one.name, _KEY) for one in _kernels()])
        _state.library = None
        library.reset()
        for undo in _state.undos:
            undo()


def start() -> None:
    """In this thread."""
    if _state.hear is not None:
        _register()
        _state.is_on, _state.idle, _thread.is_muted = True, 0, False
        _listened_to.add(threading.current_thread())
        _turn(True)


def mute() -> None:
    """In this thread. The next `start` is quicker after this than after `stop`."""
    _thread.is_muted = True
    _turn(False)


def _is_alone() -> bool:
    """PyTorch's tables must not change under another thread that has the key on."""
    return not [
        one
        for one in list(_listened_to)
        if one is not threading.current_thread() and one.is_alive()
    ]


def stop() -> None:
    mute()
    if _state.is_on:
        _listened_to.discard(threading.current_thread())
        if _is_alone():
            _state.is_on = False
            _unregister()
            fill_holes()


def hears_this_thread() -> bool:
    return _state.is_on and bool(_C._dispatch_tls_is_dispatch_key_included(_KEY))


def take_seconds() -> float:
    """About what listening has cost since this was last asked."""
    seconds, _state.seconds = _state.seconds, 0.0
    return seconds


@contextlib.contextmanager
def deaf() -> Iterator[None]:
    """Around our own work in this thread."""
    was_deaf, had_key = _thread.is_deaf, _C._dispatch_tls_is_dispatch_key_included(_KEY)
    _thread.is_deaf = True
    _turn(False)
    try:
        yield
    finally:
        _thread.is_deaf = was_deaf
        _turn(had_key and _state.is_on)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Around long work with modes or fake tensors, which would come through our kernels."""
    had_kernels = _state.library is not None
    with deaf():
        if _is_alone():
            _unregister()
        try:
            yield
        finally:
            if had_kernels and _state.is_on:
                _register()


def hear_all(hear: Hear | None) -> None:
    """In this thread, it gets all calls in the place of `on_calls`."""
    _thread.hear_all = hear


def overhear(hear: Hear) -> Undo:
    """In each thread that is listened to, it gets all calls too."""
    _state.overhearing += (hear,)

    def undo() -> None:
        _state.overhearing = tuple([one for one in _state.overhearing if one is not hear])

    return undo


@functools.cache
def _prepare_process() -> None:
    compiles.around_frames(paused)
    os.register_at_fork(after_in_child=stop)


def on_calls(hear: Hear, hooked: Callable[[Tensor], None]) -> Undo:
    """From each `start` on, `hear` gets the calls that autograd records, and `hooked` each tensor
    that has been given a hook."""
    _prepare_process()
    _state.hear, _state.hooked = hear, hooked

    def undo() -> None:
        _state.hear = None
        _listened_to.clear()
        stop()

    return undo
