"""Hears of each call of an `autograd.Function`, or of an operator with a registered backward.

Its `apply` is written in C, and a script may have bound it long ago. But each call makes a node in
Python, and only then looks up `forward`. So making the node puts in a `forward` for that one call.
"""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gradsan.pytorch.internals.hooks.frames import (
    Undo,
    compiler_of_frames,
    passed_over,
    replace,
    unseen,
)

# Gets the arguments of `forward`, less the node. What it returns gets the outputs, of which
# there are none if `forward` raised.
Before = Callable[[Sequence[Any], dict[str, Any]], Callable[[Any], None] | None]

_APPLY = vars(torch._C._FunctionBase)["apply"]
_SAVED = "_raw_saved_"
_thread = threading.local()
_replaced: dict[type, Undo] = {}
_replacing = threading.RLock()


@unseen
def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


@unseen
def _begin(function: type, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with _replacing:
        _replaced.pop(function, lambda: None)()
    node, before = vars(_thread).pop("waiting", (None, None))
    if before is None or class_of(node) is not function:
        return None
    return before(args[1:] if args and args[0] is node else args, kwargs)


def _stand_in_for(function: Any) -> None:
    original = function.forward

    @passed_over
    def forward(*args: Any, **kwargs: Any) -> Any:
        after, outputs = _begin(function, args, kwargs), ()
        try:
            outputs = original(*args, **kwargs)
        finally:
            if after:
                _call(after, outputs)
        return outputs

    _replaced[function] = replace(function, "forward", staticmethod(forward))


def on_applying(hear: Callable[[Any, Any], Before | None]) -> Undo:
    """`hear` gets the node of each call that is made with gradients on, and what would compile its
    `forward`, if anything."""

    @unseen
    def made(node: Any, compiler: Any) -> None:
        if torch.is_grad_enabled() and (before := hear(node, compiler or None)):
            _thread.waiting = (node, before)
            with _replacing:
                if class_of(node) not in _replaced:
                    _stand_in_for(class_of(node))

    @passed_over
    def initialise(node: Any) -> None:
        made(node, compiler_of_frames())

    return replace(BackwardCFunction, "__init__", initialise)


def class_of(node: Any) -> Any:
    return node._forward_cls


def apply_of(function: type) -> Callable[..., Any]:
    """PyTorch's own, whatever the class has put in its place."""
    return _APPLY.__get__(None, function)


@functools.cache
def _saved_names(kind: Any) -> list[str]:
    return [name for name in dir(kind) if name.startswith(_SAVED)]


def _saved_in(node: Any) -> Iterator[Any]:
    for name in _saved_names(node.__class__):
        try:
            saved = getattr(node, name)
        except RuntimeError:  # An earlier pass has freed it.
            continue
        yield from filter(None, saved if isinstance(saved, tuple | list) else [saved])


def saved_by(node: Any) -> Iterator[Tensor]:
    """What a node keeps for its backward, less what a hook has packed."""
    plain = (one.data for one in _saved_in(node) if one.unpack_hook is None)
    return (one for one in plain if isinstance(one, Tensor))


def has_all_it_saved(node: Any) -> bool:
    """With no hook to unpack it, and in memory that FSDP has not freed."""
    tensors = (one for one in saved_by(node) if one.numel() and one.layout == torch.strided)
    is_packed = any(one.unpack_hook is not None for one in _saved_in(node))
    return not is_packed and all(one.untyped_storage().nbytes() for one in tensors)


def version_of(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else int(tensor._version)
