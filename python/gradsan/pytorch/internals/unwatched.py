"""Counts the training graphs that AOTAutograd has compiled, by a way that needs none of our hooks.

AOTAutograd defines an autograd function for each, whoever calls it, and also from a cache.
"""

import contextlib
import sys
import weakref
from collections.abc import Iterator

from gradsan.base.errors import describe_failure
from gradsan.base.shield import contained
from gradsan.core.judge import CoverageStatus, Label, Ledger

_MARKS = {"_aot_id", "metadata"}
_heard: "weakref.WeakSet[type]" = weakref.WeakSet()


def _training_graphs() -> set[type]:
    functions = sys.modules.get("torch.autograd.function")
    subclasses = functions.Function.__subclasses__() if functions else ()
    return {subclass for subclass in subclasses if vars(subclass).keys() >= _MARKS}


def _ignore(error: Exception) -> None:
    """A graph that is not counted as heard rules out a pass."""


@contextlib.contextmanager
def counted() -> Iterator[None]:
    """Around a compile that went through our hook."""
    before = contained(_training_graphs, _ignore)
    try:
        yield
    finally:
        if before is not None:
            contained(lambda: _heard.update(_training_graphs() - before), _ignore)


class UnwatchedGraphs:
    """Enters in a ledger each training graph that is compiled from now on, and goes unwatched."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._count = ledger, 0
        self._known = weakref.WeakSet(contained(_training_graphs, _ignore) or ())

    def missed(self, error: Exception) -> None:
        self._ledger.mark_inconclusive(f"A graph could not be watched: {describe_failure(error)}")
        self._enter()

    def take(self) -> None:
        for graph in contained(_training_graphs, self.missed) or ():
            if graph not in _heard and graph not in self._known:
                self._known.add(graph)
                self._enter()

    def _enter(self) -> None:
        self._count += 1
        label = Label(f"the gradients of unwatched graph {self._count}", "gradient", internal=True)
        self._ledger.cover(None, [label], CoverageStatus.UNWATCHED)
