"""A few numbers that stand for a whole tensor."""

import functools
import math

import torch
from torch import Tensor

from gradsan.core.experiment import SKETCH_LENGTH

# The tensor is read in rows of a prime length, which no layer's own rows line up with. The sketch
# is a few random sums of those rows.
_ROW = 251
_SUMS = SKETCH_LENGTH // _ROW
_ROWS_AT_ONCE = 1 << 14
_GOLDEN = 0.6180339887  # Steps of this share of a length cover it most evenly.


@functools.lru_cache(maxsize=128)
def _weights(block: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(block)
    shape = (_SUMS, _ROWS_AT_ONCE)
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu") / _SUMS**0.5


def sketch(tensor: Tensor) -> Tensor:
    """Of a dense tensor: at most SKETCH_LENGTH numbers, on its device. Two sketches are about as
    far apart as their tensors."""
    flat = tensor.resolve_conj().reshape(-1)
    flat = torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat
    wide = torch.float32 if flat.device.type == "mps" else torch.float64
    if flat.numel() <= SKETCH_LENGTH:
        return flat.to(wide, copy=True)
    total = flat.new_zeros((_SUMS, _ROW), dtype=wide)
    for block, part in enumerate(flat.split(_ROW * _ROWS_AT_ONCE)):
        rows = total.new_zeros((-(-part.numel() // _ROW), _ROW))
        rows.view(-1)[: part.numel()] = part
        total += _weights(block)[:, : len(rows)].to(total) @ rows
    return total.view(-1)


def sample(tensor: Tensor, most: int) -> Tensor:
    """Up to so many of its elements, always the same ones, with no copy of the others."""
    count = tensor.numel()
    if count <= most:
        return tensor.detach().flatten().clone()
    stride = int(count * _GOLDEN)
    while math.gcd(stride, count) != 1:
        stride += 1
    places = torch.arange(0, most * stride, stride, device=tensor.device) % count
    return tensor.detach().take(places)
