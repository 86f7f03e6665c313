"""Cuts a part out of a straight-line program. The work is in src/search/cut.c."""

import ctypes
import enum
from collections.abc import Collection, Sequence
from typing import Any

from gradsan._native import Error, function, raise_if

_INT = ctypes.c_int64


class Role(enum.IntEnum):
    """`gs_cut_role`."""

    DROPPED = 0
    INPUT = 1
    INNER = 2
    OUTPUT = 3


class _Steps(ctypes.Structure):
    _fields_ = (
        ("count", _INT),
        ("recorded", ctypes.POINTER(ctypes.c_bool)),
        ("read_count", _INT),
        ("reads", ctypes.POINTER(_INT)),
    )


_ARGUMENTS = (ctypes.POINTER(_Steps), ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(Error))
_order = function("gs_cut_order", ctypes.c_bool, *_ARGUMENTS)
_cut = function("gs_cut", ctypes.c_bool, *_ARGUMENTS)


class Dataflow:
    """For each step, the earlier ones that it reads, and whether its value was recorded."""

    def __init__(self, sources: Sequence[Sequence[int]], recorded: Sequence[bool]) -> None:
        pairs = [n for reader, read in enumerate(sources) for one in read for n in (reader, one)]
        flags = (ctypes.c_bool * len(recorded))(*recorded)
        self._steps = _Steps(len(recorded), flags, len(pairs) // 2, (_INT * len(pairs))(*pairs))

    def order(self, suspects: Collection[int]) -> list[int]:
        """All steps, those nearest to a suspect first."""
        return self._call(_order, suspects, _INT)

    def cut(self, wanted: Collection[int]) -> list[Role]:
        return [Role(role) for role in self._call(_cut, wanted, ctypes.c_uint8)]

    def _call(self, native: Any, chosen: Collection[int], result_type: Any) -> list[int]:
        count, error = self._steps.count, Error()
        flags, results = (ctypes.c_bool * count)(), (result_type * count)()
        for step in chosen:
            flags[step] = True
        raise_if(not native(self._steps, flags, results, error), error)
        return list(results)
