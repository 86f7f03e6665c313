"""Cuts a part out of a straight-line program. The work is in src/search/cut.c."""

import ctypes
import enum
from collections.abc import Collection, Sequence
from ctypes import POINTER, c_bool, c_int64, c_void_p
from typing import Any

from gradsan.core.native import ERROR, array, fields, function

Role = enum.IntEnum("Role", "DROPPED INPUT INNER OUTPUT", start=0)


class _Read(ctypes.Structure):
    """`gs_read`."""

    _fields_ = fields((c_int64, "reader source"))


class _Steps(ctypes.Structure):
    """`gs_steps`."""

    _fields_ = fields(
        (c_int64, "count"),
        (POINTER(c_bool), "recorded"),
        (c_int64, "read_count"),
        (POINTER(_Read), "reads"),
    )


_order = function("gs_cut_order", c_bool, POINTER(_Steps), c_void_p, c_void_p, ERROR)
_cut = function("gs_cut", c_bool, POINTER(_Steps), c_void_p, c_void_p, ERROR)


class Dataflow:
    """For each step, the earlier ones that it reads, and whether its value was recorded."""

    def __init__(self, sources: Sequence[Sequence[int]], recorded: Sequence[bool]) -> None:
        reads = [(reader, one) for reader, read in enumerate(sources) for one in read]
        self._steps = _Steps(
            len(recorded), array(c_bool, recorded), len(reads), array(_Read, reads)
        )

    def order(self, suspects: Collection[int]) -> list[int]:
        """All steps, those nearest to a suspect first."""
        return self._call(_order, set(suspects), c_int64)

    def cut(self, wanted: Collection[int]) -> list[Role]:
        return [Role(role) for role in self._call(_cut, set(wanted), ctypes.c_uint8)]

    def _call(self, native: Any, chosen: set[int], result_type: Any) -> list[int]:
        results = (result_type * self._steps.count)()
        native(self._steps, array(c_bool, [n in chosen for n in range(len(results))]), results)
        return list(results)
