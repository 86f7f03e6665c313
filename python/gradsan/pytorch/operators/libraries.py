"""Finds the calls of fused attention in a compiled backward pass.

A replay takes such a kernel as it is, so it is judged here. Its backward is given all that its
forward was.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, fx

from gradsan.pytorch.graph.sites import Line, traced_line
from gradsan.pytorch.internals.autograd import latest_sequence_number, sequence_number_of
from gradsan.pytorch.internals.hooks import training
from gradsan.pytorch.internals.hooks.frames import Undo, unseen
from gradsan.pytorch.internals.hooks.nodes import around_backward
from gradsan.pytorch.internals.operators import ATTENTION_PAIRS, divert, undivert
from gradsan.pytorch.tensors.modes import is_capturing

_MOST_GRAPHS = 4096  # that wait for a backward pass


class LibraryCall(NamedTuple):
    forward: Any  # the operator
    backward: Any
    args: Sequence[Any]  # of backward
    kwargs: dict[str, Any]
    results: Sequence[Any]
    line: Line | None
    reaches: list[Any]  # nodes of the pass


class _Site(NamedTuple):
    line: Line | None
    inputs: frozenset[int]  # the places of the graph's arguments that it depends on


def _sites_in(program: fx.GraphModule) -> Iterator[_Site]:
    inputs: dict[fx.Node, frozenset[int]] = {}
    for place, node in enumerate(program.graph.nodes):
        own = [place] if node.op == "placeholder" else []
        inputs[node] = frozenset(own).union(*(inputs[one] for one in node.all_input_nodes))
        # A subgraph, such as a checkpoint's, may hold one too.
        name = getattr(node.target, "__name__", "")
        if "attention" in name or "get_attr" in {one.op for one in node.all_input_nodes}:
            yield _Site(traced_line(node), inputs[node])


class LibraryCalls:
    def __init__(self) -> None:
        self._sites = weakref.WeakKeyDictionary[fx.GraphModule, list[_Site]]()
        # Each call of a graph: a sequence number from just before its node's, its sites, and the
        # ids of its arguments that are leaves.
        self._calls: list[tuple[int, list[_Site], list[int | None]]] = []

    def calling(self, program: fx.GraphModule, args: Sequence[Any]) -> None:
        if program not in self._sites:
            self._sites[program] = list(_sites_in(program))
        made = (isinstance(one, Tensor) and one.grad_fn is not None for one in args)
        leaves = [None if is_made else id(one) for one, is_made in zip(args, made, strict=True)]
        self._calls.append((latest_sequence_number(), self._sites[program], leaves))
        del self._calls[:-_MOST_GRAPHS]

    def follow(self, node: Any, hear: Callable[[LibraryCall], None]) -> Undo:
        """`node` is a compiled graph's. A pass meets its sites in reverse."""
        number = sequence_number_of(node)
        earlier = [one for one in self._calls if one[0] < number]
        _, sites, leaves = earlier[-1] if earlier else (0, [], [])
        targets = [one for one, _ in node.next_functions if one is not None]
        stack, ahead = contextlib.ExitStack(), list(sites)

        def reaches(site: _Site) -> list[Any]:
            used = {leaves[place] for place in site.inputs if place < len(leaves)}
            ids = (id(one.variable) if training.is_accumulator(one) else None for one in targets)
            return [one for one, own in zip(targets, ids, strict=True) if own in used] or targets

        @unseen
        def through(pair: tuple[Any, Any], kernel: Any, *args: Any, **kwargs: Any) -> Any:
            results = kernel(*args, **kwargs)
            if not (training.thread.is_ours or training.is_traced() or is_capturing()):
                site = ahead.pop() if len(ahead) > 1 else (*ahead, _Site(None, frozenset()))[0]
                hear(LibraryCall(*pair, args, kwargs, results, site.line, reaches(site)))
            return results

        def start(tangents: Sequence[Any]) -> Callable[[Any], None]:
            for pair in ATTENTION_PAIRS:
                divert(pair[1], functools.partial(through, pair))
                stack.callback(undivert, pair[1])
            return lambda gradients: stack.close()

        return around_backward(node, start)

    def forget(self) -> None:
        self._calls.clear()
