"""The binding to src/judge/cures.h: which cure to try next, and which to recommend."""

import ctypes
import enum
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32

from gradsan._native import function


class Effect(enum.IntEnum):
    """`gs_cure_outcome`."""

    UNTRIED = 0
    WORKS = 1
    FAILS = 2
    UNCLEAR = 3


class Effort(enum.IntEnum):
    """`gs_effort`."""

    REQUIRED = 0
    FIRST = 1
    SEVERAL = 2
    ALL = 3


class Standing(ctypes.Structure):
    """`gs_cure`."""

    _fields_ = (
        ("mechanisms", c_char_p),
        ("stages", c_char_p),
        ("required", c_bool),
        ("removes_stages", c_bool),
        ("keeps_inductor", c_bool),
        ("outcome", c_int),
        ("ratio", c_double),
        ("low", c_double),
        ("high", c_double),
    )


_CURES = (POINTER(Standing), c_int32)
_next = function("gs_next_cure", c_int32, *_CURES, c_char_p, c_char_p, c_int)
_recommend = function("gs_recommend_cure", c_int32, *_CURES)


def words(names: Iterable[str | None]) -> bytes:
    return " ".join(filter(None, names)).encode()


def next_cure(
    cures: Sequence[Standing], mechanisms: bytes, stages: bytes, effort: Effort
) -> int | None:
    index = _next((Standing * len(cures))(*cures), len(cures), mechanisms, stages, effort)
    return None if index < 0 else int(index)


def recommend(cures: Sequence[Standing]) -> int | None:
    index = _recommend((Standing * len(cures))(*cures), len(cures))
    return None if index < 0 else int(index)
