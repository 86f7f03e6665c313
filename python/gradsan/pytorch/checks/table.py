"""The Python side of each row of the table of checks, src/report/checks.c.

A row's moment says when its check runs, and what that is:

forward, backward   a function from a Subject to facts, after that pass of each call that is due
once                the same, on a Subject with the arguments of one call of each graph
steps               a function from CompiledSteps to facts, where the program may be run again
events              an EventCheck, which follows eager code
"""

import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gradsan.core.conclusions import CHECK_TABLE
from gradsan.pytorch.checks.facts import Fact


class Check(NamedTuple):
    run: Callable[[Any], Iterable[Fact]]
    moment: str


def _load(name: str) -> Any:
    return pkgutil.resolve_name(f"gradsan.pytorch.{CHECK_TABLE[name]['python']}")


AT_MOMENT = {
    moment: [name for name, row in CHECK_TABLE.items() if row["moment"] == moment]
    for moment in ("backward", "forward", "once", "steps", "events")
}
EVENT_CHECKS = {name: _load(name) for name in AT_MOMENT.pop("events")}
CHECKS = {name: Check(_load(name), moment) for moment in AT_MOMENT for name in AT_MOMENT[moment]}
