"""When a session checks, and what is done with what it finds."""

import contextlib
from collections.abc import Callable, Collection, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from gradsan.base.shield import CHECK_SECONDS, time_limit
from gradsan.core.native import Entry
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.checks.table import CHECKS
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.replay.calls import Call, Layer

# Of one call, whose graph the program retains. A Jacobian takes one for each row.
_MOST_PASSES = 8


class Policy:
    """This one is `gradsan check`'s: every call is checked, and the ledger is all that hears."""

    # How many split-rounding hazards of a graph get figures. Each costs a replay.
    measured_hazards = 3
    # Whether the program is a job that must not notice: none of its code is run a second time, a
    # tensor that overflowed is passed over, and findings carry their step.
    watches = False

    def __init__(
        self, name_of: Callable[[Tensor], str | None], checks: Collection[str] = CHECKS
    ) -> None:
        self._name_of, self.checks = name_of, checks
        self.moments = {CHECKS[name].moment for name in checks}
        self.graphs: list[Recording] = []
        self.seconds = time_limit(CHECK_SECONDS)

    def caches(self) -> contextlib.AbstractContextManager[Any]:
        return caches_off()

    def name_of(self, tensor: Tensor, variable: str) -> str | None:
        return self._name_of(tensor)

    def owner_of(self, tensor: Tensor) -> Module | None:
        """The module of a parameter, if that is known."""
        return None

    def compiling(self, graph: Recording) -> None:
        """Hears of a graph that is being compiled."""
        self.graphs.append(graph)

    def due(self, graph: Recording, layer: Layer) -> tuple[Collection[str], bool]:
        """The moments at which to check the call that is about to start, and if it is a spare."""
        return self.moments, False

    def resumes(self, call: Call) -> bool:
        """Whether to check the backward pass of that call which is about to start."""
        if call.spare_after is not None and call.layer.checks > call.spare_after + call.passes:
            return False
        return "backward" in call.due and call.passes < _MOST_PASSES

    def screens(self, call: Call, *, is_small: bool) -> bool:
        """Whether a screen may stand in for the exact check of that pass. A fault is then confirmed
        by a later call. The exact check of a graph that `is_small` is quick."""
        return False

    def prepare(self, graph: Recording, call: Call, args: Sequence[Any]) -> None:
        """Hears of a call that is about to be checked."""

    def follow(self, graph: Recording, call: Call, outputs: Sequence[Any]) -> None:
        """Hears what that call returned."""

    def spent(self, graph: Recording, call: Call, moment: str, seconds: float) -> None:
        """Hears how long a piece of work for a check took."""

    def failed(self, graph: Recording, check: str, error: Exception) -> None:
        """Hears why a check could not run."""

    def hear(self, graph: Recording, call: Call, news: Sequence[Entry]) -> None:
        """Hears that the ledger has changed, with the findings and hazards that are new."""
