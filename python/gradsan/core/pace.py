"""The binding to src/judge/pace.h, which describes each call."""

import contextlib
import enum
import time
from collections.abc import Iterator
from ctypes import c_bool, c_double, c_int, c_int32, c_int64, c_void_p

from gradsan.core.native import Handle, function, method

Due = enum.IntEnum("Due", "NOTHING BOTH_PASSES BACKWARD SPARE", start=0)
Want = enum.IntEnum("Want", "VERDICT NONZERO CLOSER_LOOK", start=0)
Work = enum.IntEnum("Work", "FORWARD BACKWARD ONCE", start=0)
Expense = enum.IntEnum("Expense", "KERNELS STEPS SCANS OPERATORS UPDATES", start=0)


class Pace(Handle):
    """A `gs_pace`: the one budget of time of a watch. Its clock is `time.perf_counter`."""

    new = function("gs_pace_new", c_void_p, c_int64, c_int32, c_int32, c_double)
    free = function("gs_pace_free", None, c_void_p)
    add = method("gs_pace_add", c_int32, c_int32)
    due = method("gs_pace_due", c_int, c_int32, c_bool, c_int64, c_double)
    spend = method("gs_pace_spend", None, c_int32, c_int, c_double)
    want = method("gs_pace_want", None, c_int32, c_int, c_int64)
    drop = method("gs_pace_drop", None, c_int32, c_double, c_double)
    hurry = method("gs_pace_hurry", None, c_int32, c_bool)
    overhead = method("gs_pace_overhead", c_double)
    charge = method("gs_pace_charge", None, c_int, c_double, c_double)
    can_afford_at = method("gs_pace_can_afford", c_bool, c_int, c_double)

    def __init__(self, every: int | None, rank: int = 0, ranks: int = 1) -> None:
        self.every = every or 0
        super().__init__(self.every, rank, ranks, time.perf_counter())

    def can_afford(self, expense: Expense) -> bool:
        return bool(self.can_afford_at(expense, time.perf_counter()))

    @contextlib.contextmanager
    def charging(self, expense: Expense) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.charge(expense, time.perf_counter() - start, 0)
