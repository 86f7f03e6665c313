"""Says at the end of a test run what was checked, on the terminal and in JUnit."""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator
from typing import Any

import pytest

from gradsan.core.conclusions import accept, merge, note_failure
from gradsan.core.judge import Ledger
from gradsan.core.native import Entry, NativeError
from gradsan.core.render import Format, save_report
from gradsan.core.secrets import masked
from gradsan.suite.sanitizer import EXEMPT, UNCHECKED

_MOST_LISTED = 10
_WHY_NOTHING = (
    "no test ran the backward pass of a compiled graph in a way that gradsan could judge. Backends "
    "that bypass AOTAutograd, and other processes, are not watched. Hand-written backward passes "
    "take --gradsan-kernels."
)
_NOTHING = f"NOTHING WAS CHECKED: {_WHY_NOTHING}"
_NO_GRADIENT = f"NO GRADIENT WAS CHECKED: {_WHY_NOTHING}"
_CUT_SHORT = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


class Summary:
    def __init__(self, baseline: list[Entry] | None, path: str | None, *, strict: bool) -> None:
        self._baseline, self._path, self._strict = baseline, path, strict
        self._states: collections.Counter[str] = collections.Counter()
        self._reports: list[Entry] = []
        self._failed: set[str] = set()  # the tests that failed without a fault
        self._lines: list[tuple[str, dict[str, bool]]] = []

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        if hasattr(report, "gradsan"):
            state, text = report.gradsan
            self._states[state] += 1
            self._reports += filter(None, [json.loads(text)])
            if state == "fault":
                self._failed.discard(report.nodeid)

    def _failure(self, session: pytest.Session) -> str | None:
        """Why the run cannot pass, whatever the gradients that it got to."""
        if session.exitstatus in _CUT_SHORT or self._states.total() < session.testscollected:
            return "pytest was stopped before all its tests had run."
        count = len(self._failed)
        return f"{count} test{'s' * (count > 1)} failed." if count else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.getoption("collectonly"):
            return
        reports = sorted(self._reports, key=lambda one: one["subject"])
        whole = merge(reports or [Ledger("run", "pytest").report() | {"reason": _NOTHING}])
        if failure := self._failure(session):
            whole = note_failure(whole, failure)
        whole = whole if self._baseline is None else accept(whole, self._baseline)
        headline = self._headline(whole)
        self._lines = [(headline, {}), *((line, {"yellow": True}) for line in _details(whole))]
        self._lines += [(line, {"yellow": True}) for line in _doubts(reports)]
        if not whole["coverage"]["judged"]:
            nothing = _NO_GRADIENT if whole["findings"] else _NOTHING
            headline = f"{headline} {nothing}"
            self._complain(session, nothing, fails=self._strict)
        if any(
            one["verdict"] == "inconclusive" and one["coverage"].get("unfinished")
            for one in reports
        ):
            self._complain(session, "A check did not finish.", fails=self._strict)
        is_new = any(f["verdict"] == "fault" and not f.get("accepted") for f in whole["findings"])
        if is_new and self._baseline is not None:
            self._complain(session, "The baseline lacks a fault.", fails=True)
        for plugin in session.config.pluginmanager.get_plugins():
            if hasattr(type(plugin), "add_global_property"):  # which writes --junitxml
                plugin.add_global_property("gradsan", headline)  # type: ignore[attr-defined]
        try:
            if self._path:
                save_report(whole, Format.JSON, self._path)
        except NativeError as error:
            self._complain(session, str(error), fails=True)

    def _complain(self, session: pytest.Session, line: str, *, fails: bool) -> None:
        self._lines.append((f"{line} That fails this run." if fails else line, {"red": True}))
        if fails and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _headline(self, whole: Entry) -> str:
        states, coverage = self._states, whole["coverage"]
        total = states.total()
        checked = total - states[EXEMPT] - states[UNCHECKED]
        counts = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
        return (
            f"gradsan checked {checked} of {total} test{'s' * (total != 1)}"
            f"{f' ({counts})' if counts else ''}, "
            f"and judged {coverage['judged']} of {coverage['gradients']} gradients."
        )

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("gradsan")
        for line, style in self._lines:
            terminalreporter.line(masked(line), **style)


def _title(finding: Entry) -> str:
    what = finding["mechanism"] or finding["tensor"]
    where = f" at {finding['file']}:{finding['line']}" if finding["file"] else ""
    return f"{what}{where}{' (accepted)' if finding.get('accepted') else ''}"


def _details(whole: Entry) -> Iterator[str]:
    tests = collections.defaultdict(list)
    for finding in whole["findings"]:
        title = f"{finding['verdict']}: {_title(finding)}"
        tests[title].append(finding.get("subject") or whole["subject"])
    for title, names in tests.items():
        yield f"{title}, in {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1)
    for entry in whole.get("gone", ()):
        yield f"in the baseline, but no longer found: {_title(entry)}"


def _doubts(reports: list[Entry]) -> Iterator[str]:
    doubtful = [one for one in reports if one["verdict"] == "inconclusive"]
    for report in doubtful[:_MOST_LISTED]:
        yield f"inconclusive: {report['subject']}: {report['reason']}"
    if len(doubtful) > _MOST_LISTED:
        yield f"inconclusive: {len(doubtful) - _MOST_LISTED} more"
