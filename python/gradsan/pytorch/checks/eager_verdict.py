"""Judges compiled steps against eager's, and finds the likeliest cause."""

from collections.abc import Iterator, Sequence

import torch

from gradsan.core.compare import ComparedEvent, Comparer, JudgedComparison
from gradsan.core.judge import Comparison, Verdict
from gradsan.core.native import Entry
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.blame import blame, unlocated_cause
from gradsan.pytorch.checks.casts import has_round_trip
from gradsan.pytorch.checks.facts import Coverage, Fact, Judged, Note
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.program.difference import Difference
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.program.runs import Rerun, Runs
from gradsan.pytorch.replay.rounding import precision_of
from gradsan.reports.causes import SKIPPED_CAST

_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
_QUIRK: Entry = {
    "mechanism": None,
    "stage": None,
    "message": "An output has another dtype than in eager mode, or shares an input's memory. Code "
    "that goes on to use it or write to it can behave differently.",
}
_ZEROS_FOR_NONE = (
    "The compiled step gives gradients of zeros where eager mode gives none, as for {}. An "
    "optimizer with weight decay or momentum then moves those tensors."
)


def narrowest_dtype(program: Program, graphs: Sequence[Recording]) -> torch.dtype:
    """The precision of a program, inside its graphs and outside. Float8 counts as bfloat16."""
    codes = {precision_of(graph.joint, program.device.type) for graph in graphs if graph.joint}
    codes.add(dtype_code(program.leaves.narrowest))
    float8 = codes - set(map(dtype_code, _DTYPES))
    return next(dtype for dtype in _DTYPES if float8 or dtype_code(dtype) in codes)


def _allocates(graphs: Sequence[Recording]) -> bool:
    nodes = (node for graph in graphs if graph.joint for node in graph.joint.nodes)
    return any(node.op.startswith("aten.empty") for node in nodes)


class EagerVerdict:
    """The `eager` check of some compiled steps. `graphs` are those of the recorded compile."""

    def __init__(
        self,
        differences: Sequence[Difference],
        reference: EagerReference,
        graphs: Sequence[Recording],
        rerun: Rerun | None,
    ) -> None:
        self._differences, self._reference, self._graphs = differences, reference, graphs
        precision = narrowest_dtype(reference.program, graphs)
        self._is_wide = precision.itemsize >= torch.float32.itemsize
        runs = Runs(reference, precision, rerun)
        runs.plan.allocates = _allocates(graphs)
        runs.plan.rounds_on_purpose = any(has_round_trip(graph.program) for graph in graphs)
        self._comparer = Comparer(runs.plan, differences, runs.between)
        self._events = [self._comparer.event(step) for step in range(len(differences))]

    def _comparison(self, step: int, handle: int) -> Comparison:
        return JudgedComparison(self._comparer, handle, self._differences[step].labels())

    @property
    def is_wrong(self) -> bool:
        return any(
            event.casts or event.quirks or self._comparison(step, event.comparison).judge().is_wrong
            for step, event in enumerate(self._events)
            if event.comparison
        )

    @property
    def has_gaps(self) -> bool:
        return not all(event.comparison for event in self._events)

    def facts(self, cause: Entry | None = None, *, recorded: bool = False) -> Iterator[Fact]:
        """Without a `cause`, the graphs' hazards suggest one.

        Steps of the `recorded` compile vouch for its gradients, unless they are in half precision,
        where an end-to-end floor hides faults that `backward` would see.
        """
        vouched = [graph.number for graph in self._graphs] if recorded and self._is_wide else []
        if (gaps := self._comparer.gaps("eager mode")).sentence:
            yield Note(gaps.sentence.decode(), blocks_pass=gaps.blocks_pass)
        for step, event in enumerate(self._events):
            if not event.comparison:
                continue
            comparison, needless = (
                self._comparison(step, event.comparison),
                self._differences[step].needless_gradients,
            )
            yield Coverage(True, self._caveat(event, comparison))
            for handle, meaning in ((event.casts, SKIPPED_CAST), (event.quirks, _QUIRK)):
                if handle:
                    other = self._comparison(step, handle)
                    yield Judged(other, step, self._blame(other) | meaning, warn_only=True)
            is_wrong = comparison.judge().is_wrong
            if needless and not is_wrong:
                yield Note(_ZEROS_FOR_NONE.format(", ".join(needless[:3])))
            why = (cause or self._blame(comparison)) if is_wrong else None
            yield Judged(comparison, step, why, vouches_for=vouched)

    def _caveat(self, event: ComparedEvent, comparison: Comparison) -> str | None:
        pairs = zip(comparison.labels, comparison.verdicts, strict=True)
        if left_out := [label["name"] for label, verdict in pairs if verdict == Verdict.UNSEEN]:
            names = ", ".join(left_out[:3])
            return f"it left out subclasses, unfilled memory and what varies in eager mode: {names}"
        if event.gap:
            return (
                f"rounding alone moves {event.powerless} of {event.gradients} gradients so far "
                "that a whole step cannot show an error in them"
            )
        obstacle = self._reference.float64_obstacle
        return obstacle and f"rounding was estimated without float64, which failed: {obstacle}"

    def _blame(self, comparison: Comparison) -> Entry:
        """Blames the graph with the most telling hazard, or the first with a wrong gradient."""
        wrong = {
            label["name"]: verdict.is_wrong
            for label, verdict in zip(comparison.labels, comparison.verdicts, strict=True)
            if verdict != Verdict.UNSEEN
        }
        causes = []
        for graph in self._graphs:
            if graph.joint is not None:
                seen = {
                    node: wrong[name]
                    for name, node in graph.gradient_nodes.items()
                    if name in wrong
                }
                if not any(seen.values()):
                    outputs = graph.joint.backward_outputs or graph.joint.forward_outputs
                    seen = {node: True for node in outputs if node is not None and node not in seen}
                causes.append(blame(graph, "eager", seen))
        causes.append(unlocated_cause("eager"))
        return min(causes, key=lambda cause: (not cause.get("mechanism"), not cause.get("file")))
