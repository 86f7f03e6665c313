"""Judges compiled steps against eager's, and enters the result with its likeliest cause."""

from collections.abc import Sequence

import torch

from gradsan._judge import Entry, Ledger, Trial, Verdict
from gradsan._stats import dtype_code
from gradsan.pytorch.blame import guess_cause
from gradsan.pytorch.casts import has_round_trip, judge_casts
from gradsan.pytorch.difference import Difference
from gradsan.pytorch.eager import EagerReference, judge_against_eager
from gradsan.pytorch.near_ties import PairedRuns, Rerun
from gradsan.pytorch.program import Program
from gradsan.pytorch.recording import Recording
from gradsan.pytorch.rounding import precision_of

_DTYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)
# With a floor this wide, even a gradient of the wrong sign is no fault.
_POWERLESS_FLOOR = 0.2
_SKIPPED_CAST: Entry = {
    "mechanism": "skipped-cast",
    "message": "The program rounds a value with an explicit cast, and the result depends on that. "
    "The compiled step skips the rounding.",
}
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
    codes.add(dtype_code(program.narrowest))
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
        rerun: Rerun,
    ) -> None:
        self._reference, self._graphs = reference, graphs
        precision = narrowest_dtype(reference.program, graphs)
        rounds_on_purpose = any(has_round_trip(graph.program) for graph in graphs)
        allocates = _allocates(graphs)
        self._repeats = True
        paired = PairedRuns(reference, precision, rerun)
        # For each step: its trial, and those that can only warn, with what they mean.
        self._steps: list[tuple[Difference, Trial, list[tuple[Trial, Entry]]]] = []
        for difference in differences:
            if allocates:
                difference.leave_out(reference.undefined or ())
            trial, warnings = judge_against_eager(difference, [reference], precision), []
            if trial.judge() != Verdict.FAULT:
                trial = paired.lasting(difference) or trial
            if trial.judge().is_wrong and reference.undefined is None:
                self._repeats = False
                return
            if rounds_on_purpose and not trial.judge().is_wrong:
                casts = judge_casts(difference, reference, precision)
                warnings += [(casts, _SKIPPED_CAST)] if casts else []
            if difference.quirks:
                warnings.append((difference.quirk_trial(dtype_code(precision)), _QUIRK))
            self._steps.append((difference, trial, warnings))

    @property
    def is_wrong(self) -> bool:
        return any(warnings or trial.judge().is_wrong for _, trial, warnings in self._steps)

    def enter(self, ledger: Ledger, cause: Entry | None = None) -> None:
        """Without a `cause`, the graphs' hazards suggest one."""
        if not self._repeats:
            ledger.doubt(_NO_REPEAT)
        for difference, trial, warnings in self._steps:
            ledger.check("eager", None, ran=True, reason=self._caveat(difference, trial))
            context: Entry = {"step": difference.step}
            for other, meaning in warnings:
                blamed = self._blame(other) | meaning
                ledger.enter(other, "eager", "eager mode", warn_only=True, cause=blamed, **context)
            if trial.judge().is_wrong:
                context["cause"] = cause or self._blame(trial)
            elif difference.needless_gradients:
                ledger.note(_ZEROS_FOR_NONE.format(", ".join(difference.needless_gradients[:3])))
            ledger.enter(trial, "eager", "eager mode", **context)

    def _caveat(self, difference: Difference, trial: Trial) -> str | None:
        gradients = [
            place for place, label in enumerate(trial.labels) if label["kind"] == "gradient"
        ]
        noisy = sum(trial.floor(place) >= _POWERLESS_FLOOR for place in gradients)
        if difference.left_out:
            return (
                f"it left out subclasses and unfilled memory: {', '.join(difference.left_out[:3])}"
            )
        if 2 * noisy > len(gradients):
            return f"rounding leaves it no power on {noisy} of {len(gradients)} gradients"
        obstacle = self._reference.float64_obstacle
        return (
            obstacle and f"its floor comes from moved inputs alone, as float64 failed: {obstacle}"
        )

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
                causes.append(graph.blame("eager", seen))
        causes.append(guess_cause("eager", None, {}, {})[0])
        return min(causes, key=lambda cause: (not cause.get("mechanism"), not cause.get("file")))
