"""Compiles variants of a faulty program, to see which of its tensors each one puts right."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gradsan.core.native import Entry
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.session.examine import Examination


@dataclass(frozen=True)
class Outcome:
    """What the checks said of one variant."""

    wrong: frozenset[str]  # the user's tensors; or `_INTERNAL` if only values inside a graph are
    errors: dict[str, float]
    finished: bool

    def cures(self, tensors: Collection[str]) -> bool:
        return self.finished and not self.wrong.intersection(tensors)

    def error(self, tensors: Collection[str]) -> float:
        return max((self.errors.get(name, 0.0) for name in tensors), default=0.0)


# Values inside graphs are named anew by each compile, so they count as one.
_INTERNAL = "a value inside a graph"


def outcome_of(report: Entry) -> Outcome:
    errors: dict[str, float] = {}
    wrong = set()
    for tensor in report["tensors"]:
        name = _INTERNAL if "graph " in tensor["name"].rpartition("(")[2] else tensor["name"]
        error = math.inf if tensor["error"] is None else tensor["error"]
        if tensor["verdict"] != "pass":
            wrong.add(name)
        if tensor["verdict"] != "pass" or (tensor["floor"] or 0) < 1:
            errors[name] = max(error, errors.get(name, 0.0))
    if wrong != {_INTERNAL}:
        wrong.discard(_INTERNAL)
    finished = any(check["name"] == "eager" and check["ran"] for check in report["checks"])
    return Outcome(frozenset(wrong), errors, finished or report["verdict"] != "inconclusive")


class Prober:
    """Repeats, on variants, the checks that found something in an examination."""

    def __init__(self, examination: Examination) -> None:
        report = examination.report()
        self.examination = examination
        self.findings: list[Entry] = report["findings"]
        self.original = outcome_of(report)
        flagged = {tensor["check"] for tensor in report["tensors"] if tensor["verdict"] != "pass"}
        self._checks = sorted({"backward", "eager", *flagged, *(f["check"] for f in self.findings)})
        self._cached = any(finding["mechanism"] == "stale-cache" for finding in self.findings)

    def probe(self, variant: Variant, doing: str) -> Outcome:
        examiner = self.examination.examiner
        with examiner.probing(doing):
            return outcome_of(
                examiner.examine(variant, self._checks, as_shipped=self._cached).report()
            )
