"""The binding to src/judge/slopes.h, which describes each call."""

import ctypes
import math
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_void_p

from gradsan.core.judge import Trial
from gradsan.core.native import array, fields, function

SLOPE_RUNGS, FIRST_RUNG = 6, 2
SLOPES_SUSPECT = -2


class _Slopes(ctypes.Structure):
    """`gs_slopes`."""

    _fields_ = fields(
        (POINTER(c_double), "measured claimed"),
        (c_int32, "samples"),
        (c_int, "dtype precision"),
        (c_double, "least_floor"),
    )


class Response(ctypes.Structure):
    """`gs_response`."""

    _fields_ = fields((c_double, "small_norm large_norm small_moved large_moved"))


step_of = function("gs_slope_step", c_double, c_int, c_int32)
_next = function("gs_slopes_next", c_int32, POINTER(_Slopes))
_offer = function("gs_slopes_offer", None, POINTER(_Slopes), c_void_p, c_int32, c_int64)
_is_a_multiple = function("gs_slopes_are_a_multiple", c_bool, POINTER(_Slopes))
is_piecewise_constant = function("gs_is_piecewise_constant", c_bool, POINTER(Response))
cancellation_floor = function("gs_cancellation_floor", c_double, c_int, c_double, c_int64)
kernel_floor = function("gs_kernel_floor", c_double, c_double, c_double)


class Ladder:
    """The samples of one gradient. Each rung that is taken holds pairs: measured, and claimed."""

    def __init__(self, dtype: int, precision: int, least_floor: float) -> None:
        self._terms = (dtype, precision, least_floor)
        self.rungs: dict[int, list[tuple[float, float]]] = {}

    def _slopes(self) -> _Slopes:
        samples = max(map(len, self.rungs.values()), default=1)
        missing = [(math.nan, math.nan)] * samples
        pairs = [pair for rung in range(SLOPE_RUNGS) for pair in self.rungs.get(rung, missing)]
        return _Slopes(
            *(array(c_double, side) for side in zip(*pairs, strict=True)), samples, *self._terms
        )

    def next_rung(self) -> int:
        return int(_next(self._slopes()))

    @property
    def is_a_multiple(self) -> bool:
        return bool(_is_a_multiple(self._slopes()))

    def offer(self, trial: Trial, tensor: int, count: int) -> None:
        _offer(self._slopes(), trial.handle, tensor, count)
