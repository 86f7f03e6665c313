"""The binding to src/judge/measure.h: which measure a reproducer tests."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_double, c_int32

from gradsan.core.native import array, fields, function


class Measure(ctypes.Structure):
    """`gs_measure`."""

    _fields_ = fields((c_double, "error floor"), (c_int32, "summed"), (c_bool, "of_gradient"))


_DOUBLES = POINTER(c_double)
_choose = function("gs_choose_measure", c_int32, POINTER(Measure), c_int32, c_bool, _DOUBLES)


def choose_measure(measures: Sequence[Measure], *, insist: bool) -> tuple[int, float] | None:
    """The place of the measure that a reproducer should test, and its limit."""
    limit = c_double()
    index = _choose(array(Measure, measures), len(measures), insist, limit)
    return None if index < 0 else (index, limit.value)
