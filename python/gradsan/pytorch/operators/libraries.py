"""Finds the calls of PyTorch's own backward kernels in a compiled backward pass.

A replay runs such a kernel as it is, so it is judged here.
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
from gradsan.pytorch.internals.operators import LIBRARY_KERNELS, divert, undivert
from gradsan.pytorch.operators.library_call import LibraryCall
from gradsan.pytorch.tensors.modes import is_capturing

_MOST_GRAPHS = 4096  # that wait for a backward pass


class _Site(NamedTuple):
    name: str | None  # of what it calls; None for a subgraph, such as a checkpoint's
    line: Line | None
    # The places of the graph's arguments that it depends on, and those that each of its own does.
    inputs: frozenset[int] = frozenset()
    by_slot: Sequence[frozenset[int]] = ()


def _sites_in(program: fx.GraphModule) -> Iterator[_Site]:
    inputs: dict[fx.Node, frozenset[int]] = {}
    for place, node in enumerate(program.graph.nodes):
        own = [place] if node.op == "placeholder" else []
        inputs[node] = frozenset(own).union(*(inputs[one] for one in node.all_input_nodes))
        name = getattr(node.target, "__name__", "")
        is_trained = getattr(node.meta.get("example_value"), "requires_grad", True)
        if "get_attr" in {one.op for one in node.all_input_nodes}:
            yield _Site(None, traced_line(node), inputs[node])
        elif is_trained and any(word in name for word, *_ in LIBRARY_KERNELS):
            by_slot = [inputs[one] for one in node.all_input_nodes if "attention" not in name]
            yield _Site(name, traced_line(node), inputs[node], by_slot)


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
        stack, ahead = contextlib.ExitStack(), dict[str, list[_Site]]()

        def reaches(site: _Site, slot: int) -> list[Any]:
            places = site.by_slot[slot] if slot < len(site.by_slot) else site.inputs
            used = {leaves[place] for place in places if place < len(leaves)}
            ids = (id(one.variable) if training.is_accumulator(one) else None for one in targets)
            return [one for one, own in zip(targets, ids, strict=True) if own in used] or targets

        def next_site(word: str) -> _Site:
            if word not in ahead:
                ahead[word] = [one for one in sites if one.name is None or word in one.name]
            own = ahead[word]
            return own.pop() if len(own) > 1 else (*own, _Site(None, None))[0]

        @unseen
        def through(entry: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
            results = kernel(*args, **kwargs)
            if not (training.thread.is_ours or training.is_traced() or is_capturing()):
                site = next_site(entry[0])
                reached = functools.partial(reaches, site)
                hear(LibraryCall(entry[1], entry[2], args, kwargs, results, site.line, reached))
            return results

        def start(tangents: Sequence[Any]) -> Callable[[Any], None]:
            for entry in LIBRARY_KERNELS:
                divert(entry[2], functools.partial(through, entry))
                stack.callback(undivert, entry[2])
            return lambda gradients: stack.close()

        return around_backward(node, start)

    def forget(self) -> None:
        self._calls.clear()
