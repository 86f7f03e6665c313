"""Copying tensors faithfully, and working on them without a trace."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

LOW_PRECISION = (torch.bfloat16, torch.float16)

# Snapshots stay on a GPU only while it has this many times their size to spare.
_ROOM_TO_SPARE = 4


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


def has_room(device: torch.device, size: int) -> bool:
    """Whether snapshots of `size` bytes should stay on `device` rather than go to the host."""
    if device.type != "cuda":
        return True
    if os.environ.get("GRADSAN_SNAPSHOTS") == "host":
        return False
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return bool(torch.cuda.mem_get_info(device)[0] + cached > _ROOM_TO_SPARE * size)


class Snapshot:
    """A tensor's contents at one moment, parked on the host if its device is short of memory."""

    def __init__(self, tensor: Tensor, *, on_device: bool) -> None:
        self._device = tensor.device
        if on_device or not is_plain(tensor) or 0 in tensor.stride():
            self._copy = duplicate(tensor)
        else:
            host = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, pin_memory=True
            )
            self._copy = host.copy_(tensor.detach(), non_blocking=True)

    def get(self) -> Tensor:
        if self._copy.device == self._device:
            return self._copy
        copy = torch.empty_strided(
            self._copy.shape, self._copy.stride(), dtype=self._copy.dtype, device=self._device
        )
        return copy.copy_(self._copy, non_blocking=True)


def snapshot_all(tensors: dict[Any, Tensor]) -> dict[Any, Snapshot]:
    size = sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())
    room = {device: has_room(device, size) for device in {t.device for t in tensors.values()}}
    return {key: Snapshot(t, on_device=room[t.device]) for key, t in tensors.items()}


def contents(value: Any) -> Any:
    return value.get() if isinstance(value, Snapshot) else value


def forked_rng() -> contextlib.AbstractContextManager[Any]:
    """Restores PyTorch's generators on exit, without waking a GPU that is not in use."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    return torch.random.fork_rng(devices)


@contextlib.contextmanager
def aside() -> Iterator[None]:
    """Work that the user's program must not notice, and whose modes must not affect it."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
        forked_rng(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        yield
