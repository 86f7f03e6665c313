"""The binding to src/judge: trials of tensors, the ledger that gathers them, and headroom."""

import ctypes
import enum
from collections.abc import Iterable, Sequence
from ctypes import POINTER, c_bool, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple, cast

from gradsan.core.native import ERROR, JSON, TEXT, Entry, array, fields, function, owned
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
Fate = enum.IntEnum(
    "Fate",
    "TRUSTED JUDGED UNCHECKED OVERFLOW NOISE UNREPEATABLE TIME MEMORY FAILED UNRECORDED UNWATCHED",
    start=0,
)

KernelStanding = enum.IntEnum("KernelStanding", "MET JUDGED TRUSTED", start=0)


class Exposure(ctypes.Structure):
    """`gs_exposure`."""

    _fields_ = fields((c_double, "magnitude noise first_probe"))


class Probe(ctypes.Structure):
    """`gs_probe`."""

    _fields_ = fields((c_double, "noise error"))


_TENSOR = (c_void_p, c_int32)
_new_trial = function("gs_trial_new", c_void_p, c_int, c_int)
_free_trial = function("gs_trial_free", None, c_void_p)
_add = function("gs_trial_add", c_int32, c_void_p, c_int, c_bool)
_offer = function("gs_trial_offer", None, *_TENSOR, POINTER(Stats))
_widen = function("gs_trial_widen", None, *_TENSOR, POINTER(Stats))
_know = function("gs_trial_know", None, *_TENSOR, POINTER(Stats))
_declare = function("gs_trial_declare", None, *_TENSOR, c_int, TEXT)
_judge = function("gs_trial_judge", c_int, c_void_p, c_void_p)
_is_clear = function("gs_trial_is_clear", c_bool, c_void_p)
_tells = function("gs_trial_tells", c_bool, *_TENSOR)
_assume_floor = function("gs_trial_assume_floor", None, *_TENSOR, c_double)
_error = function("gs_trial_error", c_double, *_TENSOR)
_floor = function("gs_trial_floor", c_double, *_TENSOR)

_new_ledger = function("gs_ledger_new", c_void_p, TEXT, TEXT, ERROR)
_free_ledger = function("gs_ledger_free", None, c_void_p)
_note = function("gs_ledger_note", None, c_void_p, TEXT)
_doubt = function("gs_ledger_doubt", None, c_void_p, TEXT)
_check = function("gs_ledger_check", None, c_void_p, TEXT, c_int32, c_bool, TEXT)
_account = function("gs_ledger_account", c_bool, c_void_p, c_int32, JSON, c_int, ERROR)
_steps_seen = function("gs_ledger_steps_seen", None, c_void_p, c_int64)
_enter = function("gs_ledger_enter", JSON, c_void_p, c_void_p, JSON, ERROR)
_enter_fact = function("gs_ledger_enter_fact", JSON, c_void_p, JSON, ERROR)
_report = function("gs_ledger_report", JSON, c_void_p, ERROR)

_EXPOSURE = POINTER(Exposure)
_exposure = function("gs_measure_exposure", None, c_int, c_void_p, c_size_t, c_bool, _EXPOSURE)
_ruinous = function("gs_ruinous_magnitude", c_double, c_int, _EXPOSURE, c_double, POINTER(Probe))
second_probe = function("gs_second_probe", c_double, POINTER(Probe))
estimate_error = function("gs_estimate_error", c_double, POINTER(Probe), c_double)
_is_short = function("gs_headroom_is_short", c_bool, c_double, c_double)


class Label(NamedTuple):
    """How a report names a tensor. An `internal` one is reported only if it is wrong."""

    name: str
    kind: str
    internal: bool = False


