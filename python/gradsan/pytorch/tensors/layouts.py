"""How tensors lie in memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

Key = TypeVar("Key")


def packed_strides(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """Strides in the same order, with no gap or overlap."""
    packed, step = list(strides), 1
    for axis in sorted(range(len(shape)), key=strides.__getitem__):
        if shape[axis] != 1:
            packed[axis], step = step, step * max(shape[axis], 1)
    return tuple(packed)


def is_dense(tensor: Tensor) -> bool:
    strides = tensor.stride()
    return tensor.is_contiguous() or packed_strides(tensor.shape, strides) == strides


def is_channels_last(value: object) -> bool:
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.dim() not in (4, 5):
        return False
    return value.stride(1) == 1 and not value.is_contiguous()


def extent_of(tensor: Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start = int(tensor.storage_offset())
    return start, start + (last + 1 if tensor.numel() else 0)


def sharing_memory(tensors: Mapping[Key, Tensor]) -> list[list[Key]]:
    """Groups of tensors whose memory overlaps."""
    storages = defaultdict(list)
    for name, tensor in tensors.items():
        storages[tensor.device, tensor.dtype, tensor.untyped_storage().data_ptr()].append(name)
    groups: list[list[Key]] = []
    for names in storages.values():
        reached = -1
        for name in sorted(names, key=lambda name: extent_of(tensors[name])):
            start, end = extent_of(tensors[name])
            if start >= reached:
                groups.append([])
            groups[-1].append(name)
            reached = max(reached, end)
    return groups


def memory_of(tensors: Mapping[Key, Tensor], group: list[Key]) -> Tensor:
    starts, ends = zip(*(extent_of(tensors[name]) for name in group), strict=True)
    first = tensors[group[0]].detach().resolve_conj().resolve_neg()
    return first.as_strided((max(ends) - min(starts),), (1,), min(starts))


def dense_order(tensor: Tensor) -> list[int] | None:
    """The dimensions from the slowest to the fastest, unless there are gaps or overlaps."""
    if tensor.is_contiguous():
        return list(range(tensor.dim()))
    order = sorted(range(tensor.dim()), key=lambda dimension: -tensor.stride()[dimension])
    return order if tensor.permute(order).is_contiguous() else None
