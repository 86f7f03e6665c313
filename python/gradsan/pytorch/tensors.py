"""Copying tensors faithfully, and working on them without a trace."""

import contextlib
import functools
import gc
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

LOW_PRECISION = (torch.bfloat16, torch.float16)

# What snapshots may add to a GPU's memory in use. The rest goes to the host.
_DEVICE_SHARE = 0.2
_NEGLIGIBLE_BYTES = 1 << 26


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


def _device_budget(device: torch.device) -> float:
    if device.type != "cuda":
        return math.inf
    return max(_DEVICE_SHARE * torch.cuda.memory_allocated(device), _NEGLIGIBLE_BYTES)


def _on_host(tensor: Tensor) -> Tensor:
    make = functools.partial(torch.empty_strided, tensor.shape, tensor.stride(), dtype=tensor.dtype)
    try:
        host = make(device="cpu", pin_memory=True)
    except RuntimeError:  # the system limits pinned memory
        host = make(device="cpu")
    return host.copy_(tensor.detach(), non_blocking=True)


class Snapshot:
    """A tensor's contents at one moment, which may be parked on the host."""

    def __init__(self, tensor: Tensor, *, on_device: bool) -> None:
        self._device = tensor.device
        self._strides: Sequence[int] | None = None  # if the copy has others
        if not is_plain(tensor) or 0 in tensor.stride():
            self._copy = duplicate(tensor)
            return
        if _has_gaps(tensor):
            # Gaps take memory, and make a transfer go through pageable memory, ten times slower.
            self._strides = tensor.stride()
            tensor = tensor.detach().contiguous()
        elif on_device:
            tensor = duplicate(tensor)
        self._copy = tensor if on_device else _on_host(tensor)

    def get(self) -> Tensor:
        copy = self._copy.to(self._device, non_blocking=True)
        return copy if self._strides is None else laid_out(copy, self._strides)


def _has_gaps(tensor: Tensor) -> bool:
    """As a slice of columns has, such as the queries in a fused projection."""
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    return sum((size - 1) * stride for size, stride in axes) >= tensor.numel() > 0


def snapshot_all(tensors: dict[Any, Tensor]) -> dict[Any, Snapshot]:
    """The smallest stay on their device, up to a share of the memory that is in use there."""
    budgets = {device: _device_budget(device) for device in {t.device for t in tensors.values()}}
    snapshots = {}
    for key, tensor in sorted(tensors.items(), key=lambda item: item[1].numel()):
        budgets[tensor.device] -= tensor.numel() * tensor.element_size()
        snapshots[key] = Snapshot(tensor, on_device=budgets[tensor.device] >= 0)
    return {key: snapshots[key] for key in tensors}


def contents(value: Any) -> Any:
    return value.get() if isinstance(value, Snapshot) else value


def forked_rng() -> contextlib.AbstractContextManager[Any]:
    """Restores PyTorch's generators on exit, without waking a GPU that is not in use."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    return torch.random.fork_rng(devices)


@contextlib.contextmanager
def leaving_no_garbage() -> Iterator[None]:
    """Frees whatever reference cycles the work inside leaves behind.

    One may hold gigabytes of snapshots, and Python might not find it for thousands of steps. With
    the collector paused, all that the work makes stays young, so collecting it is quick.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Work that the user's program must not notice, and whose modes must not affect it."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
        forked_rng(),
        # catch_warnings would make the program's own warnings print a second time.
        mock.patch.object(warnings, "filters", [("ignore", None, Warning, None, 0)]),
    ):
        yield
