"""Finds the calls of PyTorch's own backward kernels in a compiled backward pass.

A replay runs such a kernel as it is, so it is judged here.
"""

import contextlib
import functools
import math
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
from gradsan.pytorch.operators.arguments import by_name
from gradsan.pytorch.operators.libraries.call import LibraryCall
from gradsan.pytorch.tensors.modes import is_capturing

_MOST_GRAPHS = 4096  # that wait for a backward pass
_WITH_MODES = ("pad", "interpolate")
_STEM = 7  # letters of a mode, which its kernel's name has too


class _Site(NamedTuple):
    line: Line | None
    name: str | None = None  # of what it calls; None for a subgraph, such as a checkpoint's
    # The places of the graph's arguments that it depends on, and those that each of its own does.
    inputs: frozenset[int] = frozenset()
    by_slot: Sequence[frozenset[int]] = ()
    elements: int | None = None  # of its result, if that is fixed
    mode: str = ""

    def may_call(self, word: str, kernel: str, tangent: Tensor) -> bool:
        if self.name is None:
            return True
        has_mode = word not in _WITH_MODES or (self.mode or "none")[:_STEM] in kernel
        return word in self.name and has_mode and self.elements in (None, tangent.numel())


def _differentiated(graph: fx.Graph) -> set[fx.Node]:
    """The nodes that a gradient can reach."""
    reached: set[fx.Node] = set()
    for node in reversed(graph.nodes):
        is_used = node.op == "output" or not node.users or not reached.isdisjoint(node.users)
        if is_used and getattr(node.meta.get("example_value"), "requires_grad", True):
            reached.add(node)
    return reached


def _site_of(node: fx.Node, name: str, inputs: dict[fx.Node, frozenset[int]]) -> _Site:
    site = _Site(traced_line(node), name, inputs[node])
    if "attention" in name:
        return site
    sizes = getattr(node.meta.get("example_value"), "shape", [None])
    words = (one for one in (*node.args, *node.kwargs.values()) if isinstance(one, str))
    return site._replace(
        by_slot=[inputs[one] for one in node.all_input_nodes],
        elements=math.prod(sizes) if all(isinstance(one, int) for one in sizes) else None,
        mode=next(words, ""),
    )


def _sites_in(program: fx.GraphModule) -> Iterator[_Site]:
    inputs: dict[fx.Node, frozenset[int]] = {}
    differentiated = _differentiated(program.graph)
    for place, node in enumerate(program.graph.nodes):
        own = [place] if node.op == "placeholder" else []
        inputs[node] = frozenset(own).union(*(inputs[one] for one in node.all_input_nodes))
        name = getattr(node.target, "__name__", "")
        if "get_attr" in {one.op for one in node.all_input_nodes}:
            yield _Site(traced_line(node), None, inputs[node])
        elif node in differentiated and any(word in name for word, *_ in LIBRARY_KERNELS):
            yield _site_of(node, name, inputs)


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

        def reaches(site: _Site, slot: int) -> list[Any]:
            places = site.by_slot[slot] if slot < len(site.by_slot) else site.inputs
            used = {leaves[place] for place in places if place < len(leaves)}
            ids = (id(one.variable) if training.is_accumulator(one) else None for one in targets)
            return [one for one, own in zip(targets, ids, strict=True) if own in used] or targets

        def next_site(word: str, forward: Any, tangent: Tensor) -> _Site:
            """The last of its kind stays, since a subgraph may make several calls."""
            own = [k for k, one in enumerate(ahead) if one.may_call(word, forward.name(), tangent)]
            if len(own) > 1:
                return ahead.pop(own[-1])
            return ahead[own[0]] if own else _Site(None)

        @unseen
        def through(
            word: str, forward: Any, backward: Any, kernel: Any, /, *args: Any, **kwargs: Any
        ) -> Any:
            results = kernel(*args, **kwargs)
            if not (training.thread.is_ours or training.is_traced() or is_capturing()):
                named = by_name(backward, args, kwargs)
                site = next_site(word, forward, next(iter(named.values())))
                reached = functools.partial(reaches, site)
                hear(LibraryCall(forward, backward, named, results, site.line, reached))
            return results

        def start(tangents: Sequence[Any]) -> Callable[[Any], None]:
            for word, forward, backward in LIBRARY_KERNELS:
                divert(backward, functools.partial(through, word, forward, backward))
                stack.callback(undivert, backward)
            return lambda gradients: stack.close()

        return around_backward(node, start)

    def forget(self) -> None:
        self._calls.clear()
