"""The binding to the comparer of whole steps, which src/experiment/compare.h describes."""

import ctypes
import enum
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int32, c_int64, c_void_p

from gradsan.core.judge import Comparison, Label
from gradsan.core.native import ERROR, JSON, TEXT, Entry, array, fields, function, owned
from gradsan.core.stats import Stats

RunKind = enum.IntEnum(
    "RunKind", "REFERENCE CANDIDATE REPEAT CANDIDATE_REPEAT FLOAT64 KEEPING_CASTS POISONED", start=0
)
Cause = enum.IntEnum("Cause", "DIFFERS_FROM_EAGER STALE_CACHE SKIPPED_CAST", start=0)


class TensorDifference(ctypes.Structure):
    """`gs_tensor_difference`."""

    _fields_ = fields(
        (c_char_p, "key"),
        (c_int, "dtype"),
        (c_bool, "is_gradient is_measured"),
        (Stats, "stats"),
        (c_char_p, "mismatch quirk"),
        (c_void_p, "label"),
    )


class _EventDifference(ctypes.Structure):
    """`gs_event_difference`."""

    _fields_ = fields(
        (c_char_p, "process name source"),
        (c_int64, "step optimizer_step rank"),
        (c_bool, "is_in_both is_aligned has_gradients"),
        (c_int32, "count"),
        (POINTER(TensorDifference), "tensors"),
    )


class _Difference(ctypes.Structure):
    """`gs_difference`."""

    _fields_ = fields(
        (POINTER(_EventDifference), "events"), (c_int32, "count"), (c_bool, "has_failed")
    )


class Run(ctypes.Structure):
    """`gs_run`."""

    _fields_ = fields((c_int, "kind"), (c_int32, "move"), (c_bool, "moves_data"))


class Plan(ctypes.Structure):
    """`gs_comparer_plan`."""

    _fields_ = fields(
        (c_int, "precision"),
        (c_int32, "moves"),
        (c_bool, "confirms allocates rounds_on_purpose drifts needs_power"),
    )


class ComparedEvent(ctypes.Structure):
    """`gs_compared_event`."""

    _fields_ = fields(
        (c_int, "gap"), (c_void_p, "comparison casts quirks"), (c_int32, "gradients powerless")
    )


class Gaps(ctypes.Structure):
    """`gs_gaps`."""

    _fields_ = fields((c_bool, "blocks_pass is_misaligned"), (ctypes.c_char * 480, "sentence"))


_GIVEN = (POINTER(Plan), POINTER(_Difference))
_new = function("gs_comparer_new", c_void_p, *_GIVEN)
_free = function("gs_comparer_free", None, c_void_p)
_next = function("gs_comparer_next", c_bool, c_void_p, POINTER(Run), POINTER(Run))
_feed = function("gs_comparer_feed", None, c_void_p, POINTER(_Difference))
_event = function("gs_comparer_event", POINTER(ComparedEvent), c_void_p, c_int32)
_find_gaps = function("gs_find_gaps", None, c_void_p, *_GIVEN, TEXT, POINTER(Gaps))
cause_entry = function("gs_cause_json", JSON, c_int, ERROR)

Steps = Sequence[Mapping[Label, TensorDifference]]


def _difference_of(steps: Steps) -> _Difference:
    events = []
    for step, tensors in enumerate(steps):
        event = _EventDifference(b"", b"%d" % step, b"", step, step, -1, True, True, True)
        event.count, event.tensors = len(tensors), array(TensorDifference, [*tensors.values()])
        events.append(event)
    return _Difference(array(_EventDifference, events), len(events))


class Comparer:
    """Judges these steps. `between` gives the difference of two further runs, if it can."""

    def __init__(
        self, plan: Plan, steps: Steps, between: Callable[[Run, Run], Steps | None]
    ) -> None:
        self._plan, self._borrowed = plan, [_difference_of(steps)]
        self._handle = owned(self, _new(plan, self._borrowed[0]), _free)
        while _next(self._handle, value := Run(), reference := Run()):
            found = between(value, reference)
            self._borrowed += [] if found is None else [_difference_of(found)]
            _feed(self._handle, None if found is None else self._borrowed[-1])

    def event(self, step: int) -> ComparedEvent:
        return _event(self._handle, step).contents

    def gaps(self, against: str) -> Gaps:
        _find_gaps(self._handle, self._plan, self._borrowed[0], against, gaps := Gaps())
        return gaps


class JudgedComparison(Comparison):
    """One that a comparer has judged, and owns."""

    def __init__(self, comparer: Comparer, handle: int, labels: list[Entry]) -> None:
        self._owner, self.handle, self.labels = comparer, handle, labels
        self.judge()