class Trial:
    """A `gs_trial`, with a label for each tensor."""

    def __init__(self, precision: int, *, floor: Floor = Floor.MEASURED) -> None:
        self.handle = owned(self, _new_trial(precision, floor), _free_trial)
        self.labels: list[Entry] = []
        self.verdicts: list[Verdict] = []
        self.with_nan: set[int] = set()  # the tensors that hold one

    def add(self, label: Label, dtype: object, shape: Sequence[int]) -> int:
        index = int(_add(self.handle, dtype_code(dtype), label.kind == "gradient"))
        if index < 0:
            raise MemoryError
        self.labels.append({**label._asdict(), "shape": list(shape)})
        return index

    def offer(self, tensor: int, stats: Stats) -> None:
        """The tensor against one more reference. The closest counts."""
        _offer(self.handle, tensor, stats)
        if stats.nan:
            self.with_nan.add(tensor)

    def widen(self, tensor: int, stats: Stats) -> None:
        """One more sample of the floor. The widest counts."""
        _widen(self.handle, tensor, stats)

    def know(self, tensor: int, stats: Stats) -> None:
        """Its exact value against the reference."""
        _know(self.handle, tensor, stats)

    def declare(self, tensor: int, note: str, verdict: Verdict = Verdict.FAULT) -> None:
        """A fault or a warning that needs no figures."""
        _declare(self.handle, tensor, verdict, note)

    def judge(self) -> Verdict:
        """The worst verdict. Each tensor's is left in `verdicts`."""
        verdicts = (ctypes.c_int8 * len(self.labels))()
        worst = Verdict(_judge(self.handle, verdicts))
        self.verdicts = [Verdict(verdict) for verdict in verdicts]
        return worst

    @property
    def is_clear(self) -> bool:
        return bool(_is_clear(self.handle))

    def tells(self, tensor: int) -> bool:
        return bool(_tells(self.handle, tensor))

    def assume_floor(self, tensor: int, floor: float) -> None:
        _assume_floor(self.handle, tensor, floor)

    def error(self, tensor: int) -> float:
        return float(_error(self.handle, tensor))

    def floor(self, tensor: int) -> float:
        return float(_floor(self.handle, tensor))


class Ledger:
    """A `gs_ledger`; src/ledger/ledger.h describes each call."""

    def __init__(self, command: str, subject: str) -> None:
        self._handle = owned(self, _new_ledger(command, subject), _free_ledger)
        self.suffix = ""  # for the names of tensors, while a second program is entered

    def note(self, sentence: str) -> None:
        _note(self._handle, sentence)

    def doubt(self, reason: str) -> None:
        _doubt(self._handle, reason)

    def ran(self, name: str, graph: int | None, left_out: str | None = None) -> None:
        _check(self._handle, name, -1 if graph is None else graph, True, left_out or None)

    def skip(self, name: str, graph: int | None, reason: str) -> None:
        _check(self._handle, name, -1 if graph is None else graph, False, reason or None)

    def _labels(self, labels: Iterable[Label]) -> list[Entry]:
        return [label._asdict() | {"name": label.name + self.suffix} for label in labels]

    def account(self, graph: int | None, gradients: Iterable[Label], fate: Fate) -> None:
        _account(self._handle, -1 if graph is None else graph, self._labels(gradients), fate)

    def steps_seen(self, count: int) -> None:
        _steps_seen(self._handle, count)

    def enter(self, trial: Trial, check: str, against: str | None, **context: Any) -> list[Entry]:
        """Judges and enters a trial, and returns the findings that are new."""
        trial.judge()
        labels = [label | {"name": label["name"] + self.suffix} for label in trial.labels]
        context = {key: value for key, value in context.items() if value is not None}
        context |= {"check": check, "against": against, "tensors": labels}
        return _enter(self._handle, trial.handle, context)

    def enter_fact(self, fact: Any, **context: Any) -> list[Entry]:
        """As src/ledger/facts.h has it. A named tuple's class has the name of its kind."""
        if isinstance(fact, tuple):
            context["fact"], fact = type(fact).__name__, cast(Any, fact)._asdict()
            context["gradients"] = self._labels(fact.get("gradients", ()))
        return _enter_fact(self._handle, fact | context)

    def report(self) -> Entry:
        return _report(self._handle)


def measure_exposure(dtype: object, sample: Sequence[float], exponential: bool) -> Exposure:
    """How much rounding to `dtype` disturbs a statistic of values like these."""
    exposure = Exposure()
    _exposure(dtype_code(dtype), array(c_double, sample), len(sample), exponential, exposure)
    return exposure


def headroom(dtype: object, exposure: Exposure, error: float, probes: Sequence[Probe]) -> Entry:
    """A hazard's figures, given the error that it causes now."""
    ruinous = _ruinous(dtype_code(dtype), exposure, error, (Probe * 2)(*probes))
    return {
        "error": error,
        "magnitude": exposure.magnitude,
        "magnitude_at_5_percent": ruinous,
        "notable": bool(_is_short(error, ruinous)),
    }
