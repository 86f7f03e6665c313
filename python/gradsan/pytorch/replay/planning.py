"""Describes one replay to the planner, and turns its plan into steps that are quick to take."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from gradsan.core.graph import NONE, Kind, Role
from gradsan.core.memory import Room
from gradsan.core.plan import BOX_RANK, Action, Box, Plan, Reading, Trait, Value, plan_replay
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.graph.node import Node, Symbols, resolve
from gradsan.pytorch.replay.axes import Axes, Shape, axes_of, extents
from gradsan.pytorch.replay.rounding import Rounding

_MOST_KEPT = 20
# Their kernels may exist on one kind of device only.
_BOUND_TO_DEVICE = (Kind.ATTENTION, Kind.NATIVE, Kind.SUBGRAPH, Kind.RANDOM, Kind.SEEDED)


class Read(NamedTuple):
    """What a piece takes of one input."""

    node: int
    of_piece: bool  # or else of the whole value
    within: Box | None  # that piece or value; None for all of it
    box: Box  # in the whole value


class Cut(NamedTuple):
    """A step's part of its node's value."""

    box: Box  # with the axes that are summed over
    axes: Axes | None = None
    reads: Sequence[Read] = ()
    within: Box | None = None  # where the box lies in the piece, if that is larger
    is_part_of_a_sum: bool = False


Step = tuple[Action, Node, Any]


def _shapes_in(node: Node, symbols: Symbols) -> list[Shape] | None:
    try:
        return [tuple([resolve(n, symbols) for n in one]) for one in node.shapes or [node.shape]]
    except LookupError:
        return None


def _relative(box: Box, outer: Box) -> Box | None:
    if box == outer:
        return None
    pairs = zip(box, outer, strict=True)
    return tuple(slice(own.start - at.start, own.stop - at.start) for own, at in pairs)


def _sums_in_parts(box: Box, axes: Axes) -> bool:
    return tuple(extents(box))[axes.rank :] != axes.shape[axes.rank :]


def _compared_for_ties(joint: Joint) -> set[int]:
    """A value must equal its own maximum somewhere, but pieces that are cut differently may round
    differently. So it is made only once."""
    compared = set()
    for mask in joint.analysis.having(Role.TIE_MASK):
        for node in map(joint.nodes.__getitem__, joint.nodes[mask].inputs):
            while node.kind in (Kind.RESHAPE, Kind.VIEW, Kind.CAST) and len(node.inputs) == 1:
                node = joint.nodes[node.inputs[0]]
            compared.add(node.index)
    return compared


class _Planning:
    def __init__(
        self, joint: Joint, symbols: Symbols, traits: Mapping[int, int], natives: Collection[int]
    ) -> None:
        self._nodes = joint.nodes
        self.values = (Value * len(joint.nodes))()
        self._shapes: dict[int, Shape] = {}  # of the tensors, and of the first of several
        self._axes: dict[int, Axes] = {}
        compared = _compared_for_ties(joint)
        for node, value in zip(joint.nodes, self.values, strict=True):
            shapes = _shapes_in(node, symbols) if node.dtype is not None else None
            portable = node.kind not in _BOUND_TO_DEVICE or (
                node.callees.taped and not node.callees.kernel
            )
            value.elements = sum(map(math.prod, shapes)) if shapes else node.elements
            value.flags = (
                traits.get(node.index, 0)
                | Trait.PORTABLE * bool(portable)
                | Trait.WHOLE * (node.index in compared)
                | Trait.NATIVE * (node.index in natives)
                | Trait.SEVERAL * isinstance(node.dtypes, list)
            )
            if shapes and len(shapes[0]) <= BOX_RANK:
                self._shapes[node.index] = shapes[0]

    def describe_axes(self) -> Any:
        """Fills in how each value can be cut, and returns the readings."""
        firsts = [0, *itertools.accumulate(len(node.inputs) for node in self._nodes)]
        readings = (Reading * (firsts[-1] + 1))()
        for node, value, first in zip(self._nodes, self.values, firsts, strict=False):
            axes = self._axes_of(node)
            shape = axes.shape if axes else self._shapes.get(node.index, ())
            value.shape[: len(shape)], value.axes = shape, len(shape)
            value.rank = axes.rank if axes else len(shape)
            if axes is None:
                continue
            self._axes[node.index] = axes
            value.uncut = sum(1 << axis for axis in axes.uncut)
            value.flags |= Trait.CUTTABLE | Trait.RESHAPES * axes.reshapes
            for slot, reading in enumerate(readings[first : first + len(node.inputs)]):
                following = [NONE if axis is None else axis for axis in axes.reads.get(slot, ())]
                reading.axis[:] = following + [NONE] * (BOX_RANK - len(following))
                for axis, offset in axes.offsets.get(slot, {}).items():
                    reading.offset[axis] = offset
        return readings

    def _axes_of(self, node: Node) -> Axes | None:
        tensors = {k: i for k, i in enumerate(node.inputs) if self._nodes[i].kind != Kind.SYMBOL}
        if any(index not in self._shapes for index in (node.index, *tensors.values())):
            return None
        inputs = {slot: self._shapes[index] for slot, index in tensors.items()}
        return axes_of(node, self._shapes[node.index], inputs)

    def translate(self, plan: Plan) -> list[Step]:
        pieces: dict[int, Box] = {}
        steps: list[Step] = []
        for action, index, boxes in plan.steps:
            node, cut = self._nodes[index], None
            if action == Action.DROP:
                del pieces[index]
            elif boxes:
                rank, axes = self.values[index].rank, self._axes.get(index)
                cut = Cut(boxes[0][: rank if action == Action.FETCH else self.values[index].axes])
                if action == Action.PIECE and axes is not None:
                    pairs = zip(node.inputs, boxes[1:], strict=True)
                    reads = [self._read(source, box, pieces) for source, box in pairs]
                    node = axes.node_for(node, cut.box[:rank], [read.box for read in reads])
                    cut = Cut(cut.box, axes, reads, None, _sums_in_parts(cut.box, axes))
                elif action != Action.FETCH:
                    cut = Cut(cut.box, axes, within=_relative(cut.box[:rank], pieces[index]))
                pieces.setdefault(index, cut.box[:rank])
            steps.append((action, node, cut))
        return steps

    def _read(self, source: int, box: Box, pieces: Mapping[int, Box]) -> Read:
        value = self.values[source]
        whole = tuple(slice(0, size) for size in value.shape[: value.rank])
        box = box[: value.rank]
        return Read(source, source in pieces, _relative(box, pieces.get(source, whole)), box)


class NoRoomError(Exception):
    """A replay would cost more in this room than copies that let it wait for more."""


def steps_of(
    rounding: Rounding, traits: Mapping[int, int], roots: Sequence[int], room: Room, or_copy: int
) -> list[Step]:
    """`traits` says which nodes are given, and where. `or_copy` is as in a `gs_demand`."""
    joint, symbols, rounded = rounding.joint, rounding.symbols, rounding.lone_rounded
    shape = (len(rounding.tracks), rounding.wide.itemsize)
    key = (
        frozenset(symbols.items()),
        frozenset(traits.items()),
        tuple(roots),
        shape,
        rounded,
        or_copy,
    )
    known = joint.plans.pop(key, None)
    # A plan serves again if it fits, unless it was made for much less room.
    if known is None or not known[1] <= room.budget <= known[2]:
        given = [k for k, own in traits.items() if own in (Trait.ON_DEVICE, Trait.ON_HOST)]
        natives = () if rounded is None else rounding.natives(given)
        planning = _Planning(joint, symbols, traits, natives)
        plan = plan_replay(joint.graph, planning.values, None, roots, shape, room, or_copy)
        if plan is None or not plan.plain or plan.peak > room.budget:
            readings = planning.describe_axes()
            plan = plan_replay(joint.graph, planning.values, readings, roots, shape, room, or_copy)
        if plan is None:
            raise NoRoomError
        most = math.inf if plan.plain else 1.5 * room.budget
        known = (planning.translate(plan), min(plan.peak, room.budget), most)
    joint.plans[key] = known
    if len(joint.plans) > _MOST_KEPT:
        del joint.plans[next(iter(joint.plans))]
    return known[0]
