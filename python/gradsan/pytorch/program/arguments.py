"""The arguments of a program, made fit to be differentiated again and again."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradsan.pytorch.internals.tensors import base_of, tree_leaves, tree_map_only
from gradsan.pytorch.tensors.copies import writable_alias


class Arguments:
    """Arguments whose history, if they have one, is replaced by a leaf with the same memory.

    The user's own graph could be differentiated only once, and is not ours to free.
    """

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._given = (args, kwargs)
        self._cuts: dict[int, Tensor] = {}
        for item in tree_leaves(self._given):
            if isinstance(item, Tensor) and not (base := _origin_of(item)).is_leaf:
                self._cuts.setdefault(id(base), base.detach().requires_grad_())
        self.with_leaves = self._rebuilt(self._cuts)

    def fresh(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._rebuilt({key: writable_alias(leaf) for key, leaf in self._cuts.items()})

    def _rebuilt(self, bases: Mapping[int, Tensor]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        made: dict[int, Tensor] = dict(bases)

        def replace(tensor: Tensor) -> Tensor:
            if id(tensor) not in made and id(_origin_of(tensor)) in bases:
                layout = (tensor.shape, tensor.stride(), tensor.storage_offset())
                made[id(tensor)] = bases[id(base_of(tensor))].as_strided(*layout)
            return made.get(id(tensor), tensor)

        return tree_map_only(Tensor, replace, self._given) if bases else self._given


def _origin_of(tensor: Tensor) -> Tensor:
    base = base_of(tensor)
    return tensor if base is None or tensor.is_leaf or base.dtype != tensor.dtype else base
