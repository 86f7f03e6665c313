"""The binding to src/judge: the known cures, which to try next, and which to recommend."""

import ctypes
import enum
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32

from gradsan.core.judge import Verdict
from gradsan.core.native import ERROR, JSON, TEXT, array, fields, function

Effect = enum.IntEnum("Effect", "UNTRIED WORKS FAILS UNCLEAR", start=0)
Effort = enum.IntEnum("Effort", "REQUIRED FIRST SEVERAL ALL", start=0)


class Standing(ctypes.Structure):
    """`gs_cure`."""

    _fields_ = fields(
        (c_char_p, "mechanisms stages"),
        (c_bool, "required removes_stages keeps_inductor"),
        (c_int, "outcome"),
        (c_double, "ratio low high"),
    )


remedies = function("gs_remedies_json", JSON, ERROR)
remedy_named = function("gs_remedy_named_json", JSON, TEXT, ERROR)
_next = function("gs_next_cure", c_int32, POINTER(Standing), c_int32, c_char_p, c_char_p, c_int)
_recommend = function("gs_recommend_cure", c_int32, POINTER(Standing), c_int32)
_outcome = function("gs_outcome_of_cure", c_int, c_int)


def words(names: Iterable[str | None]) -> bytes:
    return " ".join(filter(None, names)).encode()


def effect_of(verdict: str) -> Effect:
    return Effect(_outcome(Verdict[verdict.upper()]))


def next_cure(
    cures: Sequence[Standing], mechanisms: bytes, stages: bytes, effort: Effort
) -> int | None:
    index = _next(array(Standing, cures), len(cures), mechanisms, stages, effort)
    return None if index < 0 else int(index)


def recommend(cures: Sequence[Standing]) -> int | None:
    index = _recommend(array(Standing, cures), len(cures))
    return None if index < 0 else int(index)
