"""Reading a weight or a gradient of any kind, without a copy of all of it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradsan.pytorch.internals.tensors import has_memory, storage_address
from gradsan.pytorch.program.steps import dense
from gradsan.pytorch.tensors.copies import is_plain
from gradsan.pytorch.tensors.sketch import sample

_ELEMENTS = 256
_FOLLOWED = 4  # gradients of each optimizer


def values_of(tensor: Tensor | None) -> Tensor | None:
    """This rank's part of it. None unless that is dense, floating, not empty, and in memory now."""
    if tensor is None or tensor.layout != torch.strided or torch.nn.parameter.is_lazy(tensor):
        return None
    local = tensor if is_plain(tensor) else dense(tensor)
    if is_plain(local) and local.is_complex():
        local = torch.view_as_real(local.detach().resolve_conj())
    is_real = is_plain(local) and local.is_floating_point() and local.itemsize > 1
    is_held = is_real and not local.is_meta and has_memory(local) and storage_address(local)
    return local if is_held and local.numel() else None


def glimpse(tensor: Tensor | None) -> Any:
    """A copy of a few of those values, always the same ones; or None."""
    values = values_of(tensor)
    return None if values is None else sample(values, _ELEMENTS)


def is_nonzero(gradient: Tensor | None) -> bool:
    """One that cannot be read counts as such. This waits for its device."""
    values = values_of(gradient)
    return gradient is not None and (values is None or bool(values.any()))


def are_same(a: Tensor | None, b: Tensor | None) -> bool:
    return a is not None and b is not None and a.shape == b.shape and torch.equal(a, b)


def summary_of(gradient: Tensor | None) -> Any:
    """A few of its elements, then its norm, since most of an embedding's are 0; or None."""
    if (values := values_of(gradient)) is None:
        return None
    return torch.cat([glimpse(values), torch.linalg.vector_norm(values.detach())[None]])


def some_with_gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    """A few of those that have a gradient, from first to last."""
    fed = [one for one in parameters if values_of(one.grad) is not None]
    return fed[:: -(-len(fed) // _FOLLOWED)] if fed else []
