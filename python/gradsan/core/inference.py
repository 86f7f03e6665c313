"""The binding to src/judge's rules for step times, convergence and a reproducer's measure."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int32, c_size_t, c_void_p
from typing import Any, NamedTuple

from gradsan.core.native import ERROR, array, fields, function


class Timing(ctypes.Structure):
    """`gs_timing`."""

    _fields_ = fields((c_double, "ratio low high"), (c_bool, "measurable"))


class _Convergence(ctypes.Structure):
    """`gs_convergence`."""

    _fields_ = fields((c_char_p, "verdict"), (c_double, "effect low high yardstick"))


class Measure(ctypes.Structure):
    """`gs_measure`."""

    _fields_ = fields((c_double, "error floor"), (c_int32, "summed"), (c_bool, "of_gradient"))


_DOUBLES = POINTER(c_double)
_time = function(
    "gs_judge_launches", c_bool, _DOUBLES, _DOUBLES, c_size_t, c_size_t, POINTER(Timing), ERROR
)
_converge = function("gs_judge_convergence", _Convergence, c_void_p, c_void_p, c_size_t)
_needs_control = function("gs_convergence_needs_control", c_bool, c_void_p, c_double)
_choose = function("gs_choose_measure", c_int32, POINTER(Measure), c_int32, c_bool, _DOUBLES)


class Convergence(NamedTuple):
    """`same`, `worse`, `better` or `undecided`. Figures are relative, and may not be finite."""

    verdict: str
    effect: float
    interval: tuple[float, float]
    yardstick: float


def step_time_ratio(
    baseline: Sequence[float], candidate: Sequence[float], launches: int = 1
) -> Timing:
    """Candidate over baseline, from interleaved pairs of times. An interval takes six pairs."""
    if len(baseline) != len(candidate):
        raise ValueError(f"cannot pair {len(baseline)} step times with {len(candidate)}")
    timing = Timing()
    _time(array(c_double, baseline), array(c_double, candidate), len(baseline), launches, timing)
    return timing


def _seed_losses(seeds: Sequence[Sequence[float]]) -> "ctypes.Array[Any]":
    """`gs_seed_losses`, whose control may be left out."""
    return array(c_double * 5, [(*seed, math.nan)[:5] for seed in seeds])


def judge_convergence(
    seeds: Sequence[Sequence[float]], unrounded: Sequence[Sequence[float]] | None = None
) -> Convergence:
    """From each seed's held-out loss at the start, and then at the end of the eager arm, of the
    perturbed one, of the candidate and, if there is one, of the control. `unrounded` has the same
    weights' losses without rounding. Five seeds usually decide; one decides only divergence."""
    if unrounded is not None and len(unrounded) != len(seeds):
        raise ValueError(f"cannot pair the losses of {len(seeds)} seeds with {len(unrounded)}")
    second = None if unrounded is None else _seed_losses(unrounded)
    result = _converge(_seed_losses(seeds), second, len(seeds))
    interval = (result.low, result.high)
    return Convergence(result.verdict.decode(), result.effect, interval, result.yardstick)


def needs_control(seed: Sequence[float], unrounded_eager: float) -> bool:
    """Whether training this seed without rounding could change the verdict."""
    return bool(_needs_control(_seed_losses([seed]), unrounded_eager))


def choose_measure(measures: Sequence[Measure], *, insist: bool) -> tuple[int, float] | None:
    """The place of the measure that a reproducer should test, and its limit."""
    limit = c_double()
    index = _choose(array(Measure, measures), len(measures), insist, limit)
    return None if index < 0 else (index, limit.value)
