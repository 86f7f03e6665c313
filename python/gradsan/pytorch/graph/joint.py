"""Copies a forward and a backward FX graph into one graph that outlives the compiler's passes."""

import functools
import operator
from collections.abc import Collection
from typing import Any, cast

import torch
from torch import Tensor, fx

from gradsan.core.graph import NONE, Analysis, Flag, Graph, Kind, Role
from gradsan.core.stats import dtype_code
from gradsan.pytorch.graph.node import Node, Symbols, copy_node
from gradsan.pytorch.graph.tags import dtypes_inside
from gradsan.pytorch.internals.graphs import name_in, output_position, region_call
from gradsan.pytorch.internals.tensors import tree_leaves

_WIDE = (dtype_code(torch.float32), dtype_code(torch.float64))


def _code_of(dtype: torch.dtype | None) -> int:
    """A one-byte float that the library lacks, such as a block's scale, counts as its coarsest."""
    lacking = dtype is not None and dtype.is_floating_point and dtype_code(dtype) < 0
    return dtype_code(torch.float8_e5m2 if lacking else dtype)


class Joint:
    """Both graphs of one compile. A node that both compute is there once.

    Each call of a nested region is replaced by the region's nodes, which are named `REGION/NODE`.
    """

    def __init__(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        self.nodes: list[Node] = []
        self._origins: dict[int, int] = {}
        self._origin_of: list[int] = []
        self.forward_nodes: dict[str, int] = {}
        self.backward_nodes: dict[str, int] = {}
        self._copies: list[tuple[int, str, int]] = []  # the pass, the name there, and the node
        self._in_regions: dict[Any, Node] = {}
        self.forward_inputs, self.forward_outputs = self._copy(forward, Flag.IN_FORWARD)
        self.backward_inputs: list[int] = []
        self.backward_outputs: list[int | None] = []
        if backward is not None:
            self.backward_inputs, self.backward_outputs = self._copy(backward, Flag.IN_BACKWARD)
        self.gradient_of = self._differentiated_inputs(forward, backward)
        self._output_descs = forward.graph.output_node().meta.get("desc") or []
        self.graph = Graph()
        for node, origin in zip(self.nodes, self._origin_of, strict=True):
            node.kind = self.graph.add(
                node.name,
                node.op,
                node.inputs,
                dtype=_code_of(node.dtype),
                elements=node.elements,
                site=node.site,
                origin=origin,
                flags=node.flags,
            )
        self.mutations = [node for node in self.nodes if node.kind == Kind.MUTATION]
        self.products = {node.index for node in self.nodes if node.kind == Kind.PRODUCT}
        self.taped = [node for node in self.nodes if node.callees.taped]
        self._dynamic = {
            node.index
            for node in self.nodes
            if any(hasattr(n, "is_Symbol") for n in (node.expression, *node.shape, *node.strides))
        }
        self.plans: dict[Any, Any] = {}  # the latest ones, which `planning` keeps here

    @functools.cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.graph)

    def mark_stored(self, names: Collection[str], *, backward: bool) -> None:
        """Notes which values Inductor wrote to buffers in one pass."""
        side = Flag.IN_BACKWARD if backward else Flag.IN_FORWARD
        flag = Flag.STORED_BACKWARD if backward else Flag.STORED_FORWARD
        for index in (index for at, name, index in self._copies if at == side and name in names):
            self.nodes[index].flags |= flag
            self.graph.set_flags(index, flag)
        self.__dict__.pop("analysis", None)

    def may_hold_garbage(self, index: int | None) -> bool:
        """Whether the value is a `torch.empty`, of which any part or none has been filled."""
        return index is not None and bool(self.analysis.roles[index] & Role.UNFILLED)

    def may_read_garbage(self, node: Node) -> bool:
        return node.kind == Kind.SUBGRAPH or any(map(self.may_hold_garbage, node.inputs))

    @functools.cached_property
    def turns(self) -> list[tuple[int, int]]:
        """Sorts nodes so that what comes from one value alone follows it, and lets it die. A graph
        may end with the transposes of values that it made at its start."""
        turns: list[tuple[int, int]] = []
        for node in self.nodes:
            follows = len(node.inputs) == 1 and self.nodes[node.inputs[0]].kind != Kind.INPUT
            turns.append((turns[node.inputs[0]][0] if follows else node.index, node.index))
        return turns

    @functools.cached_property
    def gradients(self) -> list[tuple[int, int, int]]:
        """For each: its place among backward's results, its node, and the node of its input."""
        pairs = enumerate(zip(self.backward_outputs, self.gradient_of, strict=True))
        return [
            (place, node, source)
            for place, (node, source) in pairs
            if node is not None and source is not None and self.nodes[node].dtype is not None
        ]

    @functools.cached_property
    def precision(self) -> int:
        """The code of the narrowest dtype that is computed in, inside subgraphs too."""
        subgraphs = (node for node in self.nodes if node.kind == Kind.SUBGRAPH)
        inner = {dtype for node in subgraphs for dtype in dtypes_inside(node.args)}
        halves = [dtype_code(half) for half in (torch.bfloat16, torch.float16) if half in inner]
        own = self.graph.precision()
        return halves[0] if halves and own in _WIDE else own

    @functools.cached_property
    def is_wide(self) -> bool:
        """Whether nothing is computed in less than float32."""
        return self.precision in _WIDE

    def flagged(self, flags: int) -> set[int]:
        return {node.index for node in self.nodes if node.flags & flags}

    def bind_symbols(self, values: dict[int, Any]) -> Symbols:
        """The dynamic sizes that these values of nodes reveal."""
        symbols: Symbols = {}
        for index in self._dynamic.intersection(values):
            node, value = self.nodes[index], values[index]
            pairs = [(node.expression, value)]
            if isinstance(value, Tensor) and value.layout == torch.strided:
                pairs = list(
                    zip(node.shape + node.strides, value.shape + value.stride(), strict=False)
                )
            symbols.update((size, n) for size, n in pairs if getattr(size, "is_Symbol", False))
        return symbols

    def result_node(self, kind: str, place: int) -> int | None:
        """The node of Dynamo's output at `place`, or of the gradient of its argument there."""
        if kind == "output":
            pairs = zip(self.forward_outputs, self._output_descs, strict=False)
            return next((node for node, desc in pairs if output_position(desc) == place), None)
        for node, source in zip(self.backward_outputs, self.gradient_of, strict=True):
            if source is not None and self.nodes[source].argument == place:
                return node
        return None

    def _differentiated_inputs(
        self, forward: fx.GraphModule, backward: fx.GraphModule | None
    ) -> list[int | None]:
        """For each backward output, the forward input whose gradient it is."""
        descs = backward and backward.graph.output_node().meta.get("desc")
        placeholders = forward.graph.find_nodes(op="placeholder")
        by_desc = {node.meta.get("desc"): self.forward_nodes[node.name] for node in placeholders}
        padded = [*self.forward_inputs, *[None] * len(self.backward_outputs)]
        if not descs or len(descs) != len(self.backward_outputs):
            return padded[: len(self.backward_outputs)]
        pairs = zip(descs, padded, strict=False)
        return [
            by_desc.get(desc.grad_of, at) if hasattr(desc, "grad_of") else at for desc, at in pairs
        ]

    def _copy(self, module: fx.GraphModule, side: int) -> tuple[list[int], list[int | None]]:
        values: dict[fx.Node, Any] = {}
        results = self._copy_nodes(module, side, values, "")
        inputs = [values[source].index for source in module.graph.find_nodes(op="placeholder")]
        return inputs, [node.index if isinstance(node, Node) else None for node in results]

    def _copy_nodes(
        self, module: fx.GraphModule, side: int, values: dict[fx.Node, Any], region: str
    ) -> list[Any]:
        """Returns the graph's results. `values` already has a region's arguments."""
        by_name = self.backward_nodes if side == Flag.IN_BACKWARD else self.forward_nodes
        for source in module.graph.nodes:
            if source.op != "output" and source not in values:
                values[source] = value = self._value_of(module, source, side, values, region)
                if isinstance(value, Node):
                    name = name_in(region, source.name)
                    by_name[name] = value.index
                    self._copies.append((side, name, value.index))
        results = tree_leaves(module.graph.output_node().args, is_leaf=lambda item: item is None)
        return [values[item] if isinstance(item, fx.Node) else item for item in results]

    def _value_of(
        self,
        module: fx.GraphModule,
        source: fx.Node,
        side: int,
        values: dict[fx.Node, Any],
        region: str,
    ) -> Any:
        """A node, a subgraph, or what a region returns."""
        target: Any = source.target
        held = operator.attrgetter(target)(module) if source.op == "get_attr" else None
        if isinstance(held, fx.GraphModule):
            return held
        if called := region_call(source, region):
            body, inner, operands = fx.node.map_arg(called, values.__getitem__)
            given = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
            return self._copy_nodes(body, side, given, inner)
        if (
            target is operator.getitem
            and type(results := values[source.all_input_nodes[0]]) is list
        ):
            return results[cast(int, source.args[1])]
        node = copy_node(len(self.nodes), source, values, held)
        node.name = name_in(region, source.name)
        key = (source.name, node.op, *node.inputs)
        twin = self._twin(node, self._in_regions.get(key)) if side == Flag.IN_BACKWARD else None
        if twin is None:
            self._append(node, source)
        if region and side == Flag.IN_FORWARD:
            self._in_regions[key] = node
        (twin or node).flags |= Flag.SAVED if twin and source.op == "placeholder" else side
        return twin or node

    def _twin(self, node: Node, namesake: Node | None) -> Node | None:
        """The forward node that this backward node is, if it is saved or recomputed.

        A region has another name in each pass, so there the `namesake` is the one to look at.
        """
        if namesake is not None and (namesake.args, namesake.kwargs) == (node.args, node.kwargs):
            return namesake
        if node.name not in self.forward_nodes:
            return None
        twin = self.nodes[self.forward_nodes[node.name]]
        if node.flags & Flag.INPUT:
            return twin if twin.index in self.forward_outputs else None
        return twin if (twin.op, twin.inputs) == (node.op, node.inputs) else None

    def _append(self, node: Node, source: fx.Node) -> None:
        sequence = source.meta.get("seq_nr")
        origin = (
            NONE if sequence is None else self._origins.setdefault(sequence, len(self._origins))
        )
        self._origin_of.append(origin)
        self.nodes.append(node)
