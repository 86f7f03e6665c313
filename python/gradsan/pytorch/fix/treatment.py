"""Tries cures on an examined program, and judges each by the full check."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradsan.core.conclusions import blame_compiler, conclude_cure
from gradsan.core.cures import Effect, Effort, Standing, effect_of, next_cure, recommend, words
from gradsan.core.inference import Timing
from gradsan.core.native import Entry
from gradsan.pytorch.backend import backend
from gradsan.pytorch.explain.interventions import InterventionSearch
from gradsan.pytorch.explain.probes import Patient, Prober, outcome_of
from gradsan.pytorch.export.origins import Origins
from gradsan.pytorch.fix.cures import UNCOMPILED, Cure, code_for, code_for_any, cures_for

_UNTIMED = Timing(math.nan, math.nan, math.nan, False)


@dataclass
class Attempt:
    """A cure, and what is known of it. `facts` are keys of its entry in `workarounds`."""

    cure: Cure
    effect: Effect = Effect.UNTRIED
    timing: Timing = _UNTIMED
    facts: Entry = field(default_factory=dict)

    def standing(self) -> Standing:
        cure = self.cure
        return Standing(
            mechanisms=words(cure.mechanisms),
            stages=words(cure.stages),
            required=cure.required,
            removes_stages=not cure.keeps_inductor,
            keeps_inductor=cure.keeps_inductor,
            outcome=self.effect,
            ratio=self.timing.ratio,
            low=self.timing.low,
            high=self.timing.high,
        )


class Treatment:
    """The cures of one program. That of a case is used while its examiner is open."""

    def __init__(self, patient: Patient) -> None:
        self._patient = patient
        self._report = blame_compiler(patient.report())
        self.is_needed = self._report["verdict"] in ("fault", "warn")
        cures = cures_for(patient.program, self._report["environment"]["device"])
        self.attempts = [
            Attempt(cure) for cure in cures if self.is_needed or cure is not UNCOMPILED
        ]

    def try_cures(self, effort: Effort) -> Iterator[Attempt]:
        """Judges the likeliest cure that is left, for as long as that is worth the effort."""
        findings = self._report["findings"]
        evidence = [words(finding[key] for finding in findings) for key in ("mechanism", "stage")]
        while (index := next_cure(self._standings(), evidence[0], evidence[1], effort)) is not None:
            attempt = self.attempts[index]
            if attempt.cure is not UNCOMPILED or self._find_operators(attempt):
                self._judge(attempt)
            yield attempt

    def recommended(self) -> Attempt | None:
        index = recommend(self._standings())
        return None if index is None or not self.is_needed else self.attempts[index]

    def workarounds(self) -> list[Entry]:
        """The report's table: the cures that were tried, and those that every table has."""
        best = self.recommended()
        return [
            {
                "name": attempt.cure.name,
                "cures": self.is_needed and attempt.effect == Effect.WORKS,
                "step_time_ratio": attempt.timing.ratio,
                "keeps_inductor": attempt.cure.keeps_inductor,
                "recommended": attempt is best,
                "reason": None if attempt.effect else "not tried yet",
            }
            | attempt.facts
            for attempt in self.attempts
            if attempt.effect or attempt.cure.required
        ]

    def _standings(self) -> list[Standing]:
        return [attempt.standing() for attempt in self.attempts]

    def _find_operators(self, attempt: Attempt) -> bool:
        chosen, _ = InterventionSearch(Prober(self._patient)).smallest()
        selectors = sorted(item.selector for item in chosen if item.selector)
        if selectors:
            # A dump has lines of its own, and the cure is for the script that it came from.
            selectors += Origins(self._patient.subject).selectors(selectors)
            options = {backend.UNCOMPILED: selectors}
            variant = dataclasses.replace(attempt.cure.variant, options=options)
            attempt.cure = dataclasses.replace(attempt.cure, variant=variant)
        else:
            attempt.effect = Effect.FAILS
            attempt.facts["verdict"] = self._report["verdict"]
            attempt.facts["reason"] = (
                "pins are all it takes" if chosen else "no operator is to blame"
            )
        return bool(selectors)

    def _judge(self, attempt: Attempt) -> None:
        cure, program = attempt.cure, self._patient.program
        cured = self._patient.under(cure.variant, f"checking {cure.name}")
        report = conclude_cure(cured, self._report)
        attempt.effect = effect_of(report["verdict"])
        outcome = outcome_of(report)
        attempt.facts |= {
            "verdict": report["verdict"],
            "error": outcome.error(outcome_of(self._report).wrong or outcome.errors)
            if outcome.errors
            else None,
            "reason": report.get("reason"),
            "code": code_for(program, cure.variant) if program else code_for_any(cure),
            "cure": cure.names,
        }
