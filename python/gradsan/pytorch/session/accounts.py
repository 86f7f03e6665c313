"""Tells the ledger of each gradient that compiled code gives, whether or not a check sees it."""

import weakref
from collections.abc import Iterable

from gradsan.core.judge import Fate, Label, Ledger
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.internals.autograd import backward_passes_captured
from gradsan.pytorch.replay.calls import Layer
from gradsan.pytorch.session.roster import Roster

_WHY_UNCHECKED = ("no gradient flowed through it", "its backward pass could not be recorded")
_ONLY_ZEROS = "A wrong factor would not have shown in gradients that were 0 in every check: "
_NAMES_TOLD = 3


class Accounts:
    """The rosters of one session's graphs. It is not thread-safe."""

    def __init__(self, first_number: int) -> None:
        self.rosters: weakref.WeakKeyDictionary[Recording, Roster] = weakref.WeakKeyDictionary()
        self._next_number = first_number
        self._with_losses: set[Recording] = set()  # which must live to be accounted for
        # How many graphs compiled autograd had made at the start, and when we last heard one run.
        self._captures_before = self._captures_heard = backward_passes_captured()

    def open(self, graph: Recording) -> Roster:
        self._next_number += 1
        return self.rosters.setdefault(graph, Roster(self._next_number - 1))

    def enter(self, ledger: Ledger, graph: Recording, layer: Layer, fate: Fate) -> None:
        """From here on, there is no `pass` until a check has judged the layer's gradients."""
        if not layer.entered:
            ledger.account(graph.number, graph.gradients(layer.labels), fate)
            layer.entered = True
            self.rosters[graph].unentered.discard(layer)

    def lose(self, graph: Recording, *, any_call: bool) -> None:
        """Hears of a backward pass whose call was not followed or, with `any_call`, is unknown."""
        for layer in list(self.rosters[graph].unentered):
            if any_call or layer.astray:
                layer.lost = True
                self._with_losses.add(graph)

    def hear_captured_pass(self) -> None:
        self._captures_heard = backward_passes_captured()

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
        more = f" and {len(names) - _NAMES_TOLD} more" * (len(names) > _NAMES_TOLD)
        return [_ONLY_ZEROS + ", ".join(names[:_NAMES_TOLD]) + more + "."] if names else []

    def close(self, ledger: Ledger) -> None:
        """Enters the gradients of the backward passes so far that could not be followed."""
        captures = backward_passes_captured()
        compiled_autograd = captures > self._captures_before
        trained = {graph: roster for graph, roster in self.rosters.items() if graph.trains}
        waiting = (layer for roster in trained.values() for layer in roster.unentered)
        if captures > self._captures_heard and all(layer.captured for layer in waiting):
            # It may have taken over from the backward passes that were judged.
            label = Label("the gradients of compiled autograd", "gradient", internal=True)
            number = max((roster.number for roster in trained.values()), default=None)
            ledger.account(number, [label], Fate.UNRECORDED)
        for graph, roster in trained.items():
            graph.number = roster.number
            if roster.layers:
                self._close_graph(ledger, graph, unseen=compiled_autograd or graph.joint is None)
            elif roster.backward_calls:
                ledger.account(graph.number, graph.gradients(None), Fate.FAILED)

    def _close_graph(self, ledger: Ledger, graph: Recording, *, unseen: bool) -> None:
        roster = self.rosters[graph]
        none_entered = roster.backward_calls and len(roster.unentered) == len(roster.layers)
        for layer in list(roster.unentered):
            if (unseen and not layer.captured) or none_entered or layer.lost:
                self.enter(ledger, graph, layer, Fate.UNRECORDED if graph.joint else Fate.FAILED)
        if roster.is_full:
            further = Label(f"further layers of graph {graph.number}", "gradient", internal=True)
            ledger.account(graph.number, [further], Fate.UNCHECKED)
        if not graph.backward_checks and not roster.is_accounted_for:
            ran = len(roster.unentered) < len(roster.layers)
            ledger.skip("backward", graph.number, _WHY_UNCHECKED[ran])
            roster.is_accounted_for = True
