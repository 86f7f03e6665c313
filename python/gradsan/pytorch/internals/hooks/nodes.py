"""Hears of one node's backward, and of the gradients that it gives.

A Function's node must get no post-hook: `ctx.input_grad_buffers` then raises, even once the hook is
removed. The engine looks up `apply` on the node, so a stand-in waits there for that one call.

If forward marks a view as dirty, the graph holds a `CopySlices` that wraps the Function's node.
That calls the node's `apply`, and none of its hooks.
"""

import functools
import re
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from gradsan.pytorch.internals.autograd import latest_sequence_number, sequence_number_of
from gradsan.pytorch.internals.hooks.frames import Undo, passed_over, unseen
from gradsan.pytorch.internals.hooks.functions import class_of, has_all_it_saved
from gradsan.pytorch.internals.hooks.training import is_accumulator

# Gets a gradient or None for each of `next_functions`, or None if backward raised. A Function's are
# as it returned them: autograd has yet to give each the shape and dtype of its input.
Done = Callable[[Sequence[Any] | None], None]
# Gets the gradients of the outputs, as backward does.
Start = Callable[[Sequence[Any]], Done]

_METHODS = [name for name in ("apply", "apply_boxed") if hasattr(BackwardCFunction, name)]
_OF_AN_OPERATOR = re.compile(r"\w+Backward\d*|torch::autograd::CopyBackwards")
# Autograd makes these by itself: for an alias, a view whose base has changed, the copy of what an
# operator overwrites, or a collective.
_SERVING = re.compile(
    r"(Alias|AsStrided|Clone)Backward0|torch::autograd::(Error|CppNode<(torch|c10d)::.*)"
)
_IN_CPP = re.compile(r"torch::autograd::CppNode<(.*::)?(.*)>")
# PyTorch's own Functions that run the user's code, out of sight.
_HIDING = ("torch.cuda.graphs", "torch._higher_order_ops", "torch._functorch.autograd_function")


class _StandIn:
    def __init__(self, node: Any) -> None:
        self.starts: list[Start] = []
        self._node = weakref.ref(node)
        # Backward returns a value for each argument, but only tensors have edges.
        slots = [k for k, (target, _) in enumerate(node.next_functions) if target is not None]
        places = [k for k, is_needed in enumerate(node.needs_input_grad) if is_needed]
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


def on_gradients(node: Any, given: Callable[[Sequence[Any]], None], done: Done) -> Undo:
    """As `after_backward`. `given` first gets the gradients of its outputs: before backward, if
    that could write to them."""

    def start(tangents: Sequence[Any]) -> Done:
        given(tangents)
        return done

    if isinstance(node, BackwardCFunction):
        return around_backward(node, start)
    undo: Undo = node.register_hook(unseen(lambda ours, theirs: start(theirs)(ours))).remove
    return undo


def function_of(node: Any) -> Any:
    """The class, if it is a Function's."""
    return class_of(node) if isinstance(node, BackwardCFunction) else None


def is_compiled(function: type) -> bool:
    return function.__module__.startswith("torch._functorch._aot_autograd")


def serves_autograd(node: Any) -> bool:
    """Whether it only passes gradients on, or is a compiled graph, which other checks judge. A
    Function that is a kernel is not asked about."""
    if (function := function_of(node)) is not None:
        return not function.__module__.startswith(_HIDING)
    return is_accumulator(node) or (
        "gradsan" not in node.metadata and bool(_SERVING.fullmatch(node.name()))
    )


def opaque_kind(node: Any) -> tuple[str, str | None]:
    """Of a node that nobody has heard being made: its name, and why nobody ever will, if so."""
    name = node.name()
    if (function := function_of(node)) is not None:
        is_graph = function.__module__ == _HIDING[0]
        return function.__name__, "it is a CUDA graph" if is_graph else "PyTorch runs it as a whole"
    if found := _IN_CPP.fullmatch(name):
        return found[2], "it is written in C++"
    is_usual = _OF_AN_OPERATOR.fullmatch(name) or name.endswith("CopySlices")
    return name.rpartition("::")[2], None if is_usual else "it is none of PyTorch's operators"


def can_run_twice(node: Any) -> bool:
    """Without running the user's code or changing its own result. An RNN uses up its workspace."""
    name = node.name()
    is_usual = function_of(node) is None and _OF_AN_OPERATOR.fullmatch(name) and "Rnn" not in name
    return bool(is_usual) and has_all_it_saved(node)


def expected_by(node: Any) -> list[tuple[Sequence[int], torch.dtype, torch.device]]:
    """Of each gradient that it gets."""
    return [(one.shape, one.dtype, one.device) for one in node._input_metadata]
