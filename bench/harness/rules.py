"""The library's rules for step times and convergence, which only C calls in the product."""

import ctypes
import math
from ctypes import c_bool, c_char_p, c_double, c_size_t, c_void_p

from gradsan.core.native import ERROR, array, fields, function


class Timing(ctypes.Structure):
    _fields_ = fields((c_double, "ratio low high"), (c_bool, "measurable"))


class Convergence(ctypes.Structure):
    _fields_ = fields((c_char_p, "verdict"), (c_double, "effect low high yardstick"))


_time = function(
    "gs_judge_timing", c_bool, c_void_p, c_void_p, c_size_t, ctypes.POINTER(Timing), ERROR
)
_converge = function("gs_judge_convergence", Convergence, c_void_p, c_void_p, c_size_t)


def step_time_ratio(baseline, candidate):
    _time(array(c_double, baseline), array(c_double, candidate), len(baseline), timing := Timing())
    return timing


def convergence_verdict(seeds):
    """From each seed's first loss, and its last in the eager, perturbed and candidate arms."""
    rows = array(c_double * 5, [(*seed, math.nan) for seed in seeds])
    return _converge(rows, None, len(seeds)).verdict.decode()
