"""Compiles variants of a faulty program, to see which of its tensors each one puts right."""

import dataclasses
import math
from collections.abc import Collection

from gradsan.core.native import Entry
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.session.examine import Examination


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


class Prober:
    """Repeats, on variants, the checks that found something in an examination."""

    def __init__(self, examination: Examination) -> None:
        report = examination.report()
        self.examination = examination
        self.findings: list[Entry] = report["findings"]
        self.original = outcome_of(report)
        flagged = {tensor["check"] for tensor in report["tensors"] if tensor["verdict"] != "pass"}
        self._accusers = flagged | {finding["check"] for finding in self.findings}
        self._checks = sorted({"backward", "eager", *self._accusers})
        self._cached = any(finding["mechanism"] == "stale-cache" for finding in self.findings)

    def probe(self, variant: Variant, doing: str) -> Outcome:
        """A variant that was judged less than the original has not finished, and cures nothing."""
        examiner = self.examination.examiner
        with examiner.probing(doing):
            examination = examiner.examine(variant, self._checks, as_shipped=self._cached)
        outcome = outcome_of(examination.report())
        # Where nothing that trains is compiled any more, `eager` alone has anything to judge.
        trains = any(graph.backward_calls for graph in examination.graphs)
        needed = self._accusers & (CHECKS.keys() if trains else {"eager"})
        if needed - outcome.checks or outcome.unjudged - self.original.unjudged:
            return dataclasses.replace(outcome, finished=False)
        return outcome
