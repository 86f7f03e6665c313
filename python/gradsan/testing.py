"""An assertion for test suites."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradsan.api.check import check
from gradsan.reports.report import Report

__all__ = ["assert_gradients"]


def assert_gradients(
    fn: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    compile: Mapping[str, Any] | None = None,
    seed: int = 0,
    explain: bool = False,
    strict: bool = False,
) -> Report:
    """Runs `gradsan.check`, and raises AssertionError with the report unless it vouches for `fn`.

    `fault` and `inconclusive` fail. `warn` fails only if `strict`.
    """
    __tracebackhide__ = True
    report = check(fn, args, kwargs, compile=compile, seed=seed, explain=explain)
    if report.verdict != "pass" and (strict or report.verdict != "warn"):
        raise AssertionError(f"gradsan: {report.verdict}\n\n{report}")
    return report
