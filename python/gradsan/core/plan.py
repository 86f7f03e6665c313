"""The binding to src/memory/plan.h, which describes each type."""

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_void_p
from typing import Any, NamedTuple

from gradsan.core.graph import Graph
from gradsan.core.memory import Room
from gradsan.core.native import ERROR, array, fields, function

BOX_RANK = 8

# A range on each axis, which can index a tensor.
Box = tuple[slice, ...]

Action = enum.IntEnum(
    "Action",
    "RUN FREE LOAD YIELD STORE RUN_ON_HOST FETCH PIECE DROP YIELD_PIECE WRITE WRITE_TO_HOST CLOSE",
    start=0,
)


class Trait:
    """The bits of `gs_value.flags`."""

    ON_DEVICE = 1 << 0
    ON_HOST = 1 << 1
    JUDGED = 1 << 2
    PORTABLE = 1 << 3
    CUTTABLE = 1 << 4
    RESHAPES = 1 << 5
    SEVERAL = 1 << 6
    WHOLE = 1 << 7
    NATIVE = 1 << 8


class _Box(ctypes.Structure):
    """`gs_box`."""

    _fields_ = fields((c_int64 * BOX_RANK, "start stop"))


class Value(ctypes.Structure):
    """`gs_value`."""

    _fields_ = fields(
        (c_int64, "elements"),
        (c_int64 * BOX_RANK, "shape"),
        (c_int32, "rank axes"),
        (ctypes.c_uint32, "uncut flags"),
    )


class Reading(ctypes.Structure):
    """`gs_reading`."""

    _fields_ = fields((c_int64 * BOX_RANK, "offset"), (c_int32 * BOX_RANK, "axis"))


class _Demand(ctypes.Structure):
    """`gs_demand`."""

    _fields_ = fields(
        (POINTER(Value), "values"),
        (POINTER(Reading), "readings"),
        (POINTER(c_int32), "roots"),
        (c_int32, "root_count tracks wide_size"),
        (c_int64, "budget limit or_copy"),
    )


class _Step(ctypes.Structure):
    """`gs_step`."""

    _fields_ = fields((ctypes.c_int, "action"), (c_int32, "node first_box"))


class _Plan(ctypes.Structure):
    """`gs_plan`."""

    _fields_ = fields(
        (POINTER(_Step), "steps"),
        (POINTER(_Box), "boxes"),
        (c_int32, "step_count box_count"),
        (c_int64, "peak"),
        (ctypes.c_double, "work"),
        (ctypes.c_bool, "plain refused"),
    )


_plan = function("gs_plan_replay", POINTER(_Plan), c_void_p, POINTER(_Demand), ERROR)
_free = function("gs_plan_free", None, POINTER(_Plan))
_ACTIONS = list(Action)


class Plan(NamedTuple):
    """Each step is an action, its node and its boxes. Every box has BOX_RANK axes."""

    steps: list[tuple[Action, int, list[Box]]]
    peak: int
    plain: bool


def plan_replay(
    graph: Graph,
    values: Any,
    readings: Any,
    roots: Sequence[int],
    shape: Sequence[int],
    room: Room,
    or_copy: int,
) -> Plan | None:
    """`values` is a C array, and so is `readings` unless it is None. The replay's `shape` is its
    number of tracks and the size of its floats. Returns None if the plan is refused."""
    numbers = (len(roots), *shape, room.budget, room.limit, or_copy)
    handle = _plan(graph.handle, _Demand(values, readings, array(c_int32, roots), *numbers))
    try:
        plan = handle.contents
        if plan.refused:
            return None
        boxes = [tuple(map(slice, box.start, box.stop)) for box in plan.boxes[: plan.box_count]]
        steps = plan.steps[: plan.step_count]
        ends = [*(step.first_box for step in steps[1:]), plan.box_count]
        listed = [
            (_ACTIONS[step.action], step.node, boxes[step.first_box : end])
            for step, end in zip(steps, ends, strict=False)
        ]
        return Plan(listed, plan.peak, plan.plain)
    finally:
        _free(handle)
