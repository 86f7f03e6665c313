"""The binding to src/steps, whose headers describe each call."""

import ctypes
import enum
import functools
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_size_t, c_uint32, c_void_p

from gradsan.core.native import ERROR, JSON, TEXT, Handle, fields, function, method

PATIENCE_STEPS = 2048
Rule = enum.IntFlag(
    "Rule",
    "CLEARED CLIPPED FROZEN NARROW_SUM NO_GRADIENT NON_FINITE RECOMPUTED STALE UNCLEARED UNSYNCED",
)
Mark = enum.IntFlag("Mark", "FED HELD IN_GRAPH STARVED USED NEW_ORPHAN")


class StepCounter(ctypes.Structure):
    """`gs_step_counter`."""

    _fields_ = fields(
        (c_int64, "every steps passes all_passes finished_passes"),
        (c_uint32, "rules"),
        (c_bool, "has_optimizer has_heard_optimizer has_missed_passes is_due was_due"),
    )


class OptimizerHistory(ctypes.Structure):
    """`gs_optimizer_history`."""

    _fields_ = fields((c_int64, "steps passes repeats"))


class Leaf(ctypes.Structure):
    """`gs_leaf`."""

    _fields_ = fields((c_int64, "id version"), (c_bool, "is_parameter has_gradient"))


class DriftSigns(ctypes.Structure):
    """`gs_drift`."""

    _fields_ = fields(
        (c_bool, "is_sharded met_again was_edited step_communicates has_averager"),
        (c_bool, "may_be_local was_stopped"),
    )


_COUNTER, _SIGNS, _ARRAY = POINTER(StepCounter), POINTER(DriftSigns), (c_void_p, c_size_t)
# As with a `method`, several threads may share the counter.
_counting = functools.partial(function, holds_gil=True)
step_is_due = function("gs_step_is_due", c_bool, c_int64, c_int64)
current_step = _counting("gs_steps_current", c_int64, _COUNTER)
steps_seen = _counting("gs_steps_seen", c_int64, _COUNTER)
begin_pass = _counting("gs_steps_begin_pass", c_bool, _COUNTER, c_bool, c_bool)
count_update = _counting("gs_steps_on_update", c_bool, _COUNTER, POINTER(OptimizerHistory), c_bool)
miss_passes = _counting("gs_steps_miss_passes", JSON, _COUNTER, ERROR)
end_step = _counting("gs_steps_end_step", None, _COUNTER, c_bool)
checked_step = _counting("gs_steps_checked", JSON, _COUNTER, ERROR)
conclude_counting = _counting("gs_steps_conclude", JSON, _COUNTER, ERROR)

violation = function("gs_violation_json", JSON, c_int, c_int64, JSON, JSON, JSON, ERROR)
clipping_violation = function(
    "gs_clipping_violation", JSON, *[c_double] * 3, c_int64, JSON, JSON, ERROR
)
is_clipped = function("gs_is_clipped", c_bool, c_void_p, *_ARRAY, c_int)


class WeightHistory(Handle):
    """A `gs_weights`."""

    new, free = function("gs_weights_new", c_void_p), function("gs_weights_free", None, c_void_p)
    add = method("gs_weights_add", c_int32, JSON, ERROR)
    read = method("gs_weights_read", c_bool, c_int64, c_bool, c_void_p, *_ARRAY)
    has_turned = method("gs_weights_has_turned", c_bool, c_int32)
    violation = method("gs_weights_violation", JSON, c_int64, c_int64, JSON, JSON, ERROR)


class ParameterTable(Handle):
    """A `gs_reach`."""

    new, free = function("gs_reach_new", c_void_p), function("gs_reach_free", None, c_void_p)
    mark = method("gs_reach_mark", None, c_int, *_ARRAY)
    any = method("gs_reach_any", c_bool, c_int, *_ARRAY)
    on_leaves = method("gs_reach_on_leaves", c_bool, *_ARRAY)
    on_gradients = method("gs_reach_on_gradients", None, c_bool, *_ARRAY)
    on_move = method("gs_reach_on_move", None, c_int64)
    on_cut = method("gs_reach_on_cut", None, JSON, c_bool, *_ARRAY)
    add_orphan = method("gs_reach_add_orphan", None, c_int64, JSON, c_bool)
    add_starved = method("gs_reach_add_starved", None, c_int64, JSON, JSON, c_bool, c_bool)
    has_suspects = method("gs_reach_has_suspects", c_bool)
    wants_calls = method("gs_reach_wants_calls", c_bool)
    conclude = method("gs_reach_conclude", JSON, c_int64, c_bool, ERROR)


class Replica(Handle):
    """A `gs_replica`."""

    new, free = function("gs_replica_new", c_void_p), function("gs_replica_free", None, c_void_p)
    on_pass = method("gs_replica_on_pass", c_bool, JSON, c_bool, c_bool, ERROR)
    open = method("gs_replica_open", c_bool, TEXT, c_int64, c_int32, JSON, JSON, JSON, ERROR)
    questions = method("gs_replica_questions", JSON, ERROR)
    answer = method("gs_replica_answer", JSON, c_size_t, JSON, c_bool, ERROR)
    differs = method("gs_replica_differs", c_bool)
    is_waiting = method("gs_replica_is_waiting", c_bool)
    may_drift = method("gs_replica_may_drift", c_bool, c_bool, _SIGNS)
    can_judge = method("gs_replica_can_judge", c_bool, _SIGNS, c_int64)
    judge = method("gs_replica_judge", JSON, _SIGNS, ERROR)
