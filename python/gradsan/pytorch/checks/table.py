"""The checks. Each is a function from its subject to facts."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gradsan.pytorch.checks.backward import check_backward
from gradsan.pytorch.checks.eager import check_eager
from gradsan.pytorch.checks.facts import Fact
from gradsan.pytorch.checks.forward import check_forward
from gradsan.pytorch.checks.trace import check_trace


class Check(NamedTuple):
    """`moment` says when it runs, and on what:

    forward, backward   on a Subject, after that pass of each call that is due
    once                on a Subject with the arguments of one call of each graph
    steps               on CompiledSteps, where the whole program may be run again
    """

    run: Callable[[Any], Iterable[Fact]]
    moment: str
    against: str


CHECKS = {
    "backward": Check(check_backward, "backward", "a high-precision replay of the backward graph"),
    "forward": Check(check_forward, "forward", "a high-precision replay of the forward graph"),
    "trace": Check(check_trace, "once", "the eager program in float64"),
    "eager": Check(check_eager, "steps", "eager mode"),
}
# The checks `kernel` and `step` follow eager code, and have no moment.
AGAINST = {name: check.against for name, check in CHECKS.items()} | {
    "kernel": "the kernel's own forward",
    "step": "what the optimizer should get",
}
AT_MOMENT = {
    moment: [name for name, check in CHECKS.items() if check.moment == moment]
    for moment in ("forward", "backward", "once", "steps")
}
