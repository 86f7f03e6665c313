"""The binding to src/judge/steps.h and replicas.h, which describe each call."""

import ctypes
import enum
from ctypes import POINTER, c_bool, c_double, c_int, c_int64

from gradsan.core.native import ERROR, JSON, fields, function

PATIENCE_STEPS = 2048
Reach = enum.IntEnum("Reach", "IDLE CUT_OFF STALE", start=0)


class Starvation(ctypes.Structure):
    """`gs_starvation`."""

    _fields_ = fields((c_bool, "is_used is_stray has_orphans"))


class DriftSigns(ctypes.Structure):
    """`gs_drift`."""

    _fields_ = fields(
        (c_bool, "is_sharded met_again was_edited step_communicates has_averager"),
        (c_bool, "may_be_local was_stopped"),
    )


DriftOutcome = enum.IntEnum("DriftOutcome", "FAULT AVERAGED MAY_BE_AVERAGED CUT_SHORT", start=0)

step_is_due = function("gs_step_is_due", c_bool, c_int64, c_int64)
can_afford = function("gs_checks_can_afford", c_bool, c_double, c_double)
can_afford_scans = function("gs_scans_can_afford", c_bool, *[c_double] * 3)
share_left_by_clipping = function("gs_share_left_by_clipping", c_double, *[c_double] * 3)
judge_starvation = function("gs_judge_starvation", c_int, POINTER(Starvation))
compare_replicas = function("gs_replicas_compare_json", JSON, JSON, JSON, ERROR)
drift_patience = function("gs_drift_patience", c_int64, POINTER(DriftSigns))
judge_drift = function("gs_judge_drift", c_int, POINTER(DriftSigns))
