"""Tells the ledger of each gradient that compiled code gives, whether or not a check sees it."""

import weakref
from collections.abc import Iterable

from gradsan.core.judge import CoverageStatus, Ledger, tell_only_zeros
from gradsan.core.native import Entry
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.internals.autograd import backward_passes_captured
from gradsan.pytorch.replay.calls import Layer
from gradsan.pytorch.session.layers import LayerTable


class GradientCoverage:
    """The layer tables of one session's graphs. It is not thread-safe."""

    def __init__(self, first_number: int) -> None:
        self.tables: weakref.WeakKeyDictionary[Recording, LayerTable] = weakref.WeakKeyDictionary()
        self._next_number = first_number
        self._with_losses: set[Recording] = set()  # which must live to be accounted for
        # How many graphs compiled autograd had made at the start, and when we last heard one run.
        self._captures = dict.fromkeys(("before", "heard"), backward_passes_captured())

    def open(self, graph: Recording) -> LayerTable:
        self._next_number += 1
        return self.tables.setdefault(graph, LayerTable(self._next_number - 1))

    def enter(self, ledger: Ledger, graph: Recording, layer: Layer, status: CoverageStatus) -> None:
        """From here on, there is no `pass` until a check has judged the layer's gradients."""
        if not layer.entered:
            ledger.cover(graph.number, graph.gradients(layer.labels), status)
            self.tables[graph].mark_entered(layer)

    def lose(self, graph: Recording, *, any_call: bool) -> None:
        """Hears of a backward pass whose call was not followed or, with `any_call`, is unknown."""
        for layer in list(self.tables[graph].unentered):
            if any_call or layer.astray:
                layer.lost = True
                self._with_losses.add(graph)

    def hear_captured_pass(self) -> None:
        self._captures["heard"] = backward_passes_captured()

    def take_over(self, ledger: Ledger, graph: Recording, layers: Iterable[Layer]) -> None:
        """These layers' gradients are now those of a graph of compiled autograd's, and share their
        status."""
        if not graph.traced:
            ledger.skip("trace", graph.number, "its backward pass is compiled autograd's")
        graph.traced, graph.backward_checks = True, graph.backward_checks + 1
        for layer in layers:
            if not layer.captured:
                ledger.cover(graph.number, graph.gradients(layer.labels), CoverageStatus.JUDGED)
            layer.captured = True

    def notes(self) -> list[str]:
        """What holds as of now, and a later check may outdate."""
        layers = (layer for table in self.tables.values() for layer in [*table.layers.values()])
        names = sorted({one.name for layer in layers for one in layer.zeros if not one.internal})
        return [tell_only_zeros(dict.fromkeys(names))] if names else []

    def close(self, ledger: Ledger) -> None:
        """Enters the gradients of the backward passes so far that could not be followed."""
        trained = {g: list(table.unentered) for g, table in self.tables.items() if g.trains}
        graphs = [self._describe(ledger, graph, waiting) for graph, waiting in trained.items()]
        self._captures["now"] = backward_passes_captured()
        entered = ledger.close_graphs({"captures": self._captures, "graphs": graphs})
        for (graph, waiting), places in zip(trained.items(), entered, strict=True):
            for place in places:
                self.tables[graph].mark_entered(waiting[place])

    def _describe(self, ledger: Ledger, graph: Recording, waiting: list[Layer]) -> Entry:
        """As src/ledger/graphs.h has it."""
        table = self.tables[graph]
        graph.number = table.number
        gradients = [ledger.labels(graph.gradients(layer.labels)) for layer in waiting]
        return {
            "number": table.number,
            "backward_calls": table.backward_calls,
            "backward_checks": graph.backward_checks,
            "is_recorded": graph.joint is not None,
            "is_full": table.is_full,
            "layers": len(table.layers),
            "gradients": ledger.labels(graph.gradients(None)),
            "waiting": [
                {"gradients": own, "captured": layer.captured, "lost": layer.lost}
                for layer, own in zip(waiting, gradients, strict=True)
            ],
        }
