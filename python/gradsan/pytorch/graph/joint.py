"""Copies a forward and a backward FX graph into one graph that outlives the compiler's passes."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.core.graph import NONE, Analysis, Flag, Graph, Kind, Role, Site
from gradsan.core.stats import dtype_code
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.graph.tags import Callees, callees_of, name_and_tags, unwrap_redraw
from gradsan.pytorch.internals.graphs import argument_position, output_position
from gradsan.pytorch.internals.tensors import tree_leaves

Symbols = dict[Any, Any]
_NO_CALLEES = Callees()
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True, slots=True)
class Ref:
    """Among a node's arguments: the value of its input at this place."""

    slot: int


@dataclass(slots=True)
class Node:
    """One operator. Sizes, strides and `expression` are numbers or SymPy expressions."""

    index: int
    name: str
    op: str
    target: Any
    args: Any
    kwargs: Any
    inputs: list[int]
    flags: int
    site: Site | None
    argument: int | None = None  # for an input: its position among Dynamo's arguments
    part_of: str = ""  # the operator whose decomposition it comes from
    callees: Callees = _NO_CALLEES
    kind: Kind = Kind.INPUT
    dtypes: Any = None  # a dtype, or a list for an operator with several results
    shape: tuple[Any, ...] = ()
    shapes: Sequence[tuple[Any, ...]] = ()  # of the tensors among several results
    strides: tuple[Any, ...] = ()
    elements: int = 0
    expression: Any = None
    device: torch.device | None = None
    calls: dict[Any, Any] = field(default_factory=dict)  # prepared by `operators`, for each dtype

    @property
    def dtype(self) -> torch.dtype | None:
        """Of the value, or of the first of several."""
        if isinstance(self.dtypes, list):
            return next(filter(None, self.dtypes), None)
        return self.dtypes


def resolve(size: Any, symbols: Symbols) -> Any:
    """The number that a size, stride or expression has in one call."""
    if isinstance(size, int | float):
        return size
    value = size.xreplace(symbols)
    if getattr(value, "free_symbols", None):
        raise LookupError(f"the size {size} is not known")
    if getattr(value, "is_Boolean", False):
        return bool(value)
    return int(value) if size.is_integer else float(value)


def _expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, _SYMBOLIC) else size


def _hint(size: Any) -> int:
    return int(size.node.hint or 2) if isinstance(size, torch.SymInt) else int(size)


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


class Joint:
    """Both graphs of one compiled region. A node that both compute is there once."""

    def __init__(self, forward: fx.GraphModule, backward: fx.GraphModule | None) -> None:
        self.nodes: list[Node] = []
        self._origins: dict[int, int] = {}
        self._origin_of: list[int] = []
        self.forward_nodes: dict[str, int] = {}
        self.backward_nodes: dict[str, int] = {}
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
                dtype=dtype_code(node.dtype),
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
        by_name = self.backward_nodes if backward else self.forward_nodes
        flag = Flag.STORED_BACKWARD if backward else Flag.STORED_FORWARD
        for index in (by_name[name] for name in names if name in by_name):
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
    def is_wide(self) -> bool:
        """Whether nothing is computed in less than float32."""
        return self.graph.precision() in map(dtype_code, (torch.float32, torch.float64))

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
        backward = side == Flag.IN_BACKWARD
        by_name = self.backward_nodes if backward else self.forward_nodes
        values: dict[fx.Node, Any] = {}
        inputs: list[int] = []
        for source in module.graph.nodes:
            if source.op == "output":
                results = tree_leaves(source.args, is_leaf=lambda item: item is None)
                nodes = [values[item] if isinstance(item, fx.Node) else None for item in results]
                return inputs, [node.index if isinstance(node, Node) else None for node in nodes]
            held = operator.attrgetter(source.target)(module) if source.op == "get_attr" else None
            if isinstance(held, fx.GraphModule):
                values[source] = copy.deepcopy(held)
                continue
            node = self._new_node(source, values, held)
            twin = self._twin(node) if backward else None
            if twin is None:
                self._append(node, source)
            saved = twin is not None and source.op == "placeholder"
            node = twin or node
            node.flags |= Flag.SAVED if saved else side
            by_name[source.name] = node.index
            values[source] = node
            if source.op == "placeholder":
                inputs.append(node.index)
        raise ValueError("the graph has no output")

    def _new_node(self, source: fx.Node, values: dict[fx.Node, Any], held: Any) -> Node:
        target, args, kwargs, redraws = unwrap_redraw(source)
        inputs: list[int] = []

        def look_up(item: fx.Node) -> Any:
            if not isinstance(values[item], Node):
                return values[item]
            inputs.append(values[item].index)
            return Ref(len(inputs) - 1)

        args, kwargs = fx.node.map_arg((args, kwargs), look_up)
        if source.op == "placeholder":
            op, tags = "input", Flag.INPUT
        elif source.op == "get_attr":
            op, tags, target = "constant", 0, _constant(held)
        else:
            op, tags = name_and_tags(target, args, kwargs)
        index, site = len(self.nodes), site_of(source)
        node = Node(index, source.name, op, target, args, dict(kwargs), inputs, tags, site)
        if redraws:
            node.op, node.flags = "higher_order.run_with_rng_state", 0
            node.callees = Callees(taped=(target,))
        elif source.op == "call_function":
            node.callees = callees_of(target, args, kwargs)
        node.part_of = str(source.meta.get("original_aten", ""))
        node.argument = argument_position(source.meta.get("desc"))
        _describe_value(node, source.meta.get("val", held))
        return node

    def _twin(self, node: Node) -> Node | None:
        """The forward node that this backward node is, if it is saved or recomputed."""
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


def _describe_value(node: Node, value: Any) -> None:
    if isinstance(value, (*_SYMBOLIC, int, float)):
        node.flags |= Flag.SYMBOL
        node.expression = _expression(value)
    elif isinstance(value, Tensor):
        node.dtypes, node.device = value.dtype, value.device
        node.shape = tuple(map(_expression, value.shape))
        node.strides = (
            tuple(map(_expression, value.stride())) if value.layout == torch.strided else ()
        )
        node.elements = math.prod(map(_hint, value.shape))
    elif isinstance(value, list | tuple):
        node.dtypes = [item.dtype if isinstance(item, Tensor) else None for item in value]
        tensors = [item for item in value if isinstance(item, Tensor)]
        node.elements = math.prod(map(_hint, tensors[0].shape)) if tensors else 0
        node.shapes = [tuple(map(_expression, tensor.shape)) for tensor in tensors]
        node.device = tensors[0].device if tensors else None
