"""Judges compiled steps against eager's, and finds the likeliest cause."""

from collections.abc import Iterator, Sequence

import torch

from gradsan.core.judge import Trial, Verdict
from gradsan.core.native import Entry
from gradsan.core.stats import dtype_code
from gradsan.pytorch.checks.blame import blame, unlocated_cause
from gradsan.pytorch.checks.casts import has_round_trip, judge_casts
from gradsan.pytorch.checks.facts import Coverage, Fact, Judged, Note
from gradsan.pytorch.checks.near_ties import PairedRuns, Rerun
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.program.difference import Difference
from gradsan.pytorch.program.program import Program
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.replay.rounding import precision_of
from gradsan.reports.causes import SKIPPED_CAST

_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
# With a floor this wide, even a gradient of the wrong sign is no fault.
_POWERLESS_FLOOR = 0.2
_QUIRK: Entry = {
    "mechanism": None,
    "stage": None,
    "message": "An output has another dtype than in eager mode, or shares an input's memory. Code "
    "that goes on to use it or write to it can behave differently.",
}
_NO_REPEAT = (
    "The compiled step differs from eager mode, but the program fails when it is run again. It has "
    "state that gradsan cannot put back, such as an iterator."
)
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


def judge_against_eager(
    difference: Difference, references: Sequence[EagerReference], precision: torch.dtype
) -> Trial:
    """Samples the floor only until it explains the difference."""
    trial = difference.trial(dtype_code(precision))
    for reference in references:
        for sample in reference.samples(torch.finfo(precision).eps):
            if not difference.widen(trial, sample).is_wrong:
                return trial
    trial.judge()
    return trial


class EagerVerdict:
    """The `eager` check of some compiled steps. `graphs` are those of the recorded compile."""

    def __init__(
        self,
        differences: Sequence[Difference],
        reference: EagerReference,
        graphs: Sequence[Recording],
        rerun: Rerun,
    ) -> None:
        self._reference, self._graphs = reference, graphs
        precision = narrowest_dtype(reference.program, graphs)
        rounds_on_purpose = any(has_round_trip(graph.program) for graph in graphs)
        allocates = _allocates(graphs)
        self._repeats, self._is_wide = True, precision.itemsize >= torch.float32.itemsize
        paired = PairedRuns(reference, precision, rerun)
        # For each step: its trial, and those that can only warn, with what they mean.
        self._steps: list[tuple[Difference, Trial, list[tuple[Trial, Entry]]]] = []
        for difference in differences:
            if allocates:
                difference.leave_out(reference.undefined or ())
            trial, warnings = judge_against_eager(difference, [reference], precision), []
            if trial.judge().is_wrong and reference.erratic:
                difference.leave_out(reference.erratic)
                trial = judge_against_eager(difference, [reference], precision)
            if trial.judge() != Verdict.FAULT:
                trial = paired.lasting(difference) or trial
            if trial.judge().is_wrong and reference.undefined is None:
                self._repeats = False
                return
            if reference.float64 is not None:
                difference.know(trial, reference.float64)
            if rounds_on_purpose and not trial.judge().is_wrong:
                casts = judge_casts(difference, reference, precision)
                warnings += [(casts, SKIPPED_CAST)] if casts else []
            if difference.quirks:
                warnings.append((difference.quirk_trial(dtype_code(precision)), _QUIRK))
            self._steps.append((difference, trial, warnings))

    @property
    def is_wrong(self) -> bool:
        return any(warnings or trial.judge().is_wrong for _, trial, warnings in self._steps)

    def facts(self, cause: Entry | None = None, *, recorded: bool = False) -> Iterator[Fact]:
        """Without a `cause`, the graphs' hazards suggest one.

        Steps of the `recorded` compile vouch for its gradients, unless they are in half precision,
        where an end-to-end floor hides faults that `backward` would see.
        """
        vouched = [graph.number for graph in self._graphs] if recorded and self._is_wide else []
        if not self._repeats:
            yield Note(_NO_REPEAT, doubts=True)
        for difference, trial, warnings in self._steps:
            yield Coverage(True, self._caveat(difference, trial))
            for other, meaning in warnings:
                yield Judged(other, difference.step, self._blame(other) | meaning, warn_only=True)
            is_wrong = trial.judge().is_wrong
            if difference.needless_gradients and not is_wrong:
                yield Note(_ZEROS_FOR_NONE.format(", ".join(difference.needless_gradients[:3])))
            why = (cause or self._blame(trial)) if is_wrong else None
            yield Judged(trial, difference.step, why, vouches_for=vouched)

    def _caveat(self, difference: Difference, trial: Trial) -> str | None:
        gradients = [
            place for place, label in enumerate(trial.labels) if label["kind"] == "gradient"
        ]
        noisy = sum(trial.floor(place) >= _POWERLESS_FLOOR for place in gradients)
        if difference.left_out:
            names = ", ".join(difference.left_out[:3])
            return f"it left out subclasses, unfilled memory and what varies in eager mode: {names}"
        if 2 * noisy > len(gradients):
            return (
                f"rounding alone moves {noisy} of {len(gradients)} gradients so far that a "
                "whole step cannot show an error in them"
            )
        obstacle = self._reference.float64_obstacle
        return obstacle and f"rounding was estimated without float64, which failed: {obstacle}"

    def _blame(self, trial: Trial) -> Entry:
        """Blames the graph with the most telling hazard, or the first with a wrong gradient."""
        trial.judge()
        wrong = {
            label["name"]: verdict.is_wrong
            for label, verdict in zip(trial.labels, trial.verdicts, strict=True)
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
