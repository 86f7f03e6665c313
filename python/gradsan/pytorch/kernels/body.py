"""Autograd through a forward's own body, as the reference for its backward."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode

from gradsan.base.errors import OutOfTimeError
from gradsan.pytorch.internals.hooks.frames import without_compiling
from gradsan.pytorch.internals.hooks.origins import (
    backward_arguments,
    operator_arguments,
    takes_context,
)
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.kernels.calls import KeptCall, Run, Tensors, gradients_of, listed

# What takes a value out of autograd's sight, and what makes a staircase of it.
_ESCAPES = {"detach", "detach_", "data", "data_ptr", "numpy", "item", "tolist", "untyped_storage"}
_ESCAPES |= {"__array__", "__float__", "__dlpack__", "__cuda_array_interface__", "tensor"}
_STAIRS = {"round", "floor", "ceil", "trunc", "sign", "sgn", "bernoulli", "heaviside"}


class _Opaque(BaseException):
    """Ends a body at once, past its own `except Exception`."""


class _Watch(TorchFunctionMode):
    has_stairs = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        is_tracked = any(
            isinstance(t, Tensor) and t.requires_grad for t in tree_leaves((args, kwargs))
        )
        is_foreign = getattr(func, "namespace", "aten") != "aten" or name.startswith("triton")
        if is_tracked and (name in _ESCAPES or is_foreign):
            raise _Opaque
        result = func(*args, **kwargs)
        if is_tracked and isinstance(result, Tensor) and not torch.is_grad_enabled():
            raise _Opaque
        self.has_stairs |= is_tracked and name.rstrip("_") in _STAIRS
        return result


class _Context(FunctionCtx):
    to_save: tuple[Any, ...] = ()

    def __init__(self, args: list[Any]) -> None:
        self.needs_input_grad = tuple(isinstance(a, Tensor) and a.requires_grad for a in args)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        return self.to_save

    @property
    def input_grad_buffers(self) -> tuple[Any, ...]:
        return (None,) * len(self.needs_input_grad)


class Body(NamedTuple):
    run: Run
    has_stairs: bool
    # What the kernel's backward gives after this very forward, which may not repeat.
    claims: Callable[[], Tensors]


def _forward(call: KeptCall, context: _Context, args: list[Any]) -> Any:
    origin, function = call.kernel.origin, call.function
    if origin.operator is not None:
        own = operator_arguments(args)
        if origin.body is None or own is None:
            raise _Opaque
        return origin.body(*own[0], **own[1])
    assert issubclass(function, torch.autograd.Function)
    if takes_context(function):
        return function.forward(context, *args)
    outputs = function.forward(*args)
    function.setup_context(context, tuple(args), outputs)
    return outputs


def differentiate(
    call: KeptCall, point: Tensors, tangents: Tensors, dtype: torch.dtype | None
) -> Body | None:
    """None unless all of the body is PyTorch's operators, in autograd's sight."""
    try:
        with call.conditions(dtype), without_compiling():
            args, leaves = call.copies(point, dtype)
            context = _Context(args)
            with call.autocasting(dtype), _Watch() as watch:
                outputs = listed(_forward(call, context, args))
            chosen = [outputs[place] for place in tangents]
            given = [one.to(outputs[place].dtype) for place, one in tangents.items()]
            run = Run(
                {k: outputs[k].detach() for k in tangents}, gradients_of(chosen, leaves, given)
            )
    except OutOfTimeError:
        raise
    except (Exception, _Opaque):
        return None
    if not all(one.isfinite().all() for one in run.gradients.values()):
        return None

    def claims() -> Tensors:
        zeros = [torch.zeros_like(one) if isinstance(one, Tensor) else None for one in outputs]
        all_given = dict(enumerate(zeros)) | dict(zip(tangents, given, strict=True))
        arguments = backward_arguments(call.function, all_given.values())
        call.attributes.put_on(args, dtype, backward=True)
        found = listed(call.kernel.origin.backward(context, *arguments))
        returned = {
            k: torch.zeros_like(leaf) if found[k] is None else found[k].sum_to_size(leaf.shape)
            for k, leaf in leaves.items()
        }
        return call.attributes.gradients(args, returned)

    return Body(run, watch.has_stairs, claims)
