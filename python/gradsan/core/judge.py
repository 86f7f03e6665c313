"""The binding to src/judge: comparisons of tensors, their ledger, headroom and measures."""

import ctypes
import enum
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, cast

from gradsan.core.native import ERROR, JSON, TEXT, Entry, Handle, array, fields, function, method
from gradsan.core.stats import Stats, dtype_code


class Verdict(enum.IntEnum):
    """`gradsan_verdict`, and what a tensor has before it is compared."""

    UNSEEN = -1
    PASS = 0
    WARN = 1
    FAULT = 2
    INCONCLUSIVE = 3

    @property
    def is_wrong(self) -> bool:
        return self in (Verdict.WARN, Verdict.FAULT)


Floor = enum.IntEnum("Floor", "MEASURED SIMULATED OF_FLOAT64", start=0)
CoverageStatus = enum.IntEnum(
    "CoverageStatus",
    "TRUSTED JUDGED UNCHECKED OVERFLOW NOISE OPAQUE UNREPEATABLE TIME MEMORY FAILED UNRECORDED "
    "UNWATCHED",
    start=0,
)

Look = enum.IntEnum("Look", "QUICK FLOORS COPIES", start=0)
Sifting = enum.IntEnum("Sifting", "ENTER IGNORE DOUBT WAIT CONFIRM WARN", start=0)
KernelStatus = enum.IntEnum("KernelStatus", "MET JUDGED EXCUSED LEFT_OUT", start=0)


class Exposure(ctypes.Structure):
    """`gs_exposure`."""

    _fields_ = fields((c_double, "magnitude noise first_probe"))


class Probe(ctypes.Structure):
    """`gs_probe`."""

    _fields_ = fields((c_double, "noise error"))


_STATS = POINTER(Stats)
kernel_cause = function("gs_kernel_cause", JSON, TEXT, JSON, JSON, ERROR)
kernel_measure = function("gs_kernel_measure", c_char_p, TEXT)
misuse_cause = function("gs_misuse_cause", JSON, TEXT, JSON, ERROR)
likeliest_hazard = function("gs_likeliest_hazard", c_int32, JSON, c_bool)
tell_only_zeros = function("gs_tell_only_zeros", TEXT, JSON, ERROR)

_add = function("gs_comparison_add", c_int32, c_void_p, c_int, c_bool)
_copy = function("gs_comparison_copy", c_int32, c_void_p, c_void_p, c_int32)
_share_scale = function("gs_comparison_share_scale", None, c_void_p, c_void_p)
_sift = function("gs_screen_sift", None, c_void_p, c_void_p, c_bool, c_void_p)
_declare = function("gs_comparison_declare", None, c_void_p, c_int32, c_int, TEXT)
_judge = function("gs_comparison_judge", c_int, c_void_p, c_void_p)

_check = function("gs_ledger_check", None, c_void_p, TEXT, c_int32, c_bool, TEXT)
_cover = function("gs_ledger_cover", c_bool, c_void_p, c_int32, JSON, c_int, ERROR)
_enter = function("gs_ledger_enter", JSON, c_void_p, c_void_p, JSON, ERROR)
_enter_fact = function("gs_ledger_enter_fact", JSON, c_void_p, JSON, ERROR)
_report = function("gs_ledger_report", JSON, c_void_p, ERROR)

_EXPOSURE = POINTER(Exposure)
_exposure = function("gs_measure_exposure", None, c_int, c_void_p, c_size_t, c_bool, _EXPOSURE)
headroom = function("gs_headroom_json", JSON, c_int, _EXPOSURE, c_double, POINTER(Probe), ERROR)
second_probe = function("gs_second_probe", c_double, POINTER(Probe))
estimate_error = function("gs_estimate_error", c_double, POINTER(Probe), c_double)


class Label(NamedTuple):
    """How a report names a tensor. An `internal` one is reported only if it is wrong."""

    name: str
    kind: str
    internal: bool = False


class Comparison(Handle):
    """A `gs_comparison`, with a label for each tensor. Its header describes each call."""

    new = function("gs_comparison_new", c_void_p, c_int, c_int)
    free = function("gs_comparison_free", None, c_void_p)
    offer = method("gs_comparison_offer", None, c_int32, _STATS)
    widen = method("gs_comparison_widen", None, c_int32, _STATS)
    know = method("gs_comparison_know", None, c_int32, _STATS)
    is_clear = property(method("gs_comparison_is_clear", c_bool))
    tells = method("gs_comparison_tells", c_bool, c_int32)
    assume_floor = method("gs_comparison_assume_floor", None, c_int32, c_double)
    error = method("gs_comparison_error", c_double, c_int32)
    floor = method("gs_comparison_floor", c_double, c_int32)
    coverage = method("gs_comparison_coverage", JSON, JSON, c_bool, JSON, ERROR)

    def __init__(self, precision: int, *, floor: Floor = Floor.MEASURED) -> None:
        super().__init__(precision, floor)
        self._precision, self._floor = precision, floor
        self.labels: list[Entry] = []
        self.verdicts: list[Verdict] = []

    def add(self, label: Label, dtype: object, shape: Sequence[int]) -> int:
        index = int(_add(self.handle, dtype_code(dtype), label.kind == "gradient"))
        if index < 0:
            raise MemoryError
        self.labels.append({**label._asdict(), "shape": list(shape)})
        return index

    def share_scale(self, whole: "Comparison") -> None:
        _share_scale(self.handle, whole.handle)

    def part(self, tensors: Sequence[int]) -> "Comparison":
        """A comparison of just these, with their evidence."""
        part = Comparison(self._precision, floor=self._floor)
        part.share_scale(self)
        part.labels = [self.labels[tensor] for tensor in tensors]
        if -1 in [_copy(part.handle, self.handle, tensor) for tensor in tensors]:
            raise MemoryError
        return part

    def declare(self, tensor: int, note: str, verdict: Verdict = Verdict.FAULT) -> None:
        """A fault or a warning that needs no figures."""
        _declare(self.handle, tensor, verdict, note)

    def judge(self) -> Verdict:
        """The worst verdict. Each tensor's is left in `verdicts`."""
        verdicts = (ctypes.c_int8 * len(self.labels))()
        worst = Verdict(_judge(self.handle, verdicts))
        self.verdicts = [Verdict(verdict) for verdict in verdicts]
        return worst


