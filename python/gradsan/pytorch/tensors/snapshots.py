"""Copies of tensors in host memory, which take none on their device."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradsan.core.memory import take_block
from gradsan.core.plan import Box
from gradsan.pytorch.tensors.copies import duplicate, is_plain, laid_out
from gradsan.pytorch.tensors.layouts import is_dense, packed_strides
from gradsan.pytorch.tensors.room import wait_for

Key = TypeVar("Key")

_ALIGNMENT = 256
# Less than this, from a CPU, is not worth a mapping of its own.
_LEAST_MAPPED = 1 << 20
# A tensor with gaps is packed on its device, so much at a time.
_SLAB_BYTES = 1 << 24


def _distinct(tensor: Tensor) -> Tensor:
    """Without what it repeats by a stride of 0."""
    strides = tensor.stride()
    return tensor[tuple(slice(None if s else 1) for s in strides)] if 0 in strides else tensor


def _pack(target: Tensor, source: Tensor) -> None:
    """Both have their axes in the target's memory order."""
    rows = _SLAB_BYTES * len(source) // source.nbytes
    for start in range(0, len(source), rows or 1):
        if rows:
            target[start : start + rows].copy_(source[start : start + rows], non_blocking=True)
        else:
            _pack(target[start], source[start])


def copy_to_host(target: Tensor, source: Tensor) -> None:
    """Into a dense target whose axes are in the same order. The copy may still be under way."""
    if source.is_cpu or is_dense(source):
        target.copy_(source, non_blocking=source.is_cuda)
    elif source.numel():
        order = sorted(range(target.dim()), key=lambda axis: -target.stride()[axis])
        _pack(target.permute(order), source.permute(order))


def host_tensors(
    layouts: Sequence[tuple[Sequence[int], Sequence[int], torch.dtype]], device: torch.device
) -> list[Tensor]:
    """Unfilled tensors with these shapes, dense strides and dtypes, for transfers with `device`."""
    counts = [math.prod(shape) for shape, _, _ in layouts]
    sizes = (n * dtype.itemsize for n, (_, _, dtype) in zip(counts, layouts, strict=True))
    offsets = [0, *itertools.accumulate(size + -size % _ALIGNMENT for size in sizes)]
    block = None
    if offsets[-1] >= (1 if device.type == "cuda" else _LEAST_MAPPED):
        wait_for(device)
        block = take_block(offsets[-1], device.index if device.type == "cuda" else -1)
    return [
        torch.frombuffer(block, dtype=dtype, count=count, offset=offset).as_strided(shape, strides)
        if block is not None and count
        else torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
        for (shape, strides, dtype), count, offset in zip(layouts, counts, offsets, strict=False)
    ]


class Snapshot:
    """The contents of a tensor of `device`. What its methods return must not be written to."""

    __slots__ = ("_host", "_strides", "device", "shape")

    def __init__(self, host: Tensor, device: torch.device, like: Tensor | None = None) -> None:
        """`host` may lack the gaps and the repeats of the tensor that it is `like`."""
        like = host if like is None else like
        self._host, self.device = _distinct(host), device
        self.shape, self._strides = like.shape, like.stride()

    @property
    def dtype(self) -> torch.dtype:
        return self._host.dtype

    def _expanded(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        return tensor if tensor.shape == shape else tensor.expand(shape)

    def _uploaded(self, host: Tensor) -> Tensor:
        if self.device.type != "cpu" and not is_dense(host):
            wait_for(self.device)
            host = host.contiguous()
        return host.to(device=self.device, non_blocking=self.device.type == "cuda")

    def get(self) -> Tensor:
        """On its device, with its axes in the same order but without gaps."""
        return self._expanded(self._uploaded(self._host), self.shape)

    def exact(self) -> Tensor:
        """On its device, with the strides that it had."""
        tensor = self.get()
        return tensor if tensor.stride() == self._strides else laid_out(tensor, self._strides)

    def window(self, box: Box) -> Tensor:
        whole = self._expanded(self._host, self.shape)[box]
        return self._expanded(self._uploaded(_distinct(whole)), whole.shape)

    def on_host(self) -> Tensor:
        wait_for(self.device)
        return self._expanded(self._host, self.shape)

    def rearranged(self, view: Callable[[Tensor], Tensor]) -> "Snapshot":
        host = self._expanded(self._host, self.shape)
        if not host.is_contiguous():
            wait_for(self.device)  # A reshape may read it.
        return Snapshot(view(host), self.device)

    def __getitem__(self, row: int) -> "Snapshot":
        return self.rearranged(lambda host: host[row])


def snapshot_all(tensors: Mapping[Key, Tensor]) -> dict[Key, Any]:
    """A Snapshot of each plain tensor, and a copy of any other."""
    made: dict[Key, Any] = {}
    by_device: dict[torch.device, dict[Key, Tensor]] = {}
    for key, tensor in tensors.items():
        if is_plain(tensor) and not tensor.is_meta and not tensor.is_quantized:
            by_device.setdefault(tensor.device, {})[key] = _distinct(tensor)
        else:
            made[key] = duplicate(tensor)
    with torch.no_grad():
        for device, group in by_device.items():
            layouts = [
                (
                    t.shape,
                    t.stride() if is_dense(t) else packed_strides(t.shape, t.stride()),
                    t.dtype,
                )
                for t in group.values()
            ]
            for key, host in zip(group, host_tensors(layouts, device), strict=True):
                copy_to_host(host, group[key])
                made[key] = Snapshot(host, device, tensors[key])
    return {key: made[key] for key in tensors}


def contents(value: Any) -> Any:
    """A snapshot's tensor, and anything else as it is."""
    return value.get() if type(value) is Snapshot else value
