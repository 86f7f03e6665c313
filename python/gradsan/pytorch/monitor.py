"""Checks compiled graphs as they run, and enters what it finds in a ledger."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from gradsan._judge import Entry, Ledger
from gradsan.pytorch import hooks
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.stats import cuda_obstacle
from gradsan.pytorch.tensors import aside
from gradsan.pytorch.trace import UntraceableError

GRAPH_CHECKS = ("backward", "forward", "trace")


class Monitor:
    """The policy for a set of graphs. This one checks every call, as `gradsan check` does."""

    # How many split-rounding hazards of a graph get figures. Each costs a replay.
    measured_hazards = 3
    # Whether a tensor that overflowed, or is NaN on both sides, is passed over.
    lenient = False
    # Whether findings and hazards carry their step.
    counts_steps = False

    def __init__(
        self,
        ledger: Ledger,
        name_of: Callable[[Tensor], str | None],
        checks: Sequence[str] = GRAPH_CHECKS,
        first_number: int = 0,
    ) -> None:
        self.ledger = ledger
        self.name_of = name_of
        self.checks = checks
        self.graphs: list[Recording] = []
        self._first_number = first_number

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Graphs that are compiled inside this context are checked for as long as they live."""
        return hooks.listening(self._record)

    def _record(self, program: fx.GraphModule) -> Recording:
        self.graphs.append(Recording(self, self._first_number + len(self.graphs), program))
        return self.graphs[-1]

    def is_due(self, graph: Recording, args: Sequence[Any]) -> bool:
        """Whether to check the call of `graph` that is about to start."""
        return True

    def announce(self, graph: Recording, entries: Sequence[Entry]) -> None:
        """Hears of new findings, and of hazards that have begun to grow."""

    @contextlib.contextmanager
    def skipping_on_failure(self, graph: Recording, check: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            graph.skip(check, describe_failure(error))

    @contextlib.contextmanager
    def attempt(self, graph: Recording, check: str) -> Iterator[None]:
        """Around all work for a check. A failure skips that check and disturbs nothing else."""
        with self.skipping_on_failure(graph, check), aside():
            yield
        if obstacle := cuda_obstacle():
            self.ledger.note(f"Tensors were compared on the CPU, which is slower: {obstacle}")


def describe_failure(error: BaseException) -> str:
    """One line on why a check could not run."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return "it ran out of memory"
    if isinstance(error, UntraceableError):
        return str(error)
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__
