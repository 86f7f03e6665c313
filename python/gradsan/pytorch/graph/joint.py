"""Both passes of one compile as one graph, which outlives the compiler's own."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradsan.core.graph import Analysis, Flag, Graph, Kind, Role
from gradsan.core.stats import dtype_code
from gradsan.pytorch.graph.node import Node, Symbols
from gradsan.pytorch.graph.tags import dtypes_inside

# The operators that address a tensor's memory, with the place of the shape among their arguments.
ADDRESSING = {"aten.as_strided": 1, "aten.as_strided_copy": 1, "aten.as_strided_scatter": 2}
_WIDE = (dtype_code(torch.float32), dtype_code(torch.float64))


def _code_of(dtype: torch.dtype | None) -> int:
    """A one-byte float that the library lacks, such as a block's scale, counts as its coarsest."""
    lacking = dtype is not None and dtype.is_floating_point and dtype_code(dtype) < 0
    return dtype_code(torch.float8_e5m2 if lacking else dtype)


@dataclass(eq=False, repr=False)
class Joint:
    """A node that both passes compute is there once. Fill in the fields, and then call `finish`."""

    nodes: list[Node] = field(default_factory=list)
    forward_inputs: list[int] = field(default_factory=list)
    forward_outputs: list[int | None] = field(default_factory=list)
    backward_inputs: list[int] = field(default_factory=list)
    backward_outputs: list[int | None] = field(default_factory=list)
    # For each backward output, the forward input whose gradient it is.
    gradient_of: list[int | None] = field(default_factory=list)
    # For each forward output, its place among Dynamo's outputs.
    output_places: list[int | None] = field(default_factory=list)
    # The nodes by their names in each pass.
    forward_nodes: dict[str, int] = field(default_factory=dict)
    backward_nodes: dict[str, int] = field(default_factory=dict)
    # For a value that one turn of a scan saves: the saved stack, and its row there.
    rows: dict[int, tuple[int, int]] = field(default_factory=dict)
    # For a result of control flow that is replayed whole: the node that makes it in each body.
    # Such bodies are only analysed. Their nodes are in neither pass, and read no node outside.
    inner: dict[int, list[int | None]] = field(default_factory=dict)
    # The body that each cond chose in the latest replay.
    branches: dict[int, int] = field(default_factory=dict)
    plans: dict[Any, Any] = field(default_factory=dict)  # the latest ones, which `planning` keeps

    def finish(self) -> "Joint":
        self.graph = Graph()
        for node in self.nodes:
            node.kind = self.graph.add(
                node.name,
                node.op,
                node.inputs,
                dtype=_code_of(node.dtype),
                elements=node.elements,
                site=node.site,
                origin=node.origin,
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
        return self

    @functools.cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.graph)

    def mark_stored(self, names: Collection[str], *, backward: bool) -> None:
        """Notes which values Inductor wrote to buffers in one pass."""
        by_name = self.backward_nodes if backward else self.forward_nodes
        flag = Flag.STORED_BACKWARD if backward else Flag.STORED_FORWARD
        for index in (index for name, index in by_name.items() if name in names):
            self.nodes[index].flags |= flag
            self.graph.set_flags(index, flag)
        self.__dict__.pop("analysis", None)

    def may_hold_garbage(self, index: int | None) -> bool:
        """Whether the value is a `torch.empty`, of which any part or none has been filled."""
        return index is not None and bool(self.analysis.roles[index] & Role.UNFILLED)

    def may_read_garbage(self, node: Node) -> bool:
        return node.kind == Kind.SUBGRAPH or any(map(self.may_hold_garbage, node.inputs))

    @functools.cached_property
    def addresses_a_view(self) -> bool:
        """Whether it addresses the memory of an input that is only a part of that memory."""
        parts: set[int] = set()
        for node in self.nodes:
            is_of_part = bool(node.inputs) and node.inputs[0] in parts
            if is_of_part and node.op in ADDRESSING:
                return True
            if node.is_part if node.flags & Flag.INPUT else is_of_part and node.flags & Flag.VIEW:
                parts.add(node.index)
        return False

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
            pairs = zip(self.forward_outputs, self.output_places, strict=False)
            return next((node for node, at in pairs if at == place), None)
        for node, source in zip(self.backward_outputs, self.gradient_of, strict=True):
            if source is not None and self.nodes[source].argument == place:
                return node
        return None

    def rows_in(self, values: Mapping[int, Any]) -> dict[int, Any]:
        """The rows of those stacks that are among these values of nodes."""
        return {
            index: values[stack][row]
            for index, (stack, row) in self.rows.items()
            if hasattr(values.get(stack), "shape") and index not in values
        }

    def makers(self, index: int) -> list[int]:
        """The nodes that make a result of control flow, in the bodies that ran."""
        makers = self.inner.get(index, [])
        if len(makers) > 1:
            branch = self.branches.get(self.nodes[index].inputs[0])
            makers = [] if branch is None else [makers[branch]]
        return [maker for maker in makers if maker is not None]
