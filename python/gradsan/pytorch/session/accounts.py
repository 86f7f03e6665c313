"""Tells the ledger of each gradient that compiled code gives, whether or not a check sees it."""

import weakref
from collections.abc import Iterable

from gradsan.core.judge import Fate, Ledger, tell_only_zeros
from gradsan.core.native import Entry
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.internals.autograd import backward_passes_captured
from gradsan.pytorch.replay.calls import Layer
from gradsan.pytorch.session.roster import Roster


class Accounts:
    """The rosters of one session's graphs. It is not thread-safe."""

    def __init__(self, first_number: int) -> None:
        self.rosters: weakref.WeakKeyDictionary[Recording, Roster] = weakref.WeakKeyDictionary()
        self._next_number = first_number
        self._with_losses: set[Recording] = set()  # which must live to be accounted for
        # How many graphs compiled autograd had made at the start, and when we last heard one run.
        self._captures = dict.fromkeys(("before", "heard"), backward_passes_captured())

    def open(self, graph: Recording) -> Roster:
        self._next_number += 1
        return self.rosters.setdefault(graph, Roster(self._next_number - 1))

    def enter(self, ledger: Ledger, graph: Recording, layer: Layer, fate: Fate) -> None:
        """From here on, there is no `pass` until a check has judged the layer's gradients."""
        if not layer.entered:
            ledger.account(graph.number, graph.gradients(layer.labels), fate)
            self.rosters[graph].mark_entered(layer)

    def lose(self, graph: Recording, *, any_call: bool) -> None:
        """Hears of a backward pass whose call was not followed or, with `any_call`, is unknown."""
        for layer in list(self.rosters[graph].unentered):
            if any_call or layer.astray:
                layer.lost = True
                self._with_losses.add(graph)

    def hear_captured_pass(self) -> None:
        self._captures["heard"] = backward_passes_captured()

    def take_over(self, ledger: Ledger, graph: Recording, layers: Iterable[Layer]) -> None:
        """These layers' gradients are now those of a graph of compiled autograd's, and share their
        fate."""
        if not graph.traced:
            ledger.skip("trace", graph.number, "its backward pass is compiled autograd's")
        graph.traced, graph.backward_checks = True, graph.backward_checks + 1
        for layer in layers:
            if not layer.captured:
                ledger.account(graph.number, graph.gradients(layer.labels), Fate.JUDGED)
            layer.captured = True

    def notes(self) -> list[str]:
        """What holds as of now, and a later check may outdate."""
        layers = (layer for roster in self.rosters.values() for layer in [*roster.layers.values()])
        names = sorted({one.name for layer in layers for one in layer.zeros if not one.internal})
        return [tell_only_zeros(dict.fromkeys(names))] if names else []

    def close(self, ledger: Ledger) -> None:
        """Enters the gradients of the backward passes so far that could not be followed."""
        trained = {g: list(roster.unentered) for g, roster in self.rosters.items() if g.trains}
        graphs = [self._describe(ledger, graph, waiting) for graph, waiting in trained.items()]
        self._captures["now"] = backward_passes_captured()
        entered = ledger.close_graphs({"captures": self._captures, "graphs": graphs})
        for (graph, waiting), places in zip(trained.items(), entered, strict=True):
            for place in places:
                self.rosters[graph].mark_entered(waiting[place])

    def _describe(self, ledger: Ledger, graph: Recording, waiting: list[Layer]) -> Entry:
        """As src/ledger/graphs.h has it."""
        roster = self.rosters[graph]
        graph.number = roster.number
        gradients = [ledger.labels(graph.gradients(layer.labels)) for layer in waiting]
        return {
            "number": roster.number,
            "backward_calls": roster.backward_calls,
            "backward_checks": graph.backward_checks,
            "is_recorded": graph.joint is not None,
            "is_full": roster.is_full,
            "layers": len(roster.layers),
            "gradients": ledger.labels(graph.gradients(None)),
            "waiting": [
                {"gradients": own, "captured": layer.captured, "lost": layer.lost}
                for layer, own in zip(waiting, gradients, strict=True)
            ],
        }
