"""The arguments of a program, made fit to be differentiated again and again."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree


class Arguments:
    """Arguments whose history, if they have one, is replaced by a leaf with the same memory.

    The user's own graph could be differentiated only once, and is not ours to free.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._given = (args, kwargs)
        self._cuts: dict[int, Tensor] = {}
        for item in pytree.tree_leaves(self._given):
            if isinstance(item, Tensor) and not (base := _base_of(item)).is_leaf:
                self._cuts.setdefault(id(base), base.detach().requires_grad_())
        self.with_leaves = self._rebuilt(self._cuts)

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._rebuilt({key: writable_alias(leaf) for key, leaf in self._cuts.items()})

    def _rebuilt(self, bases: Mapping[int, Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        made: dict[int, Tensor] = dict(bases)

        def replace(tensor: Tensor) -> Tensor:
            if id(tensor) not in made and id(_base_of(tensor)) in bases:
                layout = (tensor.shape, tensor.stride(), tensor.storage_offset())
                made[id(tensor)] = bases[id(tensor._base)].as_strided(*layout)
            return made.get(id(tensor), tensor)

        return pytree.tree_map_only(Tensor, replace, self._given) if bases else self._given


def _base_of(tensor: Tensor) -> Tensor:
    base = tensor._base
    return tensor if base is None or tensor.is_leaf or base.dtype != tensor.dtype else base


class _Alias(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, leaf: Tensor) -> Tensor:
        return leaf.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def writable_alias(leaf: Tensor) -> Tensor:
    """A non-leaf with the leaf's memory and layout, whose gradient is the leaf's."""
    return _Alias.apply(leaf)


def random_tangent(output: Tensor, generator: torch.Generator) -> Tensor:
    """Numbers between -2 and 2, never 0, that half precision holds exactly."""
    shape = (*output.shape, 2) if output.is_complex() else output.shape
    numbers = (torch.randint(-64, 64, shape, generator=generator, device="cpu") + 0.5) / 32
    numbers = numbers.to(output.device)
    return torch.view_as_complex(numbers) if output.is_complex() else numbers
