"""Compiles variants of a faulty program, to see which of its tensors each one puts right."""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import Protocol

from gradsan.core.conclusions import blame_compiler
from gradsan.core.native import Entry
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What the checks said of one variant."""

    wrong: frozenset[str]  # the user's tensors; or `_INTERNAL` if only values inside a graph are
    errors: dict[str, float]
    finished: bool
    checks: frozenset[str]  # that ran
    unjudged: frozenset[str]  # gradients

    def cures(self, tensors: Collection[str]) -> bool:
        return self.finished and not self.wrong.intersection(tensors)

    def error(self, tensors: Collection[str]) -> float:
        return max((self.errors.get(name, 0.0) for name in tensors), default=0.0)


# Values inside graphs are named anew by each compile, so they count as one.
_INTERNAL = "a value inside a graph"


def _common_name(name: str) -> str:
    return _INTERNAL if "graph " in name.rpartition("(")[2] else name


def outcome_of(report: Entry) -> Outcome:
    errors: dict[str, float] = {}
    wrong = set()
    for tensor in report["tensors"]:
        name = _common_name(tensor["name"])
        error = math.inf if tensor["error"] is None else tensor["error"]
        if tensor["verdict"] != "pass":
            wrong.add(name)
        if tensor["verdict"] != "pass" or (tensor["floor"] or 0) < 1:
            errors[name] = max(error, errors.get(name, 0.0))
    if wrong != {_INTERNAL}:
        wrong.discard(_INTERNAL)
    checks = frozenset(check["name"] for check in report["checks"] if check["ran"])
    finished = "eager" in checks or report["verdict"] != "inconclusive"
    left_out = report["coverage"]["left_out"].items()
    unjudged = frozenset(_common_name(name) for name, why in left_out if why != "trusted")
    return Outcome(frozenset(wrong), errors, finished, checks, unjudged)


class Patient(Protocol):
    """A case or a script that has been checked, and can be again."""

    @property
    def subject(self) -> str: ...

    @property
    def program(self) -> Program | None:
        """None for a script."""

    @property
    def is_compiled_anew(self) -> bool:
        """Whether any variant compiles it in another way, which may lose the fault by itself."""

    def report(self) -> Entry: ...

    def suspects(self) -> Entry:
        """As `suspects_of` gives them."""

    def under(
        self, variant: Variant, doing: str, checks: Collection[str] = (), *, cached: bool = True
    ) -> Entry:
        """The report of a variant, by these checks or else by all. `cached` adds the caches."""

    def without_hooks(self) -> tuple[Entry, Entry] | None:
        """The `eager` check with no tensor hook in eager mode, and the site of the first hook."""


class Prober:
    """Repeats, on variants, the checks that found something."""

    def __init__(self, patient: Patient) -> None:
        report = blame_compiler(patient.report())
        self.patient = patient
        self.findings: list[Entry] = report["findings"]
        self.original = outcome_of(report)
        flagged = {tensor["check"] for tensor in report["tensors"] if tensor["verdict"] != "pass"}
        self._accusers = flagged | {finding["check"] for finding in self.findings}
        self._checks = sorted({"backward", "eager", *self._accusers})
        self._cached = any(finding["mechanism"] == "stale-cache" for finding in self.findings)

    @functools.cached_property
    def suspects(self) -> Entry:
        return self.patient.suspects()

    def probe(self, variant: Variant, doing: str) -> Outcome:
        """A variant that was judged less than the original has not finished, and cures nothing."""
        report = blame_compiler(
            self.patient.under(variant, doing, self._checks, cached=self._cached)
        )
        outcome = outcome_of(report)
        # Where nothing that trains is compiled any more, `eager` alone has anything to judge.
        needed = self._accusers & (CHECKS.keys() if report["coverage"]["graphs"] else {"eager"})
        if needed - outcome.checks or outcome.unjudged - self.original.unjudged:
            return dataclasses.replace(outcome, finished=False)
        return outcome
