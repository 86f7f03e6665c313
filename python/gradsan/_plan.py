"""The binding to src/memory/plan.h, which describes each type."""

import ctypes
import enum
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_void_p
from typing import Any, NamedTuple

from gradsan._graph import Graph
from gradsan._memory import Room
from gradsan._native import Error, function, raise_if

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


class _Box(ctypes.Structure):
    _fields_ = (("start", c_int64 * BOX_RANK), ("stop", c_int64 * BOX_RANK))


class Value(ctypes.Structure):
    """`gs_value`."""

    _fields_ = (
        ("elements", c_int64),
        ("shape", c_int64 * BOX_RANK),
        ("rank", c_int32),
        ("axes", c_int32),
        ("uncut", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class Reading(ctypes.Structure):
    """`gs_reading`."""

    _fields_ = (("offset", c_int64 * BOX_RANK), ("axis", c_int32 * BOX_RANK))


class _Demand(ctypes.Structure):
    _fields_ = (
        ("values", POINTER(Value)),
        ("readings", POINTER(Reading)),
        ("roots", POINTER(c_int32)),
        ("root_count", c_int32),
        ("tracks", c_int32),
        ("wide_size", c_int32),
        ("budget", c_int64),
        ("limit", c_int64),
    )


class _Step(ctypes.Structure):
    _fields_ = (("action", ctypes.c_int), ("node", c_int32), ("first_box", c_int32))


class _Plan(ctypes.Structure):
    _fields_ = (
        ("steps", POINTER(_Step)),
        ("boxes", POINTER(_Box)),
        ("step_count", c_int32),
        ("box_count", c_int32),
        ("peak", c_int64),
        ("work", ctypes.c_double),
        ("plain", ctypes.c_bool),
    )


_plan = function("gs_plan_replay", POINTER(_Plan), c_void_p, POINTER(_Demand), POINTER(Error))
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
    tracks: int,
    wide_size: int,
    room: Room,
) -> Plan:
    """`values` is a C array, and so is `readings` unless it is None."""
    error, wanted = Error(), (c_int32 * len(roots))(*roots)
    demand = _Demand(
        values, readings, wanted, len(roots), tracks, wide_size, room.budget, room.limit
    )
    handle = _plan(graph.handle, demand, error)
    raise_if(not handle, error)
    try:
        plan = handle.contents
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
