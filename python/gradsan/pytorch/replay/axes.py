"""How each operator can make a piece of its result from pieces of its inputs.

An operator with no rule here is run whole. src/memory/plan.h says what is done with the rules.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from gradsan.core.graph import Flag, Kind
from gradsan.core.plan import BOX_RANK, Box
from gradsan.pytorch.graph.node import Node, Ref
from gradsan.pytorch.internals.operators import argument

aten = torch.ops.aten
Shape = tuple[int, ...]
# For each axis of a tensor: the piece's axis that it follows, if any.
Following = Sequence[int | None]


@dataclass
class Axes:
    """`shape` has the result's `rank` axes, and then those that can be summed over in parts."""

    shape: Shape
    rank: int
    reads: dict[int, Following] = field(default_factory=dict)  # by slot; the others are read whole
    offsets: dict[int, dict[int, int]] = field(default_factory=dict)  # by slot and axis
    uncut: Sequence[int] = ()
    reshapes: bool = False
    results: Sequence[Following] = ()  # if there are several
    combine: str = "sum"  # how parts are joined: sum, mean, amax or amin
    # The call that makes a piece, if it is not the node's own: from its box and its inputs' boxes.
    piece: Callable[[Box, Sequence[Box]], tuple[Any, Any]] | None = None

    def node_for(self, node: Node, box: Box, reads: Sequence[Box]) -> Node:
        if self.piece is None:
            return node
        target, args = self.piece(box, reads)
        kwargs = node.kwargs if target is node.target else {}
        return dataclasses.replace(node, target=target, args=args, kwargs=kwargs, calls={})


@dataclass
class _ShapedNode:
    """A node, with the shape of its (first) result and of each input that is a tensor."""

    node: Node
    shape: Shape
    inputs: dict[int, Shape]

    def get(self, name: str) -> Any:
        value = argument(self.node.target, self.node.args, self.node.kwargs, name)
        if isinstance(value, Ref) and value.slot not in self.inputs:
            raise LookupError(f"{name} is known only when the graph runs")
        return value

    def dim(self) -> int:
        return int(self.get("dim") or 0) % len(self.inputs[0])

    def plain(self, **changes: Any) -> Axes:
        return Axes(self.shape, len(self.shape), **changes)

    def broadcast(self, slot: int) -> Following:
        own, lead = self.inputs[slot], len(self.shape) - len(self.inputs[slot])
        if lead < 0 or any(n not in (1, self.shape[lead + k]) for k, n in enumerate(own)):
            raise LookupError("the input is not broadcast")
        return [lead + k if n == self.shape[lead + k] else None for k, n in enumerate(own)]

    def every(self) -> dict[int, Following]:
        return dict.fromkeys(self.inputs, range(len(self.shape)))


def extents(box: Box) -> list[int]:
    return [axis.stop - axis.start for axis in box]


_RULES: dict[str, Callable[[_ShapedNode], Axes]] = {}


def _rule(names: str) -> Callable[[Callable[[_ShapedNode], Axes]], Callable[[_ShapedNode], Axes]]:
    def register(rule: Callable[[_ShapedNode], Axes]) -> Callable[[_ShapedNode], Axes]:
        _RULES.update({name if "." in name else f"aten.{name}": rule for name in names.split()})
        return rule

    return register


@_rule(
    "_to_copy prims.convert_element_type clone copy copy_ where prims.fma gradsan.pin "
    "full_like zeros_like ones_like"
)
def _pointwise(call: _ShapedNode) -> Axes:
    return call.plain(reads={slot: call.broadcast(slot) for slot in call.inputs})


@_rule("full zeros ones empty")
def _filled(call: _ShapedNode) -> Axes:
    node = call.node
    return call.plain(piece=lambda box, _: (node.target, (extents(box), *node.args[1:])))


@_rule("view reshape _unsafe_view squeeze unsqueeze alias detach")
def _reshape(call: _ShapedNode) -> Axes:
    return call.plain(
        reshapes=True, piece=lambda box, _: (aten.view.default, (Ref(0), extents(box)))
    )


@_rule("expand")
def _expand(call: _ShapedNode) -> Axes:
    return call.plain(
        reads={0: call.broadcast(0)},
        piece=lambda box, _: (aten.expand.default, (Ref(0), extents(box))),
    )


@_rule("permute t transpose")
def _permute(call: _ShapedNode) -> Axes:
    order = list(range(len(call.shape)))
    if call.node.op == "aten.permute":
        order = [order[axis] for axis in call.get("dims")]
    else:
        first, second = call.node.args[1:] or (0, -1)
        order[first], order[second] = order[second], order[first]
    return call.plain(reads={0: [order.index(axis) for axis in range(len(order))]})


def _start_of_slice(call: _ShapedNode) -> int:
    if (call.get("step") or 1) != 1:
        raise LookupError("the slice has gaps")
    return slice(call.get("start"), None).indices(call.inputs[0][call.dim()])[0]


