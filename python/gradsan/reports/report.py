"""The report as Python objects. The C library renders and saves it."""

from __future__ import annotations

import copy
import dataclasses
import html
import json
import os
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from gradsan.core.native import NativeError, encode_json
from gradsan.core.render import Format, render_cause, render_report, save_report

if TYPE_CHECKING:
    from collections.abc import Mapping

Verdict = Literal["pass", "warn", "fault", "inconclusive"]

_FORMATS = {
    ".json": Format.JSON,
    ".html": Format.HTML,
    ".htm": Format.HTML,
    ".xml": Format.JUNIT,
    ".txt": Format.TEXT,
}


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
    internal: bool = False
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
    optimizer_step: int | None = None
    rank: int | None = None
    partner: str | None = None
    steps: tuple[Mapping[str, Any], ...] = ()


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
        return render_cause(self._data, 0, False).rstrip("\n")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding(_Cause):
    """One cause of wrong results. Unless it is `confirmed`, its line is a guess."""

    verdict: Verdict = "inconclusive"
    check: str | None = None
    tensor: str | None = None
    tensors: tuple[str, ...] = ()
    confirmed: bool = False
    accepted: bool = False
    step: int | None = None
    optimizer_step: int | None = None
    intervention: str | None = None
    error_before: float | None = None
    error_after: float | None = None
    uncompiled: tuple[str, ...] = ()
    kernels: tuple[str, ...] = ()
    kernel: str | None = None
    operator: str | None = None
    ranks: tuple[int, ...] = ()
    known: tuple[Mapping[str, Any], ...] = dataclasses.field(default=(), hash=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hazard(_Cause):
    """A latent risk, which has no effect on the verdict."""

    notable: bool = False
    growing_since: int | None = None
    growing_since_optimizer_step: int | None = None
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
        report._data = json.loads(encode_json(dict(data)))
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
    def coverage(self) -> Mapping[str, Any] | None:
        """How many `gradients` there are, how many were `judged`, and the `gaps` between."""
        return _frozen(self._data.get("coverage"))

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
        return self._render(Format.JSON)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON (`.json`), a page (`.html`), JUnit (`.xml`) or text (`.txt`).

        Raises ValueError for another extension and OSError if the file cannot be written. It
        replaces only an empty file or a report of gradsan's, and that whole or not at all.
        """
        form = _FORMATS.get(Path(path).suffix.lower())
        if form is None or b"\0" in os.fsencode(path):
            raise ValueError(
                f"cannot save a report as {os.fspath(path)!r}: "
                f"give a file name that ends in one of {', '.join(_FORMATS)}"
            )
        try:
            save_report(self._data, form, path)
        except NativeError as error:
            raise OSError(*error.args) from None

    def _render(self, form: int) -> str:
        return render_report(self._data, form, 0, False)

    def __str__(self) -> str:
        return self._render(Format.TEXT).rstrip("\n")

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
            f'srcdoc="{html.escape(self._render(Format.HTML))}"></iframe>'
        )
