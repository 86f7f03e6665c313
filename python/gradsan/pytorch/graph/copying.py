"""Copies a forward and a backward FX graph into one Joint.

A call of a nested region is replaced by the region's nodes, which are named `REGION/NODE`. So is
each turn of a scan. Other control flow stays one node, with a copy of its bodies beside it.
"""

import difflib
import operator
from typing import Any, cast

import torch
from torch import fx

from gradsan.core.graph import Flag
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Ref, copy_node, new_node
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.internals import graphs
from gradsan.pytorch.internals.tensors import tree_leaves

aten = torch.ops.aten
Values = dict[fx.Node, Any]

_MOST_UNROLLED = 50_000  # nodes of one scan


def copy_graphs(forward: fx.GraphModule, backward: fx.GraphModule | None) -> Joint:
    copier = _Copier()
    joint = copier.joint
    joint.forward_inputs, joint.forward_outputs = copier.copy(forward, Flag.IN_FORWARD)
    joint.output_places = list(map(graphs.output_position, _descriptions(forward)))
    if backward is not None:
        copier.unnoted = graphs.redrawn_values(forward, backward)
        joint.backward_inputs, joint.backward_outputs = copier.copy(backward, Flag.IN_BACKWARD)
        joint.gradient_of = _differentiated_inputs(joint, forward, backward)
    return joint.finish()


def _descriptions(module: fx.GraphModule) -> list[Any]:
    return module.graph.output_node().meta.get("desc") or []


def _placeholders(module: fx.GraphModule) -> list[fx.Node]:
    return module.graph.find_nodes(op="placeholder")


def _differentiated_inputs(
    joint: Joint, forward: fx.GraphModule, backward: fx.GraphModule
) -> list[int | None]:
    descs, count = _descriptions(backward), len(joint.backward_outputs)
    by_desc = {n.meta.get("desc"): joint.forward_nodes[n.name] for n in _placeholders(forward)}
    padded = [*joint.forward_inputs, *[None] * count][:count]
    if len(descs) != count:
        return padded
    pairs = zip(descs, padded, strict=True)
    return [by_desc.get(desc.grad_of, at) if hasattr(desc, "grad_of") else at for desc, at in pairs]


def _index_of(value: Any) -> int | None:
    return value.index if isinstance(value, Node) else None


def _borrow_lines(backward: list[Node], forward: list[Node]) -> None:
    """A body's derivative computes the body again, and knows only the line that calls it."""
    a, b = ([(node.op, node.dtype, node.shape) for node in body] for body in (backward, forward))
    for own, other, count in difflib.SequenceMatcher(None, a, b, False).get_matching_blocks():
        for node, like in zip(backward[own : own + count], forward[other:], strict=False):
            node.site = like.site


