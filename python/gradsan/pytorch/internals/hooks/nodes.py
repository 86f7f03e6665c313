"""Hears of one node's backward, and of the gradients that it gives.

A Function's node must get no post-hook: `ctx.input_grad_buffers` then raises, even once the hook is
removed. The engine looks up `apply` on the node, so a stand-in waits there for that one call.

If forward marks a view as dirty, the graph holds a `CopySlices` that wraps the Function's node.
That calls the node's `apply`, and none of its hooks.
"""

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from gradsan.pytorch.internals.autograd import latest_sequence_number, sequence_number_of
from gradsan.pytorch.internals.hooks.frames import Undo, passed_over, unseen

# Gets a gradient or None for each of `next_functions`, or None if backward raised. A Function's are
# as it returned them: autograd has yet to give each the shape and dtype of its input.
Done = Callable[[Sequence[Any] | None], None]
# Gets the gradients of the outputs, as backward does.
Start = Callable[[Sequence[Any]], Done]

_METHODS = [name for name in ("apply", "apply_boxed") if hasattr(BackwardCFunction, name)]


class _StandIn:
    def __init__(self, node: Any) -> None:
        self.starts: list[Start] = []
        self._node = weakref.ref(node)
        # Backward returns a value for each argument, but only tensors have edges.
        slots = (k for k, (target, _) in enumerate(node.next_functions) if target is not None)
        places = (k for k, is_needed in enumerate(node.needs_input_grad) if is_needed)
        self._places = dict(zip(slots, places, strict=False))
        self._edges = len(node.next_functions)
        vars(node).update({name: functools.partial(self.apply, name) for name in _METHODS})

    @staticmethod
    def on(node: Any) -> "_StandIn":
        waiting = vars(node).get("apply")
        return waiting.func.__self__ if waiting else _StandIn(node)

    def remove(self) -> None:
        if (node := self._node()) is not None:
            for name in _METHODS:
                vars(node).pop(name, None)

    @passed_over
    def apply(self, name: str, *args: Any) -> Any:
        dones, returned = self._begin(args[0] if name == "apply_boxed" else args), None
        try:
            results = getattr(self._node(), name)(*args)
            returned = results if isinstance(results, tuple) else (results,)
        finally:
            self._end(dones, returned)
        return results

    @unseen
    def _begin(self, tangents: Sequence[Any]) -> list[Done]:
        self.remove()
        return [start(tangents) for start in self.starts]

    @unseen
    def _end(self, dones: list[Done], returned: Sequence[Any] | None) -> None:
        given = dict(enumerate(returned or ()))
        gradients = [given.get(self._places.get(slot, -1)) for slot in range(self._edges)]
        for done in reversed(dones):
            done(None if returned is None else gradients)


def around_backward(node: Any, start: Start) -> Undo:
    """Of a Function's node. `start` is called after the node's pre-hooks."""
    stand_in = _StandIn.on(node)
    stand_in.starts.append(start)
    return stand_in.remove


def number_of_wrapper() -> int:
    """As a Function's forward returns: the sequence number that a wrapper of its node would get."""
    return latest_sequence_number() + 1


def wrappers_among(nodes: Sequence[Any]) -> dict[int, Any]:
    """By their sequence numbers."""
    kind = vars(torch._C._functions)["CopySlices"]
    return {sequence_number_of(node): node for node in nodes if isinstance(node, kind)}


def after_backward(node: Any, done: Done) -> Undo:
    """Of any node. `done` must keep neither a gradient nor its storage: autograd would take the
    gradient for shared, and no longer offer it to a kernel to add to."""
    if isinstance(node, BackwardCFunction):
        return around_backward(node, lambda _: done)

    @unseen
    def hook(gradients: Sequence[Any], _: Any) -> None:
        done(gradients)

    undo: Undo = node.register_hook(hook).remove
    return undo
