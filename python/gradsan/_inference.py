"""Statistics for step times and for convergence. The rules are in src/judge."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple

from gradsan._native import Error, function, raise_if


class _Timing(ctypes.Structure):
    _fields_ = (
        ("ratio", ctypes.c_double),
        ("low", ctypes.c_double),
        ("high", ctypes.c_double),
        ("measurable", ctypes.c_bool),
    )


class _Convergence(ctypes.Structure):
    _fields_ = (
        ("verdict", ctypes.c_char_p),
        ("effect", ctypes.c_double),
        ("low", ctypes.c_double),
        ("high", ctypes.c_double),
        ("yardstick", ctypes.c_double),
    )


_DOUBLES = ctypes.POINTER(ctypes.c_double)
_judge_timing = function(
    "gs_judge_timing",
    ctypes.c_bool,
    _DOUBLES,
    _DOUBLES,
    ctypes.c_size_t,
    ctypes.POINTER(_Timing),
    ctypes.POINTER(Error),
)
_judge_convergence = function("gs_judge_convergence", _Convergence, _DOUBLES, ctypes.c_size_t)


class Timing(NamedTuple):
    """The median ratio, its 95% interval, and whether that interval leaves out 1."""

    ratio: float
    interval: tuple[float, float]
    measurable: bool


class Convergence(NamedTuple):
    """`same`, `worse`, `better` or `undecided`. Figures are relative, and may not be finite."""

    verdict: str
    effect: float
    interval: tuple[float, float]
    yardstick: float


def step_time_ratio(baseline: Sequence[float], candidate: Sequence[float]) -> Timing:
    """Candidate over baseline, from interleaved pairs of times. An interval takes six pairs."""
    if len(baseline) != len(candidate):
        raise ValueError(f"cannot pair {len(baseline)} step times with {len(candidate)}")
    timing, error = _Timing(), Error()
    done = _judge_timing(_doubles(baseline), _doubles(candidate), len(baseline), timing, error)
    raise_if(not done, error)
    return Timing(timing.ratio, (timing.low, timing.high), timing.measurable)


def judge_convergence(
    initial: Sequence[float],
    eager: Sequence[float],
    perturbed: Sequence[float],
    candidate: Sequence[float],
) -> Convergence:
    """Judges `candidate` against `eager`. Each argument holds one held-out loss for each seed.

    `initial` is the loss before training and the others are final. `perturbed` is eager from
    weights that differ by one rounding. Five seeds usually decide; one decides only divergence.
    """
    if not len(initial) == len(eager) == len(perturbed) == len(candidate):
        raise ValueError("every arm needs one loss for each seed")
    seeds = zip(initial, eager, perturbed, candidate, strict=True)
    result = _judge_convergence(_doubles([loss for seed in seeds for loss in seed]), len(eager))
    interval = (result.low, result.high)
    return Convergence(result.verdict.decode(), result.effect, interval, result.yardstick)


def _doubles(values: Sequence[float]) -> "ctypes.Array[ctypes.c_double]":
    return (ctypes.c_double * len(values))(*values)
