"""Finds the fewest values to pin, and operators to leave uncompiled, that cure a fault."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradsan.core.graph import Site
from gradsan.core.search import minimise
from gradsan.pytorch.backend.backend import UNCOMPILED, Backend
from gradsan.pytorch.backend.pin import PinKey, key_of
from gradsan.pytorch.backend.uncompiled import selector_of
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.explain.probes import Outcome, Prober
from gradsan.pytorch.graph.node import Node
from gradsan.pytorch.graph.sites import site_of
from gradsan.pytorch.program.compiler import Variant

_MOST_PROBES = 40
_MOST_SECONDS = 900.0
# Pins are searched only if pinning everything divides some tensor's error by this.
_TELLING_GAIN = 2.0


@dataclass(frozen=True)
class Intervention:
    """Either a pin or an operator to leave uncompiled."""

    graph: Recording
    site: Site | None
    pin: PinKey | None = None
    selector: str | None = None


def _suspects(graph: Recording) -> list[Node]:
    return [graph.joint.nodes[index] for index in graph.suspects] if graph.joint else []


def _pins(graphs: Sequence[Recording]) -> list[Intervention]:
    """Those of the hazards with the largest error first, and otherwise the latest first."""
    ranked = []
    for graph in graphs:
        if graph.joint is not None:
            errors = {hazard["node"]: hazard.get("error") or 0 for hazard in graph.hazards.values()}
            for node in (graph.joint.nodes[index] for index in graph.joint.analysis.pins()):
                rank = (-errors.get(node.name, -1), -node.index)
                ranked.append((rank, Intervention(graph, node.site, pin=key_of(node))))
    ordered = (item for _, item in sorted(ranked, key=lambda pair: pair[0]))
    return list({item.pin: item for item in ordered}.values())


def _operators(graphs: Sequence[Recording]) -> list[Intervention]:
    """By how suspect their line is; on one line, the namesakes of its likeliest suspect first."""
    ranked = []
    for graph in graphs:
        lines: dict[tuple[str, int], tuple[int, str]] = {}
        for rank, suspect in enumerate(_suspects(graph)):
            if suspect.site is not None:
                lines.setdefault(suspect.site[:2], (rank, suspect.op))
        for node in graph.program.graph.nodes:
            selector, site = selector_of(node), site_of(node)
            if selector is not None and site is not None:
                rank, op = lines.get(site[:2], (len(graph.suspects) + len(lines) + 1000, ""))
                namesake = selector.rpartition(":")[2].strip("_") in op
                ranked.append(((rank, not namesake), Intervention(graph, site, selector=selector)))
    ordered = (item for _, item in sorted(ranked, key=lambda pair: pair[0]))
    return list({item.selector: item for item in ordered}.values())


class InterventionSearch:
    """Probes each set of interventions once."""

    def __init__(self, prober: Prober) -> None:
        self._prober = prober
        self._outcomes: dict[frozenset[Intervention], Outcome] = {}
        # A probe compiles such a program anew, which may lose the fault all by itself.
        if not prober.examination.program.compiler.compiles_itself(Variant()):
            self._outcomes[frozenset()] = prober.original

    def outcome(self, chosen: Sequence[Intervention]) -> Outcome:
        key = frozenset(chosen)
        if key not in self._outcomes:
            pins = [item.pin for item in chosen if item.pin]
            selectors = [item.selector for item in chosen if item.selector]
            # Splitting a graph renames its values, so then the pins are all or none.
            backend = Backend(None if pins and selectors else pins)
            variant = Variant(backend, {UNCOMPILED: selectors} if selectors else {})
            doing = f"searching for the cause (compile {len(self._outcomes)})"
            self._outcomes[key] = self._prober.probe(variant, doing)
        return self._outcomes[key]

    def smallest(self) -> tuple[list[Intervention], frozenset[str]]:
        """A minimal set, and the tensors that it puts right: all that any set can."""
        original, graphs = self._prober.original, self._prober.examination.graphs
        if self.outcome([]).cures(original.wrong):
            return [], frozenset()
        items = _pins(graphs)
        if items and not self._helps(self.outcome(items)):
            items = []
        if not self.outcome(items).cures(original.wrong):
            items += _operators(graphs)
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
