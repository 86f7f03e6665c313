"""Joins a graph of compiled autograd's to the forward graphs whose saved tensors it takes.

That graph holds copies of their backward graphs, so the result has their anchors and hazards.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
from torch import fx

from gradsan.core.graph import NONE, Flag, Kind
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Ref, Symbols, resolve

_OF_BACKWARD = Flag.IN_BACKWARD | Flag.SAVED | Flag.STORED_BACKWARD


class Part(NamedTuple):
    """One call of a forward graph."""

    joint: Joint
    saved: Mapping[int, int]  # for each saved tensor's node: its place among the arguments
    symbols: Symbols


class Captured(NamedTuple):
    """Compiled autograd's graph, which AOTAutograd has compiled as a forward graph."""

    joint: Joint
    pasted: Mapping[str, tuple[str, str]]  # for a node: its backward graph, and its name there
    leaves: Sequence[int | None]  # for each of Dynamo's outputs: the argument whose gradient it is


def symbols_of(own: Symbols, parts: Sequence[Part]) -> Symbols:
    """Of the spliced graph, in which each part has sizes of its own."""
    return own | {
        _renamed(symbol, number): size
        for number, part in enumerate(parts)
        for symbol, size in part.symbols.items()
    }


def _renamed(size: Any, number: int) -> Any:
    names = getattr(size, "free_symbols", None)
    if not names:
        return size
    return size.xreplace({s: sympy.Symbol(f"{s}_{number}", **s.assumptions0) for s in names})


def splice(
    captured: Captured, parts: Sequence[Part], firsts: Sequence[int], symbols: Symbols
) -> tuple[Joint, list[dict[int, int]]]:
    """`firsts` has, for each argument, the first place with the same tensor.

    The backward outputs are the graph's own, and then the inputs that it writes to. Also returns
    where each part's nodes have gone.
    """
    splicer = _Splicer(symbols)
    moved = [splicer.add_forward(part, number) for number, part in enumerate(parts)]
    splicer.add_backward(captured, firsts, _sites(captured, parts))
    return splicer.joint.finish(), moved


def _sites(captured: Captured, parts: Sequence[Part]) -> dict[str, Any]:
    """The user's lines, from the backward graph that has most of a copy's names and operators."""
    originals: dict[str, dict[Joint, dict[str, Any]]] = collections.defaultdict(dict)
    for joint in dict.fromkeys(part.joint for part in parts):
        for node in captured.joint.nodes:
            graph, name = captured.pasted.get(node.name, ("", ""))
            if (index := joint.backward_nodes.get(name)) is not None:
                original = joint.nodes[index]
                if (original.op, original.dtype) == (node.op, node.dtype):
                    originals[graph].setdefault(joint, {})[node.name] = original.site
    likeliest = (max(sites.values(), key=len) for sites in originals.values())
    return {name: site for sites in likeliest for name, site in sites.items()}


class _Splicer:
    def __init__(self, symbols: Symbols) -> None:
        self.joint, self._symbols = Joint(), symbols
        self._held: dict[int, int] = {}  # the node of each argument, by its place
        self._recomputed: dict[str, int] = {}  # forward nodes, by what they compute

    def _moved(self, node: Node, moved: Mapping[int, int], **changes: Any) -> Node:
        inputs = [moved[index] for index in node.inputs]
        changes |= {"index": len(self.joint.nodes), "inputs": inputs, "origin": NONE, "calls": {}}
        return dataclasses.replace(node, **changes)

    def _append(self, node: Node) -> int:
        self.joint.nodes.append(node)
        return node.index

    def _computation(self, node: Node) -> str:
        """Equal for nodes that compute the same, however they spell their sizes."""

        def spell(item: Any) -> Any:
            if type(item) is not Ref:
                return id(item) if isinstance(item, fx.GraphModule) else item
            source = self.joint.nodes[node.inputs[item.slot]]
            known = self._symbols.keys() >= getattr(source.expression, "free_symbols", set())
            if source.kind == Kind.SYMBOL and known:
                return resolve(source.expression, self._symbols)
            return Ref(source.index)

        return repr((node.target, fx.node.map_aggregate((node.args, node.kwargs), spell)))

    def _take_control_flow(self, source: Joint, moved: Mapping[int, int]) -> None:
        for index in source.inner.keys() & moved.keys():
            self.joint.inner[moved[index]] = [moved.get(i or NONE) for i in source.inner[index]]

    def add_forward(self, part: Part, number: int) -> dict[int, int]:
        moved: dict[int, int] = {}
        for node in part.joint.nodes:
            if node.flags & (Flag.IN_FORWARD | Flag.IN_BACKWARD) == Flag.IN_BACKWARD:
                continue
            place = part.saved.get(node.index)
            own = self._moved(
                node,
                moved,
                flags=node.flags & ~_OF_BACKWARD | Flag.SAVED * (place is not None),
                argument=None,
                shape=tuple(_renamed(size, number) for size in node.shape),
                shapes=[tuple(_renamed(size, number) for size in one) for one in node.shapes],
                strides=tuple(_renamed(size, number) for size in node.strides),
                expression=_renamed(node.expression, number),
            )
            index = own.index
            if place is not None:
                index = self._held.setdefault(place, index)
            elif node.flags & Flag.IN_BACKWARD:
                index = self._recomputed.setdefault(self._computation(own), index)
            moved[node.index] = self._append(own) if index == own.index else index
        self._take_control_flow(part.joint, moved)
        return moved

    def add_backward(self, captured: Captured, firsts: Sequence[int], sites: Any) -> None:
        source, joint = captured.joint, self.joint
        places = dict(zip(source.forward_inputs, firsts, strict=True))
        moved: dict[int, int] = {}
        for node in source.nodes:
            flags = node.flags & ~(Flag.IN_FORWARD | Flag.STORED_FORWARD)
            flags |= Flag.IN_BACKWARD * bool(node.flags & Flag.IN_FORWARD)
            flags |= Flag.STORED_BACKWARD * bool(node.flags & Flag.STORED_FORWARD)
            own = self._moved(node, moved, flags=flags, site=sites.get(node.name))
            if node.index in places:
                index = self._held.setdefault(places[node.index], own.index)
            else:
                index = self._recomputed.get(self._computation(own), own.index)
            moved[node.index] = self._append(own) if index == own.index else index
            if node.index not in places:
                joint.nodes[index].flags |= flags
            elif joint.nodes[index].argument is None:
                joint.nodes[index].argument = node.argument
        self._take_control_flow(source, moved)
        joint.backward_inputs = [moved[index] for index in source.forward_inputs]
        arguments = {source.nodes[index].argument: index for index in source.forward_inputs}
        leaves = dict(enumerate(captured.leaves))
        for result, place in zip(source.forward_outputs, source.output_places, strict=True):
            leaf = leaves.get(NONE if place is None else place)
            self._add_result(source, moved, result, result if leaf is None else arguments[leaf])
        for node in source.mutations:
            self._add_result(source, moved, node.index, node.inputs[0])

    def _add_result(
        self, source: Joint, moved: Mapping[int, int], index: int | None, leaf: int | None
    ) -> None:
        """It counts as a gradient unless it is an input, or holds no real numbers."""
        node = None if index is None else source.nodes[index]
        dtype = node and node.kind != Kind.INPUT and node.dtype
        counts = dtype and (dtype.is_floating_point or dtype.is_complex)
        self.joint.backward_outputs.append(moved[node.index] if node and counts else None)
        self.joint.gradient_of.append(None if leaf is None else moved[leaf])
