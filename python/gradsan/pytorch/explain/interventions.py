"""Finds the fewest values to pin, and operators to leave uncompiled, that cure a fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradsan.core.native import Entry
from gradsan.core.search import minimise
from gradsan.pytorch.backend.backend import NAME, PINS, UNCOMPILED
from gradsan.pytorch.explain.probes import Outcome, Prober
from gradsan.pytorch.program.compiler import Variant

_MOST_PROBES = 40
_MOST_SECONDS = 900.0
# Pins are searched only if pinning everything divides some tensor's error by this.
_TELLING_GAIN = 2.0


@dataclass(frozen=True, eq=False)
class Intervention:
    """Either a pin or an operator to leave uncompiled. `cause` has the keys of its finding."""

    site: Sequence[object] | None
    cause: Entry
    pin: Sequence[object] | None = None
    selector: str | None = None
    hazards: Sequence[Entry] = ()  # that pass through an operator's line


class InterventionSearch:
    """Probes each set of interventions once."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._outcomes: dict[frozenset[Intervention], Outcome] = {}
        if not prober.patient.is_compiled_anew:
            self._outcomes[frozenset()] = prober.original

    def outcome(self, chosen: Sequence[Intervention]) -> Outcome:
        key = frozenset(chosen)
        if key not in self._outcomes:
            pins = [item.pin for item in chosen if item.pin]
            selectors = [item.selector for item in chosen if item.selector]
            # Splitting a graph renames its values, so then the pins are all or none.
            variant = Variant(
                NAME, {UNCOMPILED: selectors, PINS: None if pins and selectors else pins}
            )
            doing = f"searching for the cause (compile {len(self._outcomes)})"
            self._outcomes[key] = self._prober.probe(variant, doing)
        return self._outcomes[key]

    def smallest(self) -> tuple[list[Intervention], frozenset[str]]:
        """A minimal set, and the tensors that it puts right: all that any set can."""
        original, suspects = self._prober.original, self._prober.suspects
        if self.outcome([]).cures(original.wrong):
            return [], frozenset()
        items = [Intervention(**fields) for fields in suspects["pins"]]
        if items and not self._helps(self.outcome(items)):
            items = []
        if not self.outcome(items).cures(original.wrong):
            items += [Intervention(**fields) for fields in suspects["operators"]]
        # The likeliest one often does it all, which saves compiling with the whole set.
        best = self.outcome(items[:1])
        best = best if best.cures(original.wrong) else self.outcome(items)
        curable = original.wrong - best.wrong if best.finished else frozenset()
        if not curable:
            return [], curable

        def holds(places: list[int]) -> bool:
            return self.outcome([items[place] for place in places]).cures(curable)

        found = minimise(len(items), holds, probes=_MOST_PROBES, seconds=_MOST_SECONDS)
        return [items[place] for place in found.items], curable

    def _helps(self, outcome: Outcome) -> bool:
        original = self._prober.original
        return outcome.finished and any(
            name not in outcome.wrong
            or _TELLING_GAIN * outcome.error([name]) < original.error([name])
            for name in original.wrong
        )