class Screen(Handle):
    """A `gs_screen`. Its header describes each call."""

    new = function("gs_screen_new", c_void_p, c_int32, c_bool)
    free = function("gs_screen_free", None, c_void_p)
    look = property(method("gs_screen_look", c_int))
    is_waiting = property(method("gs_screen_is_waiting", c_bool))
    excuse = method("gs_screen_excuse", None, c_int32, c_double)
    confirm = method("gs_screen_confirm", None, c_int32, c_int, c_double)

    def sift(self, comparison: Comparison, *, is_quick: bool) -> dict[Sifting, list[int]]:
        """The gradients that are sifted each way."""
        siftings = (ctypes.c_int8 * len(comparison.labels))()
        _sift(self.handle, comparison.handle, is_quick, siftings)
        return {way: [k for k, one in enumerate(siftings) if one == way] for way in Sifting}


class Ledger(Handle):
    """A `gs_ledger`; the headers in src/ledger describe each call."""

    new = function("gs_ledger_new", c_void_p, TEXT, TEXT, ERROR)
    free = function("gs_ledger_free", None, c_void_p)
    note = method("gs_ledger_note", None, TEXT)
    mark_inconclusive = method("gs_ledger_mark_inconclusive", None, TEXT)
    self_test = method("gs_ledger_self_test", None, TEXT, TEXT)
    steps_seen = method("gs_ledger_steps_seen", None, c_int64)
    close_graphs = method("gs_ledger_close_graphs", JSON, JSON, ERROR)
    suffix = ""  # for the names of tensors, while a second program is entered

    def ran(self, name: str, graph: int | None, left_out: str | None = None) -> None:
        _check(self.handle, name, -1 if graph is None else graph, True, left_out or None)

    def skip(self, name: str, graph: int | None, reason: str) -> None:
        _check(self.handle, name, -1 if graph is None else graph, False, reason or None)

    def labels(self, labels: Iterable[Label]) -> list[Entry]:
        return [label._asdict() | {"name": label.name + self.suffix} for label in labels]

    def cover(self, graph: int | None, gradients: Iterable[Label], status: CoverageStatus) -> None:
        _cover(self.handle, -1 if graph is None else graph, self.labels(gradients), status)

    def enter(
        self, comparison: Comparison, check: str, against: str | None, **context: Any
    ) -> list[Entry]:
        """Judges and enters a comparison, and returns the findings that are new."""
        comparison.judge()
        labels = [label | {"name": label["name"] + self.suffix} for label in comparison.labels]
        context = {key: value for key, value in context.items() if value is not None}
        context |= {"check": check, "against": against, "tensors": labels}
        return _enter(self.handle, comparison.handle, context)

    def enter_fact(self, fact: Any, **context: Any) -> list[Entry]:
        """As src/ledger/facts.h has it. A named tuple's class has the name of its kind."""
        if isinstance(fact, tuple):
            context["fact"], fact = type(fact).__name__, cast(Any, fact)._asdict()
            context["gradients"] = self.labels(fact.get("gradients", ()))
        return _enter_fact(self.handle, fact | context)

    def report(self) -> Entry:
        return _report(self.handle)


def measure_exposure(dtype: object, address: int, count: int, exponential: bool) -> Exposure:
    """How much rounding to `dtype` disturbs a statistic of values like the doubles there."""
    exposure = Exposure()
    _exposure(dtype_code(dtype), address, count, exponential, exposure)
    return exposure


class Measure(ctypes.Structure):
    """`gs_measure`."""

    _fields_ = fields((c_double, "error floor"), (c_int32, "summed"), (c_bool, "of_gradient"))


_DOUBLES = POINTER(c_double)
_choose = function("gs_choose_measure", c_int32, POINTER(Measure), c_int32, c_bool, _DOUBLES)


def choose_measure(measures: Sequence[Measure], *, insist: bool) -> tuple[int, float] | None:
    """The place of the measure that a reproducer should test, and its limit."""
    limit = c_double()
    index = _choose(array(Measure, measures), len(measures), insist, limit)
    return None if index < 0 else (index, limit.value)
