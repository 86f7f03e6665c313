"""What a check yields. The session enters each fact in the ledger, and C gives the verdict."""

from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, NamedTuple

from gradsan.core.judge import Comparison, CoverageStatus, KernelStatus, Label
from gradsan.core.native import Entry


class Judged(NamedTuple):
    """Tensors, with their statistics. src/ledger/ledger.h says what the other fields do."""

    comparison: Comparison
    step: int
    cause: Entry | None = None
    lenient: bool = False
    rough: bool = False
    warn_only: bool = False
    vouches_for: Sequence[int] = ()
    against: str | None = None  # for a check that has several references
    check: str | None = None  # whose finding it is, if not that of the check which has made it
    optimizer_step: int | None = None  # if it is not that of the call which is being checked


class NotJudged(NamedTuple):
    """What has become of gradients that no comparison has judged."""

    gradients: Sequence[Label]
    status: CoverageStatus


class Behind(NamedTuple):
    """These gradients pass through what has that name. `reason` says why that cannot be judged. It
    is None for a kernel, of which other facts tell."""

    name: str
    gradients: Sequence[Label]
    reason: str | None = None
    is_trusted: bool = False


class Trainable(NamedTuple):
    """Parameters, which may or may not get gradients."""

    gradients: Sequence[Label]


class Hooked(NamedTuple):
    """A hook has changed a gradient."""

    place: str  # where it is defined


class Coverage(NamedTuple):
    """Whether the check counts as having run, and what it left out or why it did not."""

    ran: bool
    reason: str | None = None


class Unfinished(NamedTuple):
    """The check crashed, ran out of time or memory, or could not compare. That rules out a pass
    until it has finished on the same `kernel` and `part`, such as a layer or a shape."""

    cause: CoverageStatus
    reason: str
    kernel: str | None = None
    part: str | None = None


class Suspected(NamedTuple):
    """A gradient has looked wrong. That rules out a pass until its layer has had a closer look."""

    name: str


class Finished(NamedTuple):
    """Makes up for an `Unfinished` of the `kernel` check. For others, having run does."""

    kernel: str
    part: str


class Hazards(NamedTuple):
    entries: Sequence[Entry]
    step: int | None  # if they are followed over time


class Note(NamedTuple):
    """A sentence for the report. One that `blocks_pass` rules out a pass, and is the reason."""

    text: str
    blocks_pass: bool = False


class KernelNotJudged(NamedTuple):
    """Why one call of a hand-written backward pass has not been judged."""

    name: str
    status: KernelStatus
    reason: str


class KernelJudged(NamedTuple):
    name: str
    gradients: Sequence[Label] = ()  # that were judged
    untold: str = ""  # the inputs in whose gradients rounding could hide a large error
    is_shared: bool = False  # whether forward reads some inputs through a module
    excuse: str | None = None  # what forward is, if that makes another backward deliberate


class Undecided(NamedTuple):
    """A rule of the `step` check could not tell."""

    reason: str  # "whether ..."


class Deferred(NamedTuple):
    """The check goes on in a process beside the job, which tracing/process.py describes."""

    task: IO[bytes]
    conclude: Callable[[Any, Any], Iterable["Fact"]]  # from the Subject, and what comes back


_OfGradients = NotJudged | Behind | Trainable | Hooked | KernelNotJudged | KernelJudged
_OfChecks = Coverage | Unfinished | Suspected | Finished | Undecided | Deferred
Fact = (
    Judged | Hazards | Note | _OfGradients | _OfChecks | Entry
)  # An Entry is one that C has made.
