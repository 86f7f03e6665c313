"""The binding to src/judge/pace.h, which describes each call."""

import enum
import time
from ctypes import c_bool, c_double, c_int, c_int32, c_int64, c_void_p

from gradsan.core.native import function, owned

_GRAPH = (c_void_p, c_int32)
_new = function("gs_pace_new", c_void_p, c_int64, c_int32, c_int32)
_free = function("gs_pace_free", None, c_void_p)
_add = function("gs_pace_add", c_int32, *_GRAPH)
_due = function("gs_pace_due", c_int, *_GRAPH, c_bool, c_int64, c_double)
_spend = function("gs_pace_spend", None, *_GRAPH, c_int, c_double)
_want = function("gs_pace_want", None, *_GRAPH, c_int, c_int64)
_drop = function("gs_pace_drop", None, *_GRAPH, c_double, c_double)
_hurry = function("gs_pace_hurry", None, *_GRAPH, c_bool)
_overhead = function("gs_pace_overhead", c_double, c_void_p)


Due = enum.IntEnum("Due", "NOTHING BOTH_PASSES BACKWARD SPARE", start=0)
Want = enum.IntEnum("Want", "VERDICT NONZERO", start=0)
Work = enum.IntEnum("Work", "FORWARD BACKWARD ONCE", start=0)


class Pace:
    """A `gs_pace`."""

    def __init__(self, every: int | None, rank: int, ranks: int) -> None:
        self._handle = owned(self, _new(every or 0, rank, ranks), _free)

    def add(self, first_layer: int | None) -> int:
        if (number := int(_add(self._handle, -1 if first_layer is None else first_layer))) < 0:
            raise MemoryError
        return number

    def due(self, graph: int, step: int, *, trains: bool) -> Due:
        return Due(_due(self._handle, graph, trains, step, time.perf_counter()))

    def spend(self, graph: int, work: Work, seconds: float) -> None:
        _spend(self._handle, graph, work, seconds)

    def want(self, graph: int, want: Want, checks: int) -> None:
        _want(self._handle, graph, want, checks)

    def drop(self, graph: int, seconds: float) -> None:
        _drop(self._handle, graph, seconds, time.perf_counter())

    def hurry(self, graph: int, *, hurry: bool) -> None:
        _hurry(self._handle, graph, hurry)

    @property
    def overhead(self) -> float:
        return float(_overhead(self._handle))
