"""Runs eager code in float64, whatever dtypes it asks for."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from gradsan.base.shield import tick
from gradsan.pytorch.graph.tags import draws, is_attention
from gradsan.pytorch.internals.dispatch import TorchDispatchMode, in_this_thread, with_lazy_views
from gradsan.pytorch.internals.operators import TO_COPY, OpOverload, writes_to_arguments
from gradsan.pytorch.internals.tensors import tree_leaves
from gradsan.pytorch.replay.draws import OwnDraws
from gradsan.pytorch.replay.operators import substitute
from gradsan.pytorch.tensors.copies import is_inexact, wide_dtype


def _widen(item: Any) -> Any:
    if isinstance(item, Tensor) and is_inexact(item.dtype):
        return item.to(wide_dtype(item.dtype, torch.float64))
    return wide_dtype(item, torch.float64) if isinstance(item, torch.dtype) else item


class Float64(TorchDispatchMode):
    """Widens every floating tensor and dtype that reaches an operator.

    Autocast leaves float64 alone, so the only narrowing casts that arrive are those that the
    program spells out. They are counted, and with `keep_casts` they still round.
    """

    supports_higher_order_operators = True

    def __init__(self, *, keep_casts: bool = False, captured: OwnDraws | None = None) -> None:
        """`captured` draws for Dynamo's graph, if the code is that and not the user's Python."""
        super().__init__()
        self._captured = captured
        self.keep_casts = keep_casts
        self.narrowing_casts = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tick()
        kwargs = kwargs or {}
        own = self._captured if draws(func, args, kwargs) or is_attention(func) else None
        with with_lazy_views(), in_this_thread(own) if own else contextlib.nullcontext():
            return self._run(func, args, kwargs)

    def _run(self, func: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(func, OpOverload) and not self._captured:
            # Under any mode, these fail to capture their closures, and silently lose gradients.
            raise NotImplementedError(f"{func} cannot run under a dispatch mode")
        if not isinstance(func, OpOverload) or func.is_view:
            return func(*args, **kwargs)
        if not any(isinstance(item, Tensor) for item in tree_leaves(args)):
            # A constant keeps the value that its own dtype gives it.
            return substitute(func(*args, **kwargs), _widen)
        if func is TO_COPY and _narrows(args[0], kwargs.get("dtype")):
            self.narrowing_casts += 1
            if self.keep_casts or kwargs["dtype"].itemsize == 1:
                return _widen(func(*args, **kwargs))
        wide_args, wide_kwargs = substitute((args, kwargs), _widen)
        result = func(*wide_args, **wide_kwargs)
        if writes_to_arguments(func) and wide_args[0] is not args[0] and result is wide_args[0]:
            return args[0].copy_(result)
        return result


def _narrows(source: Tensor, dtype: torch.dtype | None) -> bool:
    return (
        dtype is not None
        and dtype.is_floating_point
        and source.is_floating_point()
        and dtype.itemsize < torch.float32.itemsize
    )
