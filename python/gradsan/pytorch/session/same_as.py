"""Compares two programs whose gradients must be equal, eagerly and compiled."""

from gradsan.core.compare import Comparer, JudgedComparison, Run, Steps
from gradsan.core.judge import Label, Ledger
from gradsan.core.native import Entry
from gradsan.pytorch.program.difference import Difference
from gradsan.pytorch.program.partners import Side, paired
from gradsan.pytorch.program.runs import Runs
from gradsan.pytorch.program.steps import Results
from gradsan.pytorch.session.case_check import CheckedCase

_CAUSES: dict[str, Entry] = {
    "eager": {
        "message": "The two programs have different gradients even in eager mode, so they are not "
        "the same function. That is no fault of the compiler."
    },
    "compiled": {"message": "The two programs have different gradients once they are compiled."},
}


def _gradients(results: Results) -> Results:
    return {label: tensor for label, tensor in results.items() if label.kind == "gradient"}


def _layout(side: Side) -> dict[Label, tuple[int, ...]]:
    return {label: tuple(start.shape) for label, start in side.starts.items()}


def compare_programs(ours: CheckedCase, theirs: CheckedCase, ledger: Ledger) -> None:
    """Enters the `same-as` check. Both checkers must keep their first step."""
    reference, other = ours.checker.reference, theirs.checker
    both = [Runs(one, ours.precision()) for one in (reference, other.reference)]

    def wider(value: Run, base: Run) -> Steps | None:
        """Either program's rounding may explain a difference."""
        firsts = [sample[0] for runs in both if (sample := runs.between(value, base))]
        items = (item for step in firsts for item in step.items())
        return [dict(sorted(items, key=lambda item: item[1].stats.distance))] if firsts else None

    runs = {
        "eager": (reference.results(0), other.reference.results(0)),
        "compiled": (ours.first_step, theirs.first_step),
    }
    for mode, (results, expected) in runs.items():
        if not results or not expected or (mode == "compiled" and reference.is_random):
            why = "the programs are random" if results and expected else "one did not finish"
            ledger.skip("same-as", None, f"not compared {mode}: {why}")
            continue
        first = Side(reference.program.steps.starting_values(), _gradients(results))
        second = Side(other.reference.program.steps.starting_values(), _gradients(expected))
        is_alike = _layout(first) == _layout(second)
        values, references, unmatched = (
            (first.gradients, second.gradients, []) if is_alike else paired(first, second)
        )
        if unmatched:
            ledger.mark_inconclusive(
                f"No tensor with the same starting values was found for {', '.join(unmatched)}. "
                "Give both cases the same inputs and weights."
            )
            return
        difference = Difference(values, references)
        comparer, against = Comparer(both[0].plan, [difference], wider), f"{other.subject}, {mode}"
        if not (handle := comparer.event(0).comparison):
            ledger.mark_inconclusive(comparer.gaps(other.subject).sentence.decode(errors="replace"))
            continue
        labels = [one | {"name": f"{one['name']} (both {mode})"} for one in difference.labels()]
        ledger.ran("same-as", None)
        ledger.enter(
            JudgedComparison(comparer, handle, labels), "same-as", against, cause=_CAUSES[mode]
        )
