"""Reading a weight or a gradient of any kind, without a copy of all of it."""

from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.internals.tensors import has_memory, storage_address
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.copies import is_plain
from gradsan.pytorch.tensors.sketch import sample

_ELEMENTS = 256


def values_of(tensor: Tensor | None) -> Tensor | None:
    """This rank's part of it. None unless that is dense, real, not empty, and in memory now."""
    if tensor is None or tensor.layout != torch.strided or torch.nn.parameter.is_lazy(tensor):
        return None
    local = tensor if is_plain(tensor) else dense(tensor)
    is_real = is_plain(local) and local.is_floating_point() and local.itemsize > 1
    is_held = is_real and not local.is_meta and has_memory(local) and storage_address(local)
    return local if is_held and local.numel() else None


def glimpse(tensor: Tensor | None) -> Any:
    """A copy of a few of those values, always the same ones; or None."""
    values = values_of(tensor)
    return None if values is None else sample(values, _ELEMENTS)
