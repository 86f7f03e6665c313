"""Matches each backward call of a graph with the forward call that it belongs to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsan._graph import Flag
from gradsan._judge import Label
from gradsan.pytorch.forward import is_computed
from gradsan.pytorch.joint import Joint, Symbols
from gradsan.pytorch.stats import comparable

_MOST_PENDING = 64


@dataclass
class Call:
    """What the backward check needs to know of the forward call that it belongs to."""

    step: int
    labels: list[Label]  # of the gradient of each of Dynamo's arguments
    durable: set[int]  # addresses of parameters, which no compiled backward overwrites
    symbols: Symbols = field(default_factory=dict)
    overwritten: dict[int, Any] = field(default_factory=dict)  # inputs as they were before


def _signature(joint: Joint, nodes: Sequence[int | None], values: Sequence[Any]) -> tuple[int, ...]:
    """The addresses of the saved tensors, which both passes of one call see."""
    saved = {
        index: value.data_ptr()
        for index, value in zip(nodes, values, strict=False)
        if index is not None and joint.nodes[index].flags & Flag.SAVED and comparable(value)
    }
    # Sharded parameters move between the passes, so inputs count only if nothing else is saved.
    computed = sorted(index for index in saved if is_computed(joint, index))
    return tuple(saved[index] for index in computed or sorted(saved))


class PendingCalls:
    """The checked forward calls whose backward pass has yet to run."""

    def __init__(self) -> None:
        self._calls: dict[tuple[int, ...] | None, Call] = {}

    def add(self, joint: Joint, results: Sequence[Any], call: Call) -> None:
        self._calls[_signature(joint, joint.forward_outputs, results)] = call
        # Hooks that offload or recompute saved tensors hand backward other memory.
        if torch._C._autograd._top_saved_tensors_default_hooks(True) is not None:
            self._calls[None] = Call(call.step, call.labels, call.durable)
        while len(self._calls) > _MOST_PENDING:
            del self._calls[next(iter(self._calls))]

    def forget(self, joint: Joint, results: Sequence[Any]) -> None:
        """An unchecked call may have reused the memory of one that was never differentiated."""
        if self._calls:
            self._calls.pop(_signature(joint, joint.forward_outputs, results), None)

    def take(self, joint: Joint, args: Sequence[Any]) -> Call | None:
        """The call that a backward pass with these arguments belongs to, if it was checked."""
        if not self._calls:
            return None
        matched = self._calls.pop(_signature(joint, joint.backward_inputs, args), None)
        return matched or self._calls.pop(None, None)