@_rule("slice")
def _slice(call: _ShapedNode) -> Axes:
    return call.plain(
        reads=call.every(),
        offsets={0: {call.dim(): _start_of_slice(call)}},
        piece=lambda box, _: (aten.alias.default, (Ref(0),)),
    )


@_rule("slice_scatter")
def _slice_scatter(call: _ShapedNode) -> Axes:
    dim, start = call.dim(), _start_of_slice(call)

    def piece(box: Box, reads: Sequence[Box]) -> tuple[Any, Any]:
        first = max(start - box[dim].start, 0)
        return call.node.target, (Ref(0), Ref(1), dim, first, first + extents(reads[1])[dim])

    return call.plain(reads=call.every(), offsets={1: {dim: -start}}, piece=piece)


@_rule("cat")
def _cat(call: _ShapedNode) -> Axes:
    if any(len(shape) != len(call.shape) for shape in call.inputs.values()):
        raise LookupError("an empty input has another rank")
    dim, offsets, start = call.dim(), {}, 0
    for slot, shape in call.inputs.items():
        offsets[slot], start = {dim: -start}, start + shape[dim]
    return call.plain(reads=call.every(), offsets=offsets)


@_rule("constant_pad_nd")
def _pad(call: _ShapedNode) -> Axes:
    node, last = call.node, len(call.shape) - 1
    before = {last - k: int(amount) for k, amount in enumerate(call.get("pad")[::2])}

    def piece(box: Box, reads: Sequence[Box]) -> tuple[Any, Any]:
        amounts = []
        for axis, amount in before.items():
            missing = extents(box)[axis] - extents(reads[0])[axis]
            first = min(max(amount - box[axis].start, 0), missing)
            amounts += [first, missing - first]
        return node.target, (Ref(0), amounts, *node.args[2:])

    offsets = {0: {axis: -amount for axis, amount in before.items()}}
    return call.plain(reads=call.every(), offsets=offsets, piece=piece)


@_rule("select")
def _select(call: _ShapedNode) -> Axes:
    following: list[int | None] = list(range(len(call.shape)))
    following.insert(call.dim(), None)
    return call.plain(reads={0: following})


@_rule("select_scatter")
def _select_scatter(call: _ShapedNode) -> Axes:
    others = [axis for axis in range(len(call.shape)) if axis != call.dim()]
    return call.plain(reads=call.every() | {1: others}, uncut=[call.dim()])


@_rule(
    "gather scatter scatter_add cumsum _softmax _log_softmax _safe_softmax "
    "_softmax_backward_data _log_softmax_backward_data"
)
def _along_one_axis(call: _ShapedNode) -> Axes:
    dim = call.dim()
    following = [None if axis == dim else axis for axis in range(len(call.shape))]
    for shape in call.inputs.values():
        if (*shape[:dim], *shape[dim + 1 :]) != (*call.shape[:dim], *call.shape[dim + 1 :]):
            raise LookupError("an index covers only a part")
    return call.plain(reads=dict.fromkeys(call.inputs, following), uncut=[dim])


@_rule(
    "sum mean amax amin max min any argmax argmin prod var std var_mean logsumexp "
    "linalg_vector_norm prims.prepare_softmax_online"
)
def _reduction(call: _ShapedNode) -> Axes:
    source, dims = call.inputs[0], call.get("dim")
    dims = [dims] if isinstance(dims, int) else dims or range(len(source))
    reduced = {dim % len(source) for dim in dims}
    kind = call.node.op.removeprefix("aten.")
    in_parts = kind in ("sum", "mean", "amax", "amin") and len(source) + len(reduced) <= BOX_RANK
    axes, keeps = call.plain(combine=kind), len(call.shape) == len(source)
    following: list[int | None] = []
    for axis, size in enumerate(source):
        if axis not in reduced:
            following.append(axis if keeps else axis - sum(dim < axis for dim in reduced))
        else:
            following.append(len(axes.shape) if in_parts else None)
            axes.shape += (size,) * in_parts
    axes.reads = {0: following}
    axes.results = [range(axes.rank)] * len(call.node.shapes)
    return axes


@_rule("mm bmm addmm baddbmm")
def _product(call: _ShapedNode) -> Axes:
    *batch, rows, columns = range(len(call.shape))
    *bias, left, right = call.inputs
    # A bias would be added to each part of the sum.
    inner = None if bias else len(call.shape)
    reads = {slot: call.broadcast(slot) for slot in bias}
    axes = call.plain(reads=reads | {left: [*batch, rows, inner], right: [*batch, inner, columns]})
    axes.shape += () if bias else call.inputs[left][-1:]
    return axes


