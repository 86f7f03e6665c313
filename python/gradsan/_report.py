"""The report as Python objects. The C library renders and saves it."""

from __future__ import annotations

import copy
import ctypes
import dataclasses
import html
import json
import os
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from gradsan import _native

if TYPE_CHECKING:
    from collections.abc import Mapping

Verdict = Literal["pass", "warn", "fault", "inconclusive"]

# The values of `gs_report_format`.
_TEXT, _JSON, _JUNIT, _HTML = range(4)
_FORMATS = {".json": _JSON, ".html": _HTML, ".htm": _HTML, ".xml": _JUNIT, ".txt": _TEXT}

_ERROR = ctypes.POINTER(_native.Error)
_STYLE = (ctypes.c_int, ctypes.c_bool)
_render_report = _native.function(
    "gs_report_render_json", ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, *_STYLE, _ERROR
)
_render_cause = _native.function(
    "gs_finding_render_json", ctypes.c_void_p, ctypes.c_char_p, *_STYLE, _ERROR
)
_save = _native.function(
    "gs_report_save_json", ctypes.c_bool, ctypes.c_char_p, ctypes.c_int, ctypes.c_char_p, _ERROR
)


def _rendered(render: Any, *content: object, width: int = 0, colour: bool = False) -> str:
    error = _native.Error()
    pointer = render(*content, width, colour, ctypes.byref(error))
    _native.raise_if(not pointer, error)
    return _native.take_string(pointer)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return MappingProxyType({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list | tuple):
        return tuple(_frozen(item) for item in value)
    return value


_EntryT = TypeVar("_EntryT", bound="_Entry")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Entry:
    """One entry of a report's list. A key that the entry lacks is None, or empty."""

    _data: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def _from_dict(cls: type[_EntryT], data: Mapping[str, Any]) -> _EntryT:
        known = (field.name for field in dataclasses.fields(cls) if field.repr)
        values = {name: _frozen(data[name]) for name in known if data.get(name) is not None}
        return cls(_data=copy.deepcopy(dict(data)), **values)

    def __reduce__(self) -> tuple[Any, ...]:
        # Read-only mappings cannot be pickled, but the plain data behind them can.
        return self._from_dict, (self._data,)

    def to_dict(self) -> dict[str, Any]:
        """A copy of the entry as the JSON report has it."""
        return copy.deepcopy(self._data)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check(_Entry):
    """One check of one graph, and why it did not run or what it left out."""

    name: str = ""
    graph: int | None = None
    ran: bool = False
    reason: str | None = None
    runs: int | None = None
    skips: int | None = None
    rank: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TensorResult(_Entry):
    """One tensor's worst check. `error` and `floor` are relative L2 distances."""

    name: str = ""
    kind: str | None = None
    verdict: Verdict = "inconclusive"
    check: str | None = None
    against: str | None = None
    error: float | None = None
    floor: float | None = None
    cosine: float | None = None
    norm_ratio: float | None = None
    nan: int | None = None
    inf: int | None = None
    reference_nan: int | None = None
    reference_inf: int | None = None
    max_error: float | None = None
    max_index: int | None = None
    note: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    graph: int | None = None
    step: int | None = None
    rank: int | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Cause(_Entry):
    """What findings and hazards share. `str` gives the terminal text."""

    mechanism: str | None = None
    stage: str | None = None
    node: str | None = None
    file: str | None = None
    line: int | None = None
    source: str | None = None
    module: str | None = None
    graph: int | None = None
    rank: int | None = None
    message: str | None = None
    path: tuple[Mapping[str, Any], ...] = dataclasses.field(default=(), hash=False)

    def __str__(self) -> str:
        return _rendered(_render_cause, _native.encode_json(self._data)).rstrip("\n")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding(_Cause):
    """One cause of wrong results. Unless it is `confirmed`, its line is a guess."""

    verdict: Verdict = "inconclusive"
    check: str | None = None
    tensor: str | None = None
    tensors: tuple[str, ...] = ()
    confirmed: bool = False
    step: int | None = None
    intervention: str | None = None
    error_before: float | None = None
    error_after: float | None = None
    uncompiled: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    known: tuple[Mapping[str, Any], ...] = dataclasses.field(default=(), hash=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hazard(_Cause):
    """A latent risk, which has no effect on the verdict."""

    notable: bool = False
    growing_since: int | None = None
    error: float | None = None
    magnitude: float | None = None
    magnitude_at_5_percent: float | None = None
    history: tuple[Mapping[str, Any], ...] = dataclasses.field(default=(), hash=False)


class Report:
    """What a check found. It is read-only, and `str` gives its terminal text."""

    __slots__ = ("_data", "_lists")
    _data: dict[str, Any]
    _lists: dict[str, tuple[Any, ...]]

    def __init__(self) -> None:
        raise TypeError("a Report is made by gradsan.check or gradsan.watch")

    @classmethod
    def _from_dict(cls, data: Mapping[str, Any]) -> Report:
        report = object.__new__(cls)
        report._data = json.loads(_native.encode_json(dict(data)))
        report._lists = {}
        return report

    def _entries(self, key: str, kind: type[_EntryT]) -> tuple[_EntryT, ...]:
        if key not in self._lists:
            self._lists[key] = tuple(kind._from_dict(entry) for entry in self._data[key])
        return self._lists[key]

    @property
    def verdict(self) -> Verdict:
        """`pass`, `warn`, `fault` or `inconclusive`."""
        return self._data["verdict"]

    @property
    def reason(self) -> str | None:
        """Why the verdict is `inconclusive`."""
        return self._data.get("reason")

    @property
    def environment(self) -> Mapping[str, Any]:
        """The version of `torch`, the `device`, and more where known."""
        return _frozen(self._data["environment"])

    @property
    def checks(self) -> tuple[Check, ...]:
        """Each check of each graph, those that did not run included."""
        return self._entries("checks", Check)

    @property
    def tensors(self) -> tuple[TensorResult, ...]:
        """Every tensor that was judged, in model order."""
        return self._entries("tensors", TensorResult)

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The causes of a `warn` or a `fault`, worst first."""
        return self._entries("findings", Finding)

    @property
    def hazards(self) -> tuple[Hazard, ...]:
        """Latent risks, most pressing first."""
        return self._entries("hazards", Hazard)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that qualify the result."""
        return tuple(self._data.get("notes") or ())

    def to_dict(self) -> dict[str, Any]:
        """A copy of the whole report, as its JSON has it."""
        return copy.deepcopy(self._data)

    def to_json(self) -> str:
        """The text that `--json` writes."""
        return self._render(_JSON)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON (`.json`), a page (`.html`), JUnit (`.xml`) or text (`.txt`).

        Raises ValueError for another extension and OSError if the file cannot be written. An
        existing file is replaced whole or not at all.
        """
        form = _FORMATS.get(Path(path).suffix.lower())
        name = os.fsencode(path)
        if form is None or b"\0" in name:
            raise ValueError(
                f"cannot save a report as {os.fspath(path)!r}: "
                f"give a file name that ends in one of {', '.join(_FORMATS)}"
            )
        self._save_as(form, name)

    def _save_as(self, form: int, name: bytes) -> None:
        error = _native.Error()
        if not _save(_native.encode_json(self._data), form, name, ctypes.byref(error)):
            raise OSError(error.message.decode(errors="replace"))

    def _render(self, form: int) -> str:
        return _rendered(_render_report, _native.encode_json(self._data), form)

    def __str__(self) -> str:
        return self._render(_TEXT).rstrip("\n")

    def __repr__(self) -> str:
        sizes = (f"{key}={len(self._data[key])}" for key in ("tensors", "findings", "hazards"))
        return f"<gradsan.Report {self.verdict}: {', '.join(sizes)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._from_dict, (self._data,)

    def _repr_html_(self) -> str:
        # The frame keeps the page's style sheet away from the notebook's own.
        return (
            '<iframe title="gradsan report" sandbox="allow-popups allow-popups-to-escape-sandbox" '
            'style="width:100%;height:36rem;border:0;resize:vertical" '
            f'srcdoc="{html.escape(self._render(_HTML))}"></iframe>'
        )
