"""`gradsan fix`."""

import contextlib
import importlib.metadata
import statistics
import sys
from typing import Any

from gradsan.commands.scripts import timing as script_timing
from gradsan.commands.subjects import examined
from gradsan.core.conclusions import blame_compiler
from gradsan.core.cures import Effect, Effort
from gradsan.core.inference import step_time_ratio
from gradsan.core.native import Entry
from gradsan.pytorch.backend import backend
from gradsan.pytorch.fix.timing import Cost, measure_costs
from gradsan.pytorch.fix.treatment import Attempt, Treatment
from gradsan.pytorch.internals.caches import caches_off
from gradsan.pytorch.program.compiler import Variant
from gradsan.pytorch.program.program import Program
from gradsan.reports.catalogue import link_known_faults
from gradsan.worker.job import Job
from gradsan.worker.launches import Script

_BASELINE = "the uncured step"
_OWN = "No setting of the compiler cures what the checks `kernel` and `step` find: mend that line."
_UNVERIFIED = "A cure counts only once the whole check passes with it. Let that check finish first."


def _sizes(cost: Cost) -> Entry:
    return {"peak_memory_bytes": cost.peak_memory_bytes, "compile_seconds": cost.compile_seconds}


def _costs(job: Job, program: Program | None, variants: dict[str, Variant]) -> dict[str, Cost]:
    if program is None:
        return script_timing.measure_costs(Script(job), variants)
    with caches_off():
        return measure_costs(program, variants, lambda doing: job.progress(doing, compiled=True))


def _price(job: Job, program: Program | None, attempts: list[Attempt]) -> Entry | None:
    """Adds its cost to each attempt, and gives the baseline's."""
    variants = {_BASELINE: Variant()} | {one.cure.name: one.cure.variant for one in attempts}
    costs = _costs(job, program, variants)
    plain = costs[_BASELINE]
    for attempt in attempts:
        cost = costs[attempt.cure.name]
        attempt.facts |= _sizes(cost)
        if cost.failure and not attempt.facts["reason"]:
            attempt.facts["reason"] = f"it could not be timed: {cost.failure}"
        if not (cost.failure or plain.failure):
            timing = attempt.timing = step_time_ratio(
                plain.step_seconds, cost.step_seconds, cost.launches
            )
            attempt.facts |= {
                "interval": (timing.low, timing.high),
                "measurable": timing.measurable,
            }
    if plain.failure:
        return None
    return {"step_seconds": statistics.median(plain.step_seconds)} | _sizes(plain)


def _advice(treatment: Treatment, report: Entry) -> list[str]:
    """What the table does not say."""
    best = treatment.recommended()
    if best is None and report.get("doubt"):
        return [_UNVERIFIED]
    if best is None:
        only_eager = (
            "No cure works, so only eager mode will do. Run this step without torch.compile, or "
            "put @torch.compiler.disable on the function at fault and check again."
        )
        return [only_eager] if treatment.is_needed else []
    notes = []
    if not any(a.effect == Effect.WORKS and a.cure.keeps_inductor for a in treatment.attempts):
        notes.append("No cure keeps Inductor on: only eager mode's kernels get this step right.")
    if backend.UNCOMPILED in best.cure.variant.options:
        notes.append("The cure names operators by their line, so it must follow if they move.")
    installed = importlib.metadata.entry_points(group="torch_dynamo_backends").names
    if "gradsan" in best.facts["code"] and backend.NAME not in installed:
        notes.append(f"To train with those lines, install gradsan for {sys.executable}.")
    return notes


def main(job: Job) -> dict[str, Any]:
    everything = job.options["all"]
    with contextlib.ExitStack() as stack:
        patient = examined(job, stack, "fix")
        report = link_known_faults(patient.report())
        if patient.program is None and not report["coverage"]["graphs"] + len(report["findings"]):
            return report  # The script has nothing that a cure could change.
        curable = blame_compiler(report)["findings"]
        if len(curable) < len(report["findings"]):
            report["notes"] = [*report.get("notes", ()), _OWN]
            if not curable:
                return report
        treatment = Treatment(patient)

        def publish() -> None:
            job.publish(report | {"workarounds": treatment.workarounds()})

        publish()
        effort = Effort.SEVERAL if treatment.is_needed else Effort.REQUIRED
        for _ in treatment.try_cures(Effort.ALL if everything else effort):
            publish()
        # Timing takes another compile, which a switch that is no cure is not worth.
        priced = [
            attempt
            for attempt in treatment.attempts
            if "code" in attempt.facts
            and (everything or attempt.cure.required or attempt.effect == Effect.WORKS)
        ]
        report["baseline"] = _price(job, patient.program, priced)
        report["notes"] = [*(report.get("notes") or ()), *_advice(treatment, report)]
        return report | {"workarounds": treatment.workarounds()}