@_rule("embedding")
def _embedding(call: _ShapedNode) -> Axes:
    *places, features = range(len(call.shape))
    return call.plain(reads={0: [None, features], 1: places})


def _leading(call: _ShapedNode, *slots: int) -> Axes:
    """Along the axes before the first index, as in an interpolation and its derivative."""
    indices = call.get("indices")
    lead = len([*itertools.takewhile(lambda one: one is None, indices)])
    if not lead or None in indices[lead:]:
        raise LookupError("the indexed axes come first")
    if any(call.inputs[slot][:lead] != call.shape[:lead] for slot in slots):
        raise LookupError("the values are broadcast")
    reads = {k: [*range(lead), *[None] * (len(call.inputs[k]) - lead)] for k in slots}
    return call.plain(reads=reads, uncut=range(lead, len(call.shape)))


@_rule("index _unsafe_index")
def _index(call: _ShapedNode) -> Axes:
    return _leading(call, 0)


@_rule("index_put _unsafe_index_put")
def _put(call: _ShapedNode) -> Axes:
    indices, values = call.get("indices"), call.get("values").slot
    if indices[0] is not None:
        return _put_rows(call)
    indexed = [len(call.inputs[one.slot]) for one in indices if one]
    if len(call.inputs[values]) != len(call.shape) - len(indexed) + max(indexed):
        return _put_rows(call)  # The values are broadcast, or an index is a mask.
    return _leading(call, 0, values)


@_rule("_unsafe_masked_index_put_accumulate")
def _put_rows(call: _ShapedNode) -> Axes:
    """Along the last axis, if no index is for that one, as in the derivative of an embedding."""
    indices, values, last = call.get("indices"), call.get("values").slot, len(call.shape) - 1
    spanned = sum(max(len(call.inputs[i.slot]), 1) if i else 1 for i in indices)
    if len(indices) > last or (spanned > last and len(call.inputs[values]) <= spanned):
        raise LookupError("an index may be for the last axis")
    reads = {
        slot: [*[None] * (len(call.inputs[slot]) - 1), last]
        for slot in call.inputs.keys() - {one.slot for one in indices if one}
        if call.inputs[slot][-1:] == call.shape[-1:]
    }
    return call.plain(reads=reads, uncut=range(last))


@_rule(
    "convolution avg_pool2d avg_pool2d_backward max_pool2d_with_indices upsample_nearest2d "
    "max_pool2d_with_indices_backward prims._low_memory_max_pool_with_offsets "
    "prims._low_memory_max_pool_offsets_to_indices"
)
def _by_sample(call: _ShapedNode) -> Axes:
    first = [0, *[None] * (len(call.shape) - 1)]
    slots = [0] if call.node.op == "aten.convolution" else call.inputs
    return call.plain(
        reads=dict.fromkeys(slots, first),
        uncut=range(1, len(call.shape)),
        results=[first] * len(call.node.shapes),
    )


@_rule("convolution_backward")
def _convolution_backward(call: _ShapedNode) -> Axes:
    """The gradients of the weight and the bias are sums over the samples."""
    first = [0, *[None] * (len(call.inputs[0]) - 1)]
    return Axes(call.inputs[0][:1], 1, {0: first, 1: first}, results=[first, [], []])


@_rule(
    "_scaled_dot_product_cudnn_attention_backward _scaled_dot_product_flash_attention_backward "
    "_scaled_dot_product_efficient_attention_backward "
    "_scaled_dot_product_flash_attention_for_cpu_backward"
)
def _attention_backward(call: _ShapedNode) -> Axes:
    """By sample. A mask of dropout depends on the sample's place, and a bias may be shared."""
    batched = {slot: shape for slot, shape in call.inputs.items() if len(shape) > 2}
    if call.get("dropout_p") or any(shape[0] != call.shape[0] for shape in batched.values()):
        raise LookupError("the samples are not independent")
    if call.shape[0] == 1:
        raise LookupError("there is only one sample")
    reads = {slot: [0, *[None] * (len(shape) - 1)] for slot, shape in batched.items()}
    results = [[0]] * len(call.node.dtypes)
    return call.plain(reads=dict(reads), uncut=range(1, len(call.shape)), results=results)


def axes_of(node: Node, shape: Shape, inputs: dict[int, Shape]) -> Axes | None:
    """None if the node cannot be cut. `inputs` has the shape of each that is a tensor, by slot."""
    rule = _RULES.get(node.op, _pointwise if node.flags & Flag.POINTWISE else None)
    plain = node.kind <= Kind.ATTENTION or node.kind == Kind.MUTATION
    shapes = (shape, *inputs.values())
    if rule is None or not plain or any(0 in one or len(one) > BOX_RANK for one in shapes):
        return None
    try:
        axes = rule(_ShapedNode(node, shape, inputs))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None  # an overload, or an argument, that the rule is not for
    return axes if bool(axes.results) == bool(node.shapes) else None
