"""One operator of a compiler's graph, copied so that it outlives the graph."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, fx

from gradsan.core.graph import NONE, Flag, Kind, Site
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.graph.tags import Callees, callees_of, name_and_tags, unwrap_redraw
from gradsan.pytorch.internals.graphs import argument_position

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
    origin: int = NONE  # shared by a forward operator and its derivative
    part_of: str = ""  # the operator whose decomposition it comes from
    callees: Callees = _NO_CALLEES
    kind: Kind = Kind.INPUT
    dtypes: Any = None  # a dtype, or a list for an operator with several results
    shape: tuple[Any, ...] = ()
    shapes: Sequence[tuple[Any, ...]] = ()  # of the tensors among several results
    strides: tuple[Any, ...] = ()
    offset: Any = 0
    is_part: bool = False  # of its memory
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


def copy_node(index: int, source: fx.Node, values: dict[fx.Node, Any], held: Any) -> Node:
    """`values` has the copies of its inputs, and `held` is what a `get_attr` names, or else is like
    the value of a node that does not describe its own."""
    target, args, kwargs, redraws = unwrap_redraw(source)
    inputs: list[int] = []

    def look_up(item: fx.Node) -> Any:
        if not isinstance(values[item], Node):
            return copy.deepcopy(values[item])
        inputs.append(values[item].index)
        return Ref(len(inputs) - 1)

    args, kwargs = fx.node.map_arg((args, kwargs), look_up)
    if source.op == "placeholder":
        op, tags = "input", Flag.INPUT
    elif source.op == "get_attr":
        op, tags, target = "constant", 0, _constant(held)
    else:
        op, tags = name_and_tags(target, args, kwargs)
    site = site_of(source)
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


def new_node(name: str, target: Any, args: Any, inputs: list[int], value: Any) -> Node:
    """A call that no graph has. `value` is like its result. It still lacks its index and line."""
    op, tags = name_and_tags(target, args, {})
    node = Node(NONE, name, op, target, args, {}, inputs, tags, None)
    _describe_value(node, value)
    return node


def _describe_value(node: Node, value: Any) -> None:
    if isinstance(value, (*_SYMBOLIC, int, float)):
        node.flags |= Flag.SYMBOL
        node.expression = _expression(value)
    elif isinstance(value, Tensor):
        node.dtypes, node.device = value.dtype, value.device
        node.shape = tuple(map(_expression, value.shape))
        node.elements = math.prod(map(_hint, value.shape))
        if value.layout == torch.strided:
            node.strides = tuple(map(_expression, value.stride()))
            node.offset = _expression(value.storage_offset())
            node.is_part = _hint(value.untyped_storage().nbytes()) > node.elements * value.itemsize
    elif isinstance(value, list | tuple):
        node.dtypes = [item.dtype if isinstance(item, Tensor) else None for item in value]
        tensors = [item for item in value if isinstance(item, Tensor)]
        node.elements = math.prod(map(_hint, tensors[0].shape)) if tensors else 0
        node.shapes = [tuple(map(_expression, tensor.shape)) for tensor in tensors]
        node.device = tensors[0].device if tensors else None
