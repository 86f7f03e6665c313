"""What `converge` does alike for a case and for a script."""

from collections.abc import Mapping
from typing import Any

from gradsan.core.cures import Effort
from gradsan.pytorch.explain.probes import Patient
from gradsan.pytorch.fix.cures import PIN
from gradsan.pytorch.fix.treatment import Treatment
from gradsan.pytorch.program.compiler import Variant

STEPS, CHECKPOINTS = 200, 10
_SEEDS = 5
# So that commands with neighbouring values of --seed share no run.
_SEED_SPACING = 1_000_003


def seeds_of(options: Mapping[str, Any]) -> list[int]:
    count, first = options["seeds"] or _SEEDS, options["seed"] or 0
    return [(first + number * _SEED_SPACING) % 2**63 for number in range(count)]


def choose_cure(patient: Patient) -> tuple[Variant | None, str]:
    """The cured arm's variant, and a note that names it."""
    treatment = Treatment(patient)
    if not treatment.is_needed:
        return PIN.variant, "The check found nothing to cure. The cured arm uses the pin."
    for _ in treatment.try_cures(Effort.FIRST):
        pass
    if best := treatment.recommended():
        return best.cure.variant, f"The cured arm uses {best.cure.name}, which passes the check."
    return None, "None of the likeliest cures passes the check, so the cured arm is eager mode."
