"""Sketches tensors by their keys, on the device that holds them. See src/stats/keyed.h."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gradsan.core import stats
from gradsan.core.native import array
from gradsan.core.stats import Sketch, SketchItem, dtype_code
from gradsan.pytorch.tensors.stats import nvrtc


class Item(NamedTuple):
    """As `gs_sketch_item`. All are contiguous, and on one device."""

    keys: Tensor
    values: Tensor | None = None
    base: Tensor | None = None
    table: Tensor | None = None


def real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def keys_of(weight: Tensor) -> Tensor:
    return weight.to(torch.bfloat16, memory_format=torch.contiguous_format, copy=True)


@functools.lru_cache(maxsize=4)
def seeded_gradients(step: int, jitter: float, dtype: torch.dtype, device: torch.device) -> Tensor:
    table = torch.empty(stats.KEYS, dtype=torch.float64, device="cpu")
    stats.seed_gradients(step, jitter, table.data_ptr())
    return table.to(device, dtype)


def _describe(item: Item) -> SketchItem:
    like = item.keys if item.values is None else item.values
    addresses = (None if one is None else one.data_ptr() for one in item)
    return SketchItem(*addresses, item.keys.numel(), dtype_code(like.dtype), like.itemsize)


def sketches(items: Sequence[Item]) -> bytes:
    """A `gs_sketch` of each. They are on one device, which is the CPU or a CUDA GPU."""
    device, results = items[0].keys.device, (Sketch * len(items))()
    listed = array(SketchItem, [*map(_describe, items)]), len(items), results
    if device.type == "cuda":
        stream = torch.cuda.current_stream(device).cuda_stream
        stats.sketch_on_cuda(*listed, device.index, stream, nvrtc())
    else:
        stats.sketch_on_host(*listed)
    return bytes(results)
