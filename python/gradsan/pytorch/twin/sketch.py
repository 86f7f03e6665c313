"""A few numbers that stand for a whole tensor. Two sketches are as far apart as their tensors."""

import functools

import torch
from torch import Tensor

from gradsan.core.twins import SKETCH_LENGTH

# The tensor is read in rows of a prime length, which no layer's own rows line up with. The sketch
# is a few random sums of those rows.
_ROW = 251
_SUMS = SKETCH_LENGTH // _ROW
_ROWS_AT_ONCE = 1 << 14


@functools.lru_cache(maxsize=128)
def _weights(block: int) -> Tensor:
    generator = torch.Generator("cpu").manual_seed(block)
    shape = (_SUMS, _ROWS_AT_ONCE)
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu") / _SUMS**0.5


def sketch(tensor: Tensor) -> Tensor:
    """Of a dense tensor: at most SKETCH_LENGTH numbers, on its device."""
    flat = tensor.resolve_conj().reshape(-1)
    flat = torch.view_as_real(flat).reshape(-1) if flat.is_complex() else flat
    wide = torch.float32 if flat.device.type == "mps" else torch.float64
    if flat.numel() <= SKETCH_LENGTH:
        return flat.to(wide)
    total = flat.new_zeros((_SUMS, _ROW), dtype=wide)
    for block, part in enumerate(flat.split(_ROW * _ROWS_AT_ONCE)):
        rows = total.new_zeros((-(-part.numel() // _ROW), _ROW))
        rows.view(-1)[: part.numel()] = part
        total += _weights(block)[:, : len(rows)].to(total) @ rows
    return total.view(-1)
