"""`pytest --gradsan` fails each test whose compiled code has a fault."""

from collections.abc import Generator

import pytest

from gradsan.api.watch import Watch

_WATCH = pytest.StashKey[Watch]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gradsan")
    group.addoption(
        "--gradsan", action="store_true", help="fail each test whose compiled code has a fault"
    )
    group.addoption(
        "--gradsan-every",
        type=int,
        default=1,
        metavar="N",
        help="check every Nth call of a graph, besides its first ones (default: 1; 0 adapts)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_gradsan: is not failed by --gradsan")
    if config.getoption("gradsan"):
        every = config.getoption("gradsan_every")
        if every < 0:
            raise pytest.UsageError(f"--gradsan-every must be 0 or more, not {every}")
        config.pluginmanager.register(_Sanitizer(every or None), "gradsan-sanitizer")


class _Sanitizer:
    """Watches each test with its fixtures."""

    def __init__(self, every: int | None) -> None:
        self._every = every

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, None, None]:
        if item.get_closest_marker("no_gradsan"):
            yield
            return
        item.stash[_WATCH] = Watch._create(item.nodeid, hear=lambda news: None, every=self._every)
        with item.stash[_WATCH]:
            yield
        del item.stash[_WATCH]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, None, None]:
        watch = item.stash.get(_WATCH, None)
        if watch is not None and call.when == "call":
            _judge(item, call, watch)
        yield


def _judge(item: pytest.Item, call: pytest.CallInfo[None], watch: Watch) -> None:
    report = watch.report
    if report.verdict == "fault" and call.excinfo is None:
        try:
            pytest.fail(f"gradsan: fault\n\n{report}", pytrace=False)
        except pytest.fail.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()
    elif report.findings:
        item.add_report_section("call", "gradsan", str(report))
