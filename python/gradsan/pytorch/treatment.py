"""Tries cures on an examined program, and judges each by the full check."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from gradsan._cures import Effect, Effort, Standing, next_cure, recommend, words
from gradsan._inference import Timing
from gradsan._judge import Entry
from gradsan.pytorch import backend
from gradsan.pytorch.cures import UNCOMPILED, Cure, code_for, cures_for
from gradsan.pytorch.examine import Examination
from gradsan.pytorch.graph_program import original_selectors
from gradsan.pytorch.interventions import InterventionSearch
from gradsan.pytorch.probes import Prober, outcome_of

_UNTIMED = Timing(math.nan, (math.nan, math.nan), False)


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
            low=self.timing.interval[0],
            high=self.timing.interval[1],
        )


class Treatment:
    """The cures of one program. Use it while the examination's examiner is open."""

    def __init__(self, examination: Examination) -> None:
        self._examination = examination
        self._report = examination.report()
        self.is_needed = self._report["verdict"] in ("fault", "warn")
        cures = cures_for(examination.program)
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
        chosen, _ = InterventionSearch(Prober(self._examination)).smallest()
        selectors = sorted(item.selector for item in chosen if item.selector)
        if selectors:
            # A dump has lines of its own, and the cure is for the script that it came from.
            selectors += original_selectors(self._examination.examiner.subject, selectors)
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
        examiner, variant = self._examination.examiner, attempt.cure.variant
        with examiner.probing(f"checking {attempt.cure.name}"):
            examination = examiner.examine(variant)
        report = examination.report()
        verdict, reason = report["verdict"], report.get("reason")
        if verdict == "pass" and (blind := self._blindness(examination, report)):
            verdict, reason = "inconclusive", blind
        if verdict == "warn":
            reason = "a small inconsistency is left"
        effects = {"pass": Effect.WORKS, "inconclusive": Effect.UNCLEAR}
        attempt.effect = effects.get(verdict, Effect.FAILS)
        outcome = outcome_of(report)
        attempt.facts |= {
            "verdict": verdict,
            "error": outcome.error(outcome_of(self._report).wrong or outcome.errors)
            if outcome.errors
            else None,
            "reason": reason,
            "code": code_for(examiner.program, variant),
        }

    def _blindness(self, examination: Examination, report: Entry) -> str | None:
        """Why a pass says nothing of compiled code, or nothing of the fault."""
        if not examination.graphs:
            return "it leaves nothing compiled"
        telling = {"eager", *(finding["check"] for finding in self._report["findings"])}
        if lost := sorted((_checks_that_ran(self._report) - _checks_that_ran(report)) & telling):
            return f"it keeps the {lost[0]} check from running"
        return None


def _checks_that_ran(report: Entry) -> set[str]:
    return {check["name"] for check in report["checks"] if check["ran"]}
