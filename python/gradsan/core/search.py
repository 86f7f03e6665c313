"""Shrinks a subset or a size while a costly property holds. The searches are in src/search."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from gradsan.core.native import ERROR, function

_INT = ctypes.c_int64
_SEARCH = ctypes.c_void_p
_BUDGET_AND_ERROR = (_INT, ctypes.c_double, ERROR)

_subsets = function("gs_search_subsets", _SEARCH, _INT, *_BUDGET_AND_ERROR)
_sizes = function("gs_search_sizes", _SEARCH, _INT, _INT, *_BUDGET_AND_ERROR)
_next = function("gs_search_next", _INT, _SEARCH, ctypes.POINTER(_INT))
_answer = function("gs_search_answer", None, _SEARCH, ctypes.c_bool)
_best = function("gs_search_best", _INT, _SEARCH, ctypes.POINTER(_INT))
_finished = function("gs_search_finished", ctypes.c_bool, _SEARCH)
_free = function("gs_search_free", None, _SEARCH)


class Minimum(NamedTuple):
    """The best subset found, ascending. `minimal` is false if the budget ended the search."""

    items: list[int]
    minimal: bool


def minimise(
    count: int, holds: Callable[[list[int]], bool], *, probes: int, seconds: float
) -> Minimum:
    """A minimal subset of `range(count)` for which `holds`, given that it holds for all.

    Put the likeliest items first. `holds` gets each subset at most once, and never the whole set.
    It gets the empty one if the first item holds alone: a caller that knows that answer can give
    it without a probe. The result is the whole set or a subset that was seen to hold.
    """
    return _drive(_start(_subsets, count, probes=probes, seconds=seconds), count, holds)


def smallest(
    low: int, high: int, holds: Callable[[int], bool], *, probes: int, seconds: float
) -> int:
    """The smallest size in `low..high` for which `holds`, given that it holds for `high`.

    The result is `high` or a size that was seen to hold.
    """
    search = _start(_sizes, low, high, probes=probes, seconds=seconds)
    return _drive(search, 1, lambda sizes: holds(sizes[0])).items[0]


def _start(maker: Any, *bounds: int, probes: int, seconds: float) -> int:
    # Callers pass what is left of a shared budget, which the last probe may have overdrawn.
    return maker(*bounds, max(probes, 0), max(seconds, 0.0))


def _drive(search: int, room: int, holds: Callable[[list[int]], bool]) -> Minimum:
    try:
        values = (_INT * room)()
        while (length := _next(search, values)) >= 0:
            _answer(search, bool(holds(values[:length])))
        length = _best(search, values)
        return Minimum(values[:length], _finished(search))
    finally:
        _free(search)
