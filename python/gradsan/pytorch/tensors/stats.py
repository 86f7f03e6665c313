"""Compares PyTorch tensors with the C kernels, on the device that holds them."""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from gradsan.core import stats
from gradsan.core.native import NativeError
from gradsan.core.stats import View, ViewPair, dtype_code
from gradsan.pytorch.internals.tensors import has_memory
from gradsan.pytorch.tensors.copies import is_plain

Result = TypeVar("Result")

_COMPARISON_BYTES, _VIEW_BYTES = ctypes.sizeof(ViewPair), ctypes.sizeof(View)
# Why the CUDA kernels cannot be used, once that is known.
_cuda_obstacles: list[str] = []


def cuda_obstacle() -> str | None:
    """Why tensors on a GPU were compared on the CPU, if they were."""
    return _cuda_obstacles[0] if _cuda_obstacles else None


def comparable(value: object) -> bool:
    """Whether this is a plain, dense tensor whose memory the kernels can read."""
    return (
        isinstance(value, Tensor)
        and is_plain(value)
        and not value.is_meta
        and dtype_code(value.dtype) >= 0
    )


def is_sparse(value: object) -> bool:
    return type(value) is Tensor and value.is_sparse and dtype_code(value.dtype) >= 0


def on_one_pattern(group: Sequence[Tensor]) -> list[Tensor]:
    """The values of sparse tensors, each at all the places that any of them has."""
    group = [one.coalesce() for one in group]
    places = torch.cat([one.indices() for one in group], 1)

    def padded(one: Tensor) -> Tensor:
        zeros = one.values().new_zeros(places.shape[1], *one.values().shape[1:])
        pattern = torch.sparse_coo_tensor(places, zeros, one.shape, check_invariants=False)
        return (one + pattern).coalesce().values()

    return [padded(one) for one in group]


def compare(groups: Sequence[Sequence[Tensor]]) -> list[ViewPair]:
    """Compares each `(value, reference)` or `(value, reference, other)`, in one pass over each."""
    by_device: dict[torch.device, list[int]] = {}
    for index, group in enumerate(groups):
        by_device.setdefault(group[0].device, []).append(index)
    results: dict[int, ViewPair] = {}
    for device, indices in by_device.items():
        work = functools.partial(_compare_on, [groups[index] for index in indices])
        results.update(zip(indices, launch(device, work), strict=True))
    return [results[index] for index in range(len(groups))]


def stats_of(value: Tensor, reference: Tensor) -> stats.Stats:
    return compare([(value, reference)])[0].stats


def launch(device: torch.device, work: Callable[..., Result]) -> Result:
    """`work` gets the device on which to read its tensors and, for a GPU, a kernel's last
    arguments. That is the CPU if the kernels cannot be used on this one."""
    if device.type == "cuda" and not _cuda_obstacles:
        try:
            return work(
                device, device.index, torch.cuda.current_stream(device).cuda_stream, nvrtc()
            )
        except NativeError as error:
            if error.status != stats.UNAVAILABLE:
                raise
            _cuda_obstacles.append(str(error))
    return work(torch.device("cpu"))


def _compare_on(
    groups: Sequence[Sequence[Tensor]], device: torch.device, *cuda: Any
) -> list[ViewPair]:
    held = [[readable(tensor, device) for tensor in group] for group in groups]
    comparisons = _describe(held)
    (stats.compare_on_cuda if cuda else stats.compare_on_host)(comparisons, len(groups), *cuda)
    return list(comparisons)


def readable(tensor: Tensor, device: torch.device) -> Tensor:
    if tensor.is_conj() or tensor.is_neg() or not has_memory(tensor):
        tensor = tensor.clone()
    if tensor.dim() > stats.MAX_RANK:
        tensor = tensor.flatten()
    return tensor if tensor.device == device else tensor.to(device)


def _describe(groups: Sequence[Sequence[Tensor]]) -> Any:
    comparisons = (ViewPair * len(groups))()
    for place, group in enumerate(groups):
        comparisons[place].has_other = len(group) > 2
        for number, tensor in enumerate(group):
            put_view(comparisons, place * _COMPARISON_BYTES + number * _VIEW_BYTES, tensor)
    return comparisons


def put_view(buffer: Any, offset: int, tensor: Tensor) -> None:
    rank, code = tensor.dim(), dtype_code(tensor.dtype)
    _packer(rank)(buffer, offset, tensor.data_ptr(), code, rank, *tensor.shape, *tensor.stride())


@functools.cache
def _packer(rank: int) -> Any:
    """Fills in a View, many times faster than its fields can be set."""
    return struct.Struct(f"Pii{rank}q{8 * (stats.MAX_RANK - rank)}x{rank}q").pack_into


@functools.cache
def nvrtc() -> Path | None:
    """The NVRTC that came with PyTorch's wheels, which is not on the loader's path."""
    major = (torch.version.cuda or "").partition(".")[0]
    packages = Path(torch.__file__).parent.parent
    return min(packages.glob(f"nvidia/*/lib/libnvrtc.so.{major}*"), default=None)
