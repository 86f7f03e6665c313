"""Moves weights by a rounding, to learn what rounding alone can do."""

import torch
from torch import Tensor

from gradsan.pytorch.tensors.copies import overwrite

_ELEMENTS_AT_ONCE = 1 << 22


def move_by_a_rounding(weight: Tensor, epsilon: float, generator: torch.Generator) -> None:
    """In place, by up to one rounding in its own dtype, or in one that has this `epsilon`."""
    if not weight.numel():
        return
    mean, rows = (
        weight.mean(),
        max(_ELEMENTS_AT_ONCE // weight[:1].numel(), 1) if weight.dim() else 0,
    )
    for part in weight.split(rows) if rows else [weight]:
        where = generator.device
        noise = (
            2 * torch.rand(part.shape, generator=generator, dtype=torch.float64, device=where) - 1
        )
        # A whole spacing, since a weight moves only if it is pushed by more than half of one.
        stored = torch.finfo(part.dtype).eps * part.abs().double()
        # A shared offset is left out: rounding at its size would make another model.
        cast = epsilon / 2 * (part - mean).abs().double() * (part != 0)
        size = torch.maximum(stored, cast).nan_to_num(0, 0, 0)
        overwrite(part, part + size * noise.to(part.device))
