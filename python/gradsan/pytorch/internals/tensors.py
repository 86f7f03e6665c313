"""Private facts about tensors, and walking through nests of them."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

__all__ = ["is_fake", "tree_flatten", "tree_leaves", "tree_map_only", "tree_unflatten"]


def base_of(tensor: Tensor) -> Tensor | None:
    """What the tensor is a view of."""
    return tensor._base


def version_of(tensor: Tensor) -> int:
    """It grows with each change in place, unless that goes through `.data`."""
    return tensor._version


def hooks_on(tensor: Tensor) -> dict[int, Any] | None:
    """Those of `register_hook`. The engine reads this very table."""
    return tensor._backward_hooks


def is_batched(value: object) -> bool:
    """Whether vmap hides an axis of it."""
    kinds = (torch._C._functorch.is_batchedtensor, torch._C._functorch.is_legacy_batchedtensor)
    return isinstance(value, Tensor) and any(is_kind(value) for is_kind in kinds)


def has_memory(tensor: Tensor) -> bool:
    """Autograd's lazy zeros have none, and nor have the wrappers of torch.func."""
    return torch._C._has_storage(tensor) and not tensor._is_zerotensor()


def has_handler(tensor: Tensor) -> bool:
    """Whether it is of a subclass that has operators of its own."""
    return bool(torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python))


def storage_address(tensor: Tensor) -> int:
    """0 if it has no memory. Once `untyped_storage` has been called on a gradient, autograd takes
    that for shared, and no longer offers it to a kernel to add to."""
    return int(vars(torch._C)["_data_address"](tensor)) if has_memory(tensor) else 0


def largest_magnitudes(tensors: list[Tensor]) -> Tensor:
    """Of tensors of one dtype and device, in few launches. It is NaN for one that holds a NaN."""
    return torch.stack(torch._foreach_norm(tensors, torch.inf))


def shard_of(tensor: Tensor) -> Tensor:
    """The very tensor that a DTensor holds on this rank, or else the tensor itself."""
    return getattr(tensor, "_local_tensor", tensor)