class _Copier:
    def __init__(self) -> None:
        self.joint = Joint()
        self.unnoted: Values = {}  # what the values are like of nodes that do not say
        self._side = 0  # the flag of the pass, or 0 in a body that is only analysed
        self._origins: dict[int, int] = {}
        self._in_regions: dict[Any, Node] = {}
        self._rows: dict[int, list[Node]] = {}  # of each stack that a scan has made
        self._bodies: dict[int, list[list[Any]]] = {}  # the results of each body of a node
        self._first_bodies: dict[Any, list[Node]] = {}  # by the line of the call, and the branch

    def copy(self, module: fx.GraphModule, side: int) -> tuple[list[int], list[int | None]]:
        """Returns the pass's inputs and outputs."""
        self._side, values = side, cast(Values, {})
        results = self._copy_nodes(module, values, "")
        return [values[one].index for one in _placeholders(module)], list(map(_index_of, results))

    def _copy_nodes(self, module: fx.GraphModule, values: Values, region: str) -> list[Any]:
        """Returns the graph's results. `values` already has a region's arguments."""
        backward = self._side == Flag.IN_BACKWARD
        by_name = self.joint.backward_nodes if backward else self.joint.forward_nodes
        for source in module.graph.nodes:
            if source.op != "output" and source not in values:
                values[source] = value = self._value_of(module, source, values, region)
                if isinstance(value, Node) and self._side:
                    by_name[graphs.name_in(region, source.name)] = value.index
        results = tree_leaves(module.graph.output_node().args, is_leaf=lambda item: item is None)
        return [values[item] if isinstance(item, fx.Node) else item for item in results]

    def _call(self, body: fx.GraphModule, operands: list[Any], region: str) -> list[Any]:
        return self._copy_nodes(body, dict(zip(_placeholders(body), operands, strict=True)), region)

    def _value_of(
        self, module: fx.GraphModule, source: fx.Node, values: Values, region: str
    ) -> Any:
        """A node, a subgraph, or what a region returns."""
        target: Any = source.target
        held = operator.attrgetter(target)(module) if source.op == "get_attr" else None
        if isinstance(held, fx.GraphModule):
            return held
        if called := graphs.region_call(source, region):
            body, inner, operands = fx.node.map_arg(called, values.__getitem__)
            return self._call(body, operands, inner)
        if (unrolled := self._unroll(source, values, region)) is not None:
            return unrolled
        if (
            target is operator.getitem
            and type(results := values[source.all_input_nodes[0]]) is list
        ):
            return results[cast(int, source.args[1])]
        node = copy_node(len(self.joint.nodes), source, values, self.unnoted.get(source, held))
        node.name = graphs.name_in(region, source.name)
        key = (source.name, node.op, *node.inputs)
        if self._side == Flag.IN_BACKWARD and (twin := self._twin(node, self._in_regions.get(key))):
            twin.flags |= self._side if source.op != "placeholder" else Flag.SAVED
            self._save_rows(twin)
            return twin
        if region and self._side == Flag.IN_FORWARD:
            self._in_regions[key] = node
        self._append(node, source)
        self._look_inside(node, source, values, region)
        return node

    def _twin(self, node: Node, namesake: Node | None) -> Node | None:
        """The forward node that this backward node is, if it is saved or recomputed.

        A region has another name in each pass, so there the `namesake` is the one to look at.
        """
        if namesake is not None and (namesake.args, namesake.kwargs) == (node.args, node.kwargs):
            return namesake
        if node.name not in self.joint.forward_nodes:
            return None
        twin = self.joint.nodes[self.joint.forward_nodes[node.name]]
        if node.flags & Flag.INPUT:
            return twin if twin.index in self.joint.forward_outputs else None
        return twin if (twin.op, twin.inputs) == (node.op, node.inputs) else None

    def _append(self, node: Node, source: fx.Node) -> Node:
        node.index, node.site = len(self.joint.nodes), node.site or site_of(source)
        node.flags |= self._side
        if (sequence := source.meta.get("seq_nr")) is not None:
            node.origin = self._origins.setdefault(sequence, len(self._origins))
        if node.target is torch.ops.prims.rev.default and list(node.args[1]) == [0]:
            self._rows[node.index] = self._rows.get(node.inputs[0], [])[::-1]
        self.joint.nodes.append(node)
        return node

    # ---- Control flow ----

    def _look_inside(self, node: Node, source: fx.Node, values: Values, region: str) -> None:
        """Copies the bodies that the node calls, or notes which of their nodes make its value."""
        if source.target is operator.getitem and node.inputs[0] in self._bodies:
            results = self._bodies[node.inputs[0]]
            self.joint.inner[node.index] = [_index_of(own[node.args[1]]) for own in results]
        side, self._side = self._side, 0
        for branch, body in enumerate(graphs.bodies_called(source)):
            first = len(self.joint.nodes)
            results = self._copy_nodes(values[body], {}, graphs.name_in(region, body.target))
            self._bodies.setdefault(node.index, []).append(results)
            own = self.joint.nodes[first:]
            _borrow_lines(own, self._first_bodies.setdefault((node.site, branch), own))
        self._side = side

    def _unroll(self, source: fx.Node, values: Values, region: str) -> list[Any] | None:
        """The results of a scan, unless it is too long or its length varies."""
        called = graphs.scan_call(source)
        if called is None or not called[2] or not self._side:
            return None
        body, carries, sequences, others = fx.node.map_arg(called, values.__getitem__)
        length, count = sequences[0].shape[0], len(carries)
        if type(length) is not int or not 0 < length * len(body.graph.nodes) <= _MOST_UNROLLED:
            return None
        name, turns = graphs.name_in(region, called[0].target), []
        for turn in range(length):
            pairs = zip(sequences, _placeholders(body)[count:], strict=False)
            rows = [self._row(sequence, turn, like, source) for sequence, like in pairs]
            results = self._call(body, [*carries, *rows, *others], f"{name}[{turn}]")
            carries = results[:count]
            turns.append(results[count:])
        stacks = zip(zip(*turns, strict=True), source.meta["val"][count:], strict=True)
        return [*carries, *(self._stack(list(rows), like, source) for rows, like in stacks)]

    def _row(self, sequence: Node, turn: int, like: fx.Node, scan: fx.Node) -> Node:
        if rows := self._rows.get(sequence.index):
            is_at_hand = Flag.SAVED | Flag.IN_BACKWARD
            if self._side == Flag.IN_BACKWARD and rows[turn].flags & is_at_hand:
                return rows[turn]
        name, args = f"{sequence.name}[{turn}]", (Ref(0), 0, turn)
        row = new_node(name, aten.select.int, args, [sequence.index], like.meta["val"])
        return self._append(row, scan)

    def _stack(self, rows: list[Any], like: Any, scan: fx.Node) -> Node | None:
        if not isinstance(rows[0], Node):
            return None
        args, inputs = ([Ref(slot) for slot in range(len(rows))],), [row.index for row in rows]
        name = f"stack of {rows[0].name}"
        stack = self._append(new_node(name, aten.stack.default, args, inputs, like), scan)
        self._rows[stack.index] = list(map(self._original, rows))
        return stack

    def _original(self, node: Node) -> Node:
        """A body returns copies of the values that it computes with."""
        while node.op in ("aten.clone", "aten.alias"):
            node = self.joint.nodes[node.inputs[0]]
        return node

    def _save_rows(self, stack: Node) -> None:
        for turn, row in enumerate(self._rows.get(stack.index, ())):
            if stack.flags & Flag.SAVED:
                row.flags |= Flag.SAVED
                self.joint.rows.setdefault(row.index, (stack.index, turn))
