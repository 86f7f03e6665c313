"""Tells a check that did not finish, which rules out a pass, from one that does not apply."""

from gradsan.base.errors import ObstacleError, OutOfTimeError, describe_failure, lacks_memory
from gradsan.core.judge import CoverageStatus
from gradsan.pytorch.checks.facts import Coverage, Fact, Unfinished


class UnfinishedError(ObstacleError):
    """A check applies, and has foreseen that it cannot finish. That is no bug of ours."""

    def __init__(self, reason: str, cause: CoverageStatus) -> None:
        super().__init__(reason)
        self.cause = cause

    def __reduce__(self) -> tuple[type, tuple[str, CoverageStatus]]:
        return UnfinishedError, (str(self), self.cause)


def does_not_apply(error: Exception) -> bool:
    return isinstance(error, ObstacleError) and not isinstance(error, UnfinishedError)


def status_after(error: Exception) -> CoverageStatus:
    """Of a check that has raised this, and of the gradients that it would have judged."""
    if isinstance(error, UnfinishedError):
        return error.cause
    if lacks_memory(error):
        return CoverageStatus.MEMORY
    if isinstance(error, ObstacleError):
        return CoverageStatus.UNREPEATABLE
    return CoverageStatus.TIME if isinstance(error, OutOfTimeError) else CoverageStatus.FAILED


def unfinished(error: Exception, kernel: str | None = None, part: str | None = None) -> Unfinished:
    return Unfinished(status_after(error), describe_failure(error), kernel, part)


def fact_of(error: Exception, part: str | None = None) -> Fact:
    """What the ledger is told of a check that has raised this."""
    if does_not_apply(error):
        return Coverage(False, describe_failure(error))
    return unfinished(error, part=part)


def unheard(error: Exception) -> Unfinished:
    """For a failure of the hooks. What they missed is not known, so nothing makes up for it."""
    return Unfinished(
        status_after(error), f"its hooks failed: {describe_failure(error)}", part="hooks"
    )
