"""Hears when a later pass differentiates the gradients of one with `create_graph=True`."""

import functools
import weakref
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from torch import Tensor

from gradsan.base.shield import contained
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.frames import unseen
from gradsan.pytorch.internals.tensors import has_handler, is_batched
from gradsan.pytorch.tensors.modes import is_capturing, unnoticed

Item = TypeVar("Item", bound=Hashable)


@without_function_modes
def nodes_of(gradients: Iterable[Any]) -> set[Any]:
    """With None if one of them is a constant."""
    return {one.grad_fn for one in gradients if isinstance(one, Tensor)}


@without_function_modes
def _may_count(tangent: Tensor) -> bool:
    """A penalty may have a weight of 0. But `hvp` gives zeros, and differentiates for them.
    Reading a subclass would run its code, which may reach other ranks."""
    if tangent.requires_grad or has_handler(tangent) or is_batched(tangent) or is_capturing():
        return True
    with unnoticed():
        return bool(tangent.any())


class Uses(Generic[Item]):
    def __init__(self) -> None:
        self._met: dict[Item, None] = {}  # since the last pass
        self._key = f"gradsan {id(self)}"  # in a node's metadata, for its items and their hooks
        self._hooks = weakref.WeakSet[Any]()

    def watch(self, item: Item, nodes: Iterable[Any]) -> None:
        """It lives as long as they do."""
        for node in filter(None, nodes):
            self._hooks.add(hook := functools.partial(self._on_node, item))
            node.metadata.setdefault(self._key, []).append((item, node.register_prehook(hook)))

    @without_function_modes
    def unhook(self, started: training.Pass) -> None:
        """Before a pass that is compiled, which would take the hooks into its graph."""
        for node in started.nodes if self._hooks else ():
            for item, handle in node.metadata.pop(self._key, ()):
                handle.remove()
                self.meet(item)

    def meet(self, item: Item) -> None:
        self._met[item] = None

    @unseen
    def _on_node(self, item: Item, tangents: Sequence[Any]) -> None:
        given = [one for one in tangents if one is not None and item not in self._met]
        # A tangent that cannot be read counts.
        if contained(lambda: any(map(_may_count, given)), lambda _: None) is not False:
            self.meet(item)

    def take(self) -> list[Item]:
        """After a pass, those that it has met."""
        met, self._met = self._met, {}
        return [*met]
