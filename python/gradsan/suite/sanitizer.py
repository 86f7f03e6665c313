"""Watches each test with its fixtures, and fails it if it has a new fault."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import pytest

from gradsan.api.watch import Watch
from gradsan.core.native import Entry, encode_json
from gradsan.core.render import state_counts, state_of_test
from gradsan.reports.report import Report


class Sanitizer:
    """What it learns travels on pytest's report of the test, also from a worker of pytest-xdist."""

    def __init__(
        self, every: int | None, baseline: list[Entry] | None, *, kernels: bool, trust: list[str]
    ) -> None:
        self._every, self._baseline, self._kernels = every, baseline, kernels
        self._trust = trust
        self._watches: dict[pytest.Item, Watch] = {}
        self._running: set[pytest.Item] = set()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        if item.get_closest_marker("no_gradsan"):
            yield
            return
        self._watches[item] = Watch._create(
            item.nodeid,
            hear=lambda news: None,
            every=self._every,
            baseline=self._baseline,
            kernels=self._kernels,
            trust=self._trust,
            is_trial=True,
        )
        with self._watches[item]:
            yield
        del self._watches[item]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        """A report that is made meanwhile is a subtest's, and the test is judged as a whole."""
        self._running.add(item)
        yield
        self._running.discard(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, Any, None]:
        watch = self._watches.get(item)
        if watch is not None and call.when == "call" and item not in self._running:
            watch._conclude()
            _judge(item, call, Report._from_dict(_report_of(watch)))
        if call.when != "teardown":
            yield
            return
        report = watch and _report_of(watch)
        state = state_of_test(report).decode()
        item.user_properties.append(("gradsan", state))
        if not report or not state_counts(state):
            report = None
        else:
            counts = f"{report['coverage']['judged']} of {report['coverage']['gradients']}"
            item.user_properties.append(("gradsan_gradients_judged", counts))
        outcome = yield
        outcome.get_result().gradsan = (state, encode_json(report).decode())


def _report_of(watch: Watch) -> Entry:
    report = watch.report.to_dict()
    report.get("gone", []).clear()  # The other tests may have what this one lacks.
    return report


def _judge(item: pytest.Item, call: pytest.CallInfo[None], report: Report) -> None:
    is_wrong = any(one.verdict == "fault" and not one.accepted for one in report.findings)
    if is_wrong and call.excinfo is None:
        with pytest.raises(pytest.fail.Exception) as failure:
            pytest.fail(f"gradsan: fault\n\n{report}", pytrace=False)
        call.excinfo = failure
    elif report.findings:
        item.add_report_section("call", "gradsan", str(report))
