"""Compares two programs whose gradients must be equal, eagerly and compiled."""

from gradsan.base.errors import UsageError
from gradsan.core.judge import Label, Ledger
from gradsan.core.native import Entry
from gradsan.pytorch.checks.eager_verdict import judge_against_eager
from gradsan.pytorch.program.difference import Difference
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.session.examine import Examination

_CAUSES: dict[str, Entry] = {
    "eager": {
        "message": "The two programs have different gradients even in eager mode, so they are not "
        "the same function. That is no fault of the compiler."
    },
    "compiled": {"message": "The two programs have different gradients once they are compiled."},
}


def _gradients(results: Results) -> Results:
    return {label: tensor for label, tensor in results.items() if label.kind == "gradient"}


def _renamed(theirs: Results, ours: Results) -> Results:
    """Gradients are matched by name or, if the names differ, by position."""
    if theirs.keys() == ours.keys():
        return theirs
    if len(theirs) != len(ours):
        raise UsageError(
            f"--same-as: the programs have {len(ours)} and {len(theirs)} tensors that require a "
            "gradient, so these cannot be matched."
        )
    return dict(zip(ours, theirs.values(), strict=True))


def compare_programs(ours: Examination, theirs: Examination, ledger: Ledger) -> None:
    """Enters the `same-as` check. Both examiners must keep their first step."""
    reference, other = ours.examiner.reference, theirs.examiner
    runs = {
        "eager": (reference.results(0), other.reference.results(0)),
        "compiled": (ours.first_step, theirs.first_step),
    }
    for mode, (results, expected) in runs.items():
        if not results or not expected or (mode == "compiled" and reference.is_random):
            why = "the programs are random" if results and expected else "one did not finish"
            ledger.skip("same-as", None, f"not compared {mode}: {why}")
            continue
        gradients = _gradients(results)
        difference = Difference(0, gradients, _renamed(_gradients(expected), gradients))
        trial = judge_against_eager(difference, [reference, other.reference], ours.precision())
        for label in trial.labels:
            label |= Label(f"{label['name']} (both {mode})", "gradient")._asdict()
        ledger.ran("same-as", None)
        ledger.enter(trial, "same-as", f"{other.subject}, {mode}", cause=_CAUSES[mode])
