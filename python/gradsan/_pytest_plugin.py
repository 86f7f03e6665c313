"""The options of `pytest --gradsan`. Every pytest loads this, however old, so it does no more."""

import pytest


def pytest_addoption(parser: "pytest.Parser") -> None:
    group = parser.getgroup("gradsan")
    group.addoption(
        "--gradsan", action="store_true", help="fail each test whose gradients have a fault"
    )
    group.addoption(
        "--gradsan-every",
        type=int,
        default=1,
        metavar="N",
        help="check every Nth call of a compiled graph (default: 1; 0 keeps the overhead low)",
    )
    group.addoption(
        "--gradsan-kernels",
        action="store_true",
        help="also run each hand-written forward and backward again, on copies, to check it",
    )
    group.addoption(
        "--gradsan-trust",
        action="append",
        default=[],
        metavar="NAME",
        help="take this kernel or operator as right, and do not check it; may be repeated",
    )
    group.addoption(
        "--gradsan-strict",
        action="store_true",
        help="also fail a run in which no gradient was checked",
    )
    group.addoption(
        "--gradsan-baseline", metavar="OLD.json", help="accept the findings of this report"
    )
    group.addoption(
        "--gradsan-json", metavar="FILE", help="save one report of all tests, fit for a baseline"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: "pytest.Config", args: "list[str]") -> None:
    if getattr(early_config.known_args_namespace, "gradsan_json", None):
        from gradsan.suite import mark_older_report

        mark_older_report(early_config, early_config.known_args_namespace, args)


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line("markers", "no_gradsan: is not failed by --gradsan")
    names = ("gradsan", "gradsan_kernels", "gradsan_strict", "gradsan_baseline", "gradsan_json")
    if any(map(config.getoption, (*names, "gradsan_trust"))):
        from gradsan.suite import register

        register(config)
