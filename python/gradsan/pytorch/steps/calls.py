"""Learns which parameters a forward pass uses, and where it cuts their gradient off."""

from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any

from torch import Tensor, fx
from torch.nn import Module

from gradsan.base.shield import contained
from gradsan.pytorch.graph.sites import Line, traced_line
from gradsan.pytorch.internals.dynamo import traced_values
from gradsan.pytorch.internals.hooks import profiling, training
from gradsan.pytorch.internals.tensors import tree_leaves

# Listening slows Python down, so it ends after so many calls: in one step, and in all.
_CALLS_IN_A_STEP, _CALLS_IN_ALL = 300_000, 1_000_000
_MOST_CUTS = 64  # in one step, since each costs a walk through autograd's graph
_CUTS = ("detach", "detach_", "item", "tolist", "_get_data_attr")


def modules_behind(function: Any) -> Iterator[Module]:
    """Those of a module, or of a method of one, perhaps with some arguments bound."""
    while hasattr(function, "func"):
        function = function.func
    owner = getattr(function, "__self__", function)
    return owner.modules() if isinstance(owner, Module) else iter(())


class EagerCalls:
    """`called` hears of each module whose `forward` begins. `cut` hears of the leaves behind each
    value that is taken out of autograd's sight."""

    def __init__(
        self, called: Callable[[Module], None], cut: Callable[[list[Tensor]], None]
    ) -> None:
        self._called, self._cut = called, cut
        self._calls = self._limit = self._cuts = 0

    def start(self) -> None:
        self._limit, self._cuts = min(self._calls + _CALLS_IN_A_STEP, _CALLS_IN_ALL), 0
        if self._calls < self._limit:
            profiling.start(self._hear)

    def stop(self) -> None:
        if self._limit:
            self._limit = 0
            profiling.stop(self._hear)

    def _hear(self, frame: FrameType, callee: Any) -> None:
        self._calls += 1
        if self._calls > self._limit:
            profiling.stop(self._hear)
        elif callee.__name__ in _CUTS if callee else frame.f_code.co_name == "_call_impl":
            contained(lambda: self._look(frame, callee), lambda error: self.stop())

    def _look(self, frame: FrameType, callee: Any) -> None:
        if training.thread.is_ours or training.is_traced():
            return
        owner: Any = callee.__self__ if callee else frame.f_locals.get("self")
        if issubclass(type(owner), Module):
            self._called(owner)
        elif type(owner) is Tensor and owner.grad_fn is not None and self._cuts < _MOST_CUTS:
            self._cuts += 1
            self._cut(training.leaves_among(training.nodes_under([owner])))


def uses_in_graph(
    program: fx.GraphModule, args: Sequence[Any], wanted: Callable[[Any], bool]
) -> Iterator[tuple[Tensor, Line | None]]:
    """The wanted arguments of Dynamo's graph that it computes with while gradients are on, each
    with the line that cuts it off, if the graph has one."""
    tracked = {
        node
        for node, value in traced_values(program)
        if any(isinstance(one, Tensor) and one.requires_grad for one in tree_leaves(value))
    }
    for node, value in zip(program.graph.find_nodes(op="placeholder"), args, strict=False):
        if wanted(value) and (reached := [user for user in node.users if user in tracked]):
            seen, cuts = set(reached), []
            for each in reached:
                for user in (user for user in each.users if user not in seen):
                    seen.add(user)
                    if getattr(user.target, "__name__", user.target) in _CUTS:
                        cuts.append(user)
                    elif user in tracked:
                        reached.append(user)
            yield value, traced_line(min(cuts)) if cuts else None
