"""Modes under which a call in float64 shows what rounding may do to it."""

import math
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.internals.dispatch import TorchDispatchMode, in_this_thread, with_lazy_views
from gradsan.pytorch.internals.operators import CTC_LOSS_BACKWARD, steps_of_kernel
from gradsan.pytorch.internals.tensors import has_memory, tree_leaves
from gradsan.pytorch.tensors.copies import is_inexact

_MARK = (1 << 16) - 1  # the last bits of a float64


def _made_by(func: Any, results: Any) -> list[Tensor]:
    """The real tensors among them that can be written to."""
    tensors = (one for one in tree_leaves(results) if isinstance(one, Tensor) and not func.is_view)
    dense = (one for one in tensors if is_inexact(one.dtype) and has_memory(one))
    reals = (torch.view_as_real(k) if k.is_complex() and not k.is_conj() else k for k in dense)
    return [one for one in reals if not one.is_complex() and 0 not in one.stride()]


class Rounding(TorchDispatchMode):
    """Rounds each result to `dtype`, and leaves it in float64."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with with_lazy_views():
            results = func(*args, **(kwargs or {}))
            for one in _made_by(func, results):
                one.copy_(one.to(self._dtype))
        return results


def _noise(value: Tensor) -> Tensor:
    """Up to 1, and 0 where float32 holds the value. Equal values get the same, so ties stay."""
    return ((value - value.float()) / value * 2.0**53).sin().nan_to_num(0)


def _move(value: Tensor, share: float) -> None:
    """A value that has moved ends in zeros, and moves no more. So a maximum still equals the
    element that it was taken from."""
    moved = ((value * (1 + share * _noise(value))).view(torch.int64) & ~_MARK).view(value.dtype)
    stays = ((value.view(torch.int64) & _MARK) == 0) | ~value.isfinite()
    value.copy_(value.where(stays, moved))


class Inside(TorchDispatchMode):
    """Takes each kernel apart into its steps, and moves each result by up to this `share`.

    Terms that cancel leave their rounding behind. Once a job has fitted its data, that is most of
    the gradient of a softmax, which subtracts a probability from 1.
    """

    def __init__(self, share: float) -> None:
        super().__init__()
        self._share = share

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        with with_lazy_views():
            if steps := steps_of_kernel(func):
                with in_this_thread(self):
                    if (results := steps(*args, **kwargs)) is not NotImplemented:
                        return results
            results = func(*args, **kwargs)
            if func.overloadpacket is CTC_LOSS_BACKWARD:
                # It subtracts from each probability another, which a sum over all frames has made.
                tangent, term = args[0].reshape(-1, 1), args[1].exp()
                results += self._share * math.sqrt(len(term)) * _noise(term) * term * tangent
            for one in _made_by(func, results) if self._share else ():
                if one.dtype == torch.float64:
                    _move(one, self._share)
        return results
