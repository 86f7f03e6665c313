"""Copying tensors faithfully, and working on them without a trace."""

import contextlib
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _pop_mode,
    _push_mode,
)

LOW_PRECISION = (torch.bfloat16, torch.float16)


def is_inexact(dtype: torch.dtype | None) -> bool:
    return dtype is not None and (dtype.is_floating_point or dtype.is_complex)


def is_plain(tensor: Tensor) -> bool:
    """Dense, and of no subclass."""
    plain = type(tensor) in (Tensor, torch.nn.Parameter)
    return plain and tensor.layout == torch.strided and not tensor.is_nested


def wide_dtype(dtype: torch.dtype, wide: torch.dtype) -> torch.dtype:
    """What `dtype` becomes in a replay whose real numbers are `wide`."""
    if dtype.is_complex:
        return wide.to_complex()
    return wide if dtype.is_floating_point else dtype


def laid_out(
    tensor: Tensor,
    strides: Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """A copy with the given strides, which may have gaps and zeros."""
    copy = torch.empty_strided(
        tensor.shape, strides, dtype=dtype or tensor.dtype, device=device or tensor.device
    )
    return overwrite(copy, tensor)


def overwrite(target: Tensor, source: Tensor) -> Tensor:
    """`copy_`, into a target that may be expanded."""
    if is_plain(target) and 0 in target.stride():
        distinct = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in target.stride())
        target[distinct].copy_(source[distinct])
        return target
    return target.copy_(source)


def duplicate(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A copy with the same strides."""
    if not is_plain(tensor):
        return tensor.detach().to(dtype or tensor.dtype, copy=True)
    return laid_out(tensor.detach(), tensor.stride(), dtype)


class _InThread:
    """Stands for a pattern in a warning filter, and matches whatever one thread warns of."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, text: str) -> bool:
        return threading.get_ident() == self.thread


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """catch_warnings would reach other threads, and make the job's warnings print a second time."""
    pattern, filters = _InThread(), cast(list[Any], warnings.filters)
    entry = ("ignore", pattern, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        pattern.thread = None
        if entry in filters:
            filters.remove(entry)


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Work that the user's program must not notice, and whose modes must not affect it."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
        _silenced(),
    ):
        yield


@contextlib.contextmanager
def in_this_thread(mode: TorchDispatchMode) -> Iterator[None]:
    """Entering a mode in the usual way sets flags that stop Dynamo in every thread."""
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()
