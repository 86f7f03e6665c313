"""Hears of each gradient that `torch.func` takes, of which autograd's engine may never know."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._functorch import eager_transforms

from gradsan.pytorch.internals.hooks import compiles
from gradsan.pytorch.internals.hooks.frames import replace, unseen

_FUNCTORCH: Any = torch._C._functorch


def _is_outermost() -> bool:
    levels = _FUNCTORCH.get_interpreter_stack() or ()
    is_inner = any(level.key() == _FUNCTORCH.TransformType.Grad for level in levels)
    return not is_inner and torch._guards.TracingContext.try_get() is None


def _takes_gradients(module: fx.GraphModule) -> bool:
    names = (getattr(node.target, "__name__", "") for node in module.graph.nodes)
    return "_grad_decrement_nesting" in names


def on_gradients(hear: Callable[[], None]) -> None:
    """Once for each outermost `grad`, `vjp` or the like, and for each call of a graph with some."""

    def heard(function: Callable[..., Any]) -> Callable[..., Any]:
        @unseen
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if _is_outermost():
                hear()
            return result

        functools.update_wrapper(call, function, assigned=())
        # Dynamo would follow this, and leave the wrapper out.
        vars(call).pop("_torchdynamo_orig_callable", None)
        return call

    leave = eager_transforms._grad_decrement_nesting
    replace(eager_transforms, "_grad_decrement_nesting", heard(leave))
    compiles.around_graphs(lambda module: heard if _takes_gradients(module) else None)
