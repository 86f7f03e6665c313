"""Remembers which tensors forward passes have saved, so as to know them among the arguments of a
graph of compiled autograd's. It keeps none of them alive."""

import itertools
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from torch import Tensor

from gradsan.core.graph import Flag
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.graph.splice import Part
from gradsan.pytorch.internals.dispatch import without_function_modes
from gradsan.pytorch.internals.tensors import has_memory
from gradsan.pytorch.replay.calls import Call
from gradsan.pytorch.tensors.copies import is_plain

_LEAST_SWEPT = 256

_living: dict[Hashable, "SavedCall"] = {}  # in the order of the calls
_noted = itertools.count(1)


def _key_of(value: Any) -> Hashable | None:
    """Autograd may hand over another object for the same elements."""
    if not isinstance(value, Tensor) or not is_plain(value) or not has_memory(value):
        return None
    memory = id(value.untyped_storage())
    return memory, value.storage_offset(), value.shape, value.stride(), value.dtype


class SavedCall:
    """What one forward call leaves for its backward pass. `call` is None unless it is followed."""

    def __init__(self, graph: Recording, call: Call | None, args: Sequence[Any]) -> None:
        assert graph.joint is not None
        self._graph, self._joint = weakref.ref(graph), graph.joint
        self._call = call and weakref.ref(call)
        self.layer = call.layer if call else None
        self._symbols = graph.joint.bind_symbols(
            dict(zip(graph.joint.forward_inputs, args, strict=True))
        )
        self._keys: dict[int, Hashable] = {}  # by node
        self._memories: list[weakref.ref[Any]] = []

    @without_function_modes
    def note(self, results: Sequence[Any]) -> None:
        for index, value in zip(self._joint.forward_outputs, results, strict=True):
            saved = index is not None and self._joint.nodes[index].flags & Flag.SAVED
            if index is not None and saved and (key := _key_of(value)):
                self._keys[index] = key
                self._memories.append(weakref.ref(value.untyped_storage()))
        name = (self._graph, None if self._keys else self.layer, *self._keys.values())
        _living.pop(name, None)
        _living[name] = self
        if next(_noted) % _LEAST_SWEPT == 0:
            _sweep()

    @property
    def graph(self) -> Recording | None:
        """None once the graph or one of the tensors has died."""
        return None if any(memory() is None for memory in self._memories) else self._graph()

    @property
    def overwritten(self) -> dict[int, Any]:
        call = self._call and self._call()
        return call.overwritten if call else {}

    def part_in(self, places: dict[Hashable, int]) -> Part | None:
        if not all(key in places for key in self._keys.values()):
            return None
        saved = {index: places[key] for index, key in self._keys.items()}
        return Part(self._joint, saved, self._symbols)


def _sweep() -> None:
    for name, saved_call in list(_living.items()):
        if saved_call.graph is None:
            _living.pop(name, None)


@without_function_modes
def handed_to(args: Sequence[Any]) -> tuple[list[int], list[tuple[SavedCall, Part]]]:
    """For each argument, the first place that has the same tensor; and the calls whose saved
    tensors are all there."""
    _sweep()
    places: dict[Hashable, int] = {}
    firsts = [places.setdefault(_key_of(arg) or place, place) for place, arg in enumerate(args)]
    parts = ((saved_call, saved_call.part_in(places)) for saved_call in list(_living.values()))
    return firsts, [(saved_call, part) for saved_call, part in parts if part is not None]
