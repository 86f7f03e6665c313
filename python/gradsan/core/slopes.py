"""The binding to src/judge/slopes.h and ladder.h, which describe each call."""

import ctypes
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_void_p

from gradsan.core.native import ERROR, Handle, fields, function, method

SLOPE_RUNGS, FIRST_RUNG = 6, 2
SLOPES_SUSPECT = -2


class Response(ctypes.Structure):
    """`gs_response`."""

    _fields_ = fields((c_double, "small_norm large_norm small_moved large_moved"))


step_of = function("gs_slope_step", c_double, c_int, c_int32)
is_piecewise_constant = function("gs_is_piecewise_constant", c_bool, POINTER(Response))
cancellation_floor = function("gs_cancellation_floor", c_double, c_int, c_double, c_int64)
kernel_floor = function("gs_kernel_floor", c_double, c_double, c_double)


class Ladder(Handle):
    """A `gs_ladder`."""

    new = function("gs_ladder_new", c_void_p, c_int, c_int, c_double)
    free = function("gs_ladder_free", None, c_void_p)
    add = method("gs_ladder_add", c_bool, c_int32, c_double, c_double, ERROR)
    has = method("gs_ladder_has", c_bool, c_int32)
    height = method("gs_ladder_height", c_int32)
    next_rung = method("gs_ladder_next", c_int32)
    is_a_multiple = method("gs_ladder_is_a_multiple", c_bool)
    offer = method("gs_ladder_offer", None, c_void_p, c_int32, c_int64)
