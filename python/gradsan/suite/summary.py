"""Says at the end of a test run what was checked, on the terminal, in JUnit and to GitHub."""

from __future__ import annotations

import collections
import json
from typing import Any, cast

import pytest

from gradsan.core.native import Entry, NativeError
from gradsan.core.render import Format, save_report, summarise_tests
from gradsan.core.secrets import masked
from gradsan.reports import console

_CUT_SHORT = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


class Summary:
    def __init__(self, baseline: list[Entry] | None, path: str | None, *, strict: bool) -> None:
        self._baseline, self._path, self._strict = baseline, path, strict
        self._states: collections.Counter[str] = collections.Counter()
        self._reports: list[Entry] = []
        self._failed: set[str] = set()  # the tests that failed without a fault
        self._lines: list[tuple[str, str | None]] = []  # each with its colour
        self._whole: Entry | None = None

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.failed:
            self._failed.add(report.nodeid)
        if hasattr(report, "gradsan"):
            state, text = report.gradsan
            self._states[state] += 1
            self._reports += filter(None, [json.loads(text)])
            if state == "fault":
                self._failed.discard(report.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if session.config.getoption("collectonly"):
            return
        lacks_tests = self._states.total() < session.testscollected
        run = {
            "reports": self._reports,
            "states": self._states,
            "failed": len(self._failed),
            "was_stopped": session.exitstatus in _CUT_SHORT or lacks_tests,
            "baseline": self._baseline,
            "strict": self._strict,
        }
        summary = summarise_tests(run)
        self._lines, fails = summary["lines"], summary["fails"]
        self._whole = summary["report"]
        for plugin in session.config.pluginmanager.get_plugins():
            if hasattr(type(plugin), "add_global_property"):  # which writes --junitxml
                cast(Any, plugin).add_global_property("gradsan", summary["headline"])
        try:
            if self._path:
                save_report(summary["report"], Format.JSON, self._path)
        except NativeError as error:
            self._lines.append((f"{error} That fails this run.", "red"))
            fails = True
        if fails and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._lines:
            terminalreporter.section("gradsan")
        for line, colour in self._lines:
            terminalreporter.line(masked(line), **({colour: True} if colour else {}))

    def pytest_unconfigure(self) -> None:
        if self._whole:
            console.annotate(self._whole)
