"""From the evidence on one call of a graph to facts: what was judged, and what was left out."""

from collections.abc import Iterator

from gradsan.base.errors import describe_failure
from gradsan.core.judge import Verdict
from gradsan.pytorch.checks.blame import blame
from gradsan.pytorch.checks.evidence import Evidence
from gradsan.pytorch.checks.facts import Fact, Judged, Note
from gradsan.pytorch.checks.recording import Subject
from gradsan.pytorch.tensors.stats import cuda_obstacle


def conclude(
    check: str, subject: Subject, evidence: Evidence, *first: Fact, vouches: bool = False
) -> Iterator[Fact]:
    """For a check that `vouches` for gradients, an overflow counts."""
    (graph, _, call), comparison = subject, evidence.comparison
    if obstacle := cuda_obstacle():
        yield Note(f"Tensors were compared on the CPU, which is slower: {obstacle}")
    is_wrong = comparison.judge().is_wrong
    if evidence.unsettled is not None:
        flagged = comparison.labels[[one.is_wrong for one in comparison.verdicts].index(True)][
            "name"
        ]
        yield Note(
            f"The {check} check flagged {flagged}, and could not finish ruling "
            f"out rounding as the cause: {describe_failure(evidence.unsettled)}.",
            blocks_pass=True,
        )
        raise evidence.unsettled
    yield from first
    yield from comparison.coverage(comparison.labels, call.watched, evidence.obstacles)
    # All values of the forward check lie inside the graph, and are reported only if wrong.
    if check == "forward" and not is_wrong:
        return
    seen = {
        node: one.is_wrong
        for place, one in sorted(enumerate(comparison.verdicts), key=lambda pair: pair[1].is_wrong)
        if is_wrong and (node := evidence.nodes.get(place)) is not None and one != Verdict.UNSEEN
    }
    cause = blame(graph, check, evidence.others | seen) if is_wrong else None
    yield Judged(comparison, call.step, cause, call.watched or not vouches, evidence.rough)
