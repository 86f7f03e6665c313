"""The binding to src/operators, whose headers describe each call."""

import ctypes
import enum
import time
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p

from gradsan.core.native import ERROR, JSON, TEXT, Handle, array, fields, function, method
from gradsan.core.pace import Expense, Pace
from gradsan.core.stats import Stats

Round = enum.IntEnum("Round", "NONE WHOLE SLICE", start=0)


class Link(ctypes.Structure):
    """`gs_link`."""

    _fields_ = fields((c_int32, "status"), (c_double, "error floor"))


class Update(ctypes.Structure):
    """`gs_update`."""

    _fields_ = fields((Stats, "stats"), (c_double, "size lost"))


spread = function("gs_links_spread", c_bool, POINTER(Link), c_size_t, c_void_p, c_size_t, ERROR)
operator_cause = function("gs_operator_cause", JSON, TEXT, JSON, JSON, ERROR)
judge_update = function("gs_judge_update", None, c_void_p, c_size_t, c_int, POINTER(Update))
loses_much = function("gs_loses_much", c_bool, c_double, c_double)


class Turn(ctypes.Structure):
    """`gs_turn`."""

    _fields_ = fields((c_int64, "ticket"), (c_double, "seconds"))


class Rounds(Handle):
    """A `gs_rounds`, which charges its work to a pace. `place` gives the rank and the number of
    ranks, if there are several."""

    new = function("gs_rounds_new", c_void_p, c_int, c_int64)
    free = function("gs_rounds_free", None, c_void_p)
    begin_at = method("gs_rounds_begin", c_int, c_int64, c_double, c_bool)
    choose = method("gs_rounds_choose", None, c_void_p, c_size_t, c_int32, c_int32)
    admit = method("gs_rounds_admit", c_bool, POINTER(Turn))
    count = method("gs_rounds_spend", c_double, c_double, c_bool)
    can_afford_if = method("gs_rounds_can_afford", c_bool, c_bool)

    def __init__(
        self, pace: Pace, expense: Expense, place: Callable[[], tuple[int, int] | None]
    ) -> None:
        super().__init__(expense, pace.every)
        self._pace, self._expense, self._place = pace, expense, place
        self.step, self.kind = 0, int(Round.WHOLE)
        self._met: list[Turn] = []  # in this step
        self._last_met: list[Turn] = []

    def begin(self, step: int) -> None:
        """Does nothing if that step is under way."""
        if step != self.step:
            self._last_met, self._met = self._met or self._last_met, []
            can_afford = self._pace.can_afford(self._expense)
            self.step, self.kind = step, self.begin_at(step, time.perf_counter(), can_afford)
            if self.kind == Round.SLICE:
                turns = array(c_void_p, [*map(ctypes.addressof, self._last_met)])
                self.choose(turns, len(turns), *self._place() or (0, 1))

    def admits(self, turn: Turn) -> bool:
        self._met.append(turn)
        return bool(self.admit(turn))

    def spend(self, seconds: float, *, is_fixed: bool = False) -> None:
        self._pace.charge(self._expense, self.count(seconds, is_fixed), 0)

    def can_afford(self) -> bool:
        return bool(self.can_afford_if(self._pace.can_afford(self._expense)))
