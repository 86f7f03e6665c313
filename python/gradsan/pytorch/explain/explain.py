"""Turns an examination's findings into causes that are confirmed by intervention."""

from collections.abc import Collection, Sequence
from typing import Any

from gradsan.core.native import Entry
from gradsan.pytorch.checks.blame import BLANK_CAUSE, cause_of_hazard
from gradsan.pytorch.explain.interventions import Intervention, InterventionSearch
from gradsan.pytorch.explain.probes import Outcome, Patient, Prober, outcome_of
from gradsan.pytorch.explain.stages import Stages
from gradsan.pytorch.program.compiler import Variant

_STAGE_MESSAGES = {
    "dynamo": "Dynamo captures something other than what this line does in eager mode.",
    "aot-autograd": "AOTAutograd traces this line, or its derivative, differently from eager mode.",
    "decomposition": "The operators that this line is decomposed into compute something else.",
    "partitioner": "The split into a forward and a backward graph changes what this line computes.",
    "inductor-pass": "One of Inductor's graph passes rewrites this line into something else.",
    "inductor-codegen": "Inductor generates a wrong kernel for this line or for its derivative.",
}
_DROPPED_HOOK = {
    "mechanism": "dropped-hook",
    "message": "The compiled step does not pass the gradient through this hook.",
    "intervention": "removing the hook from the eager program",
}
# Causes that were seen at work, and not guessed from the graph: what removes each, if anything.
_SEEN = {
    "ignored-hook": Variant(dynamo={"skip_nnmodule_hook_guards": False}),
    "missing-guard": Variant("eager", in_place=True),
}
# Too many to be causes: the search ran out of its budget.
_MOST_CAUSES = 8


def explain(patient: Patient) -> list[Entry]:
    """The findings, one for each independent cause."""
    prober = Prober(patient)
    own = [finding for finding in patient.report()["findings"] if finding not in prober.findings]
    return sorted(own + _causes(prober), key=lambda finding: finding["verdict"] != "fault")


def _causes(prober: Prober) -> list[Entry]:
    """Of what the compiler is to blame for."""
    if not prober.original.wrong or all(
        f["check"] in ("same-as", "kernel") for f in prober.findings
    ):
        return prober.findings
    stages, search = Stages(prober), InterventionSearch(prober)
    if all(finding["mechanism"] in _SEEN for finding in prober.findings):
        return [_confirm_seen(prober, finding) for finding in prober.findings]
    if hook := _dropped_hook(prober):
        return [hook | {"stage": stages.at_fault(prober.original.wrong)}]
    # If Dynamo captured the wrong program, nothing done to its graphs can help.
    captured_wrongly = stages.at_fault(prober.original.wrong, up_to="dynamo") == "dynamo"
    chosen, cured = ([], frozenset()) if captured_wrongly else search.smallest()
    causes = _by_line(chosen) if len(chosen) <= _MOST_CAUSES else []
    findings = []
    for cause in causes:
        without = search.outcome([item for item in chosen if item not in cause])
        tensors = without.wrong & cured or cured
        finding = _finding_for(prober, tensors, without, search.outcome(chosen))
        findings.append(finding | _describe(cause, finding, stages))
    if unexplained := prober.original.wrong - (cured if causes else frozenset()):
        findings.append(_guess(prober, unexplained, stages))
    return findings + [finding for finding in prober.findings if finding["check"] == "same-as"]


def _confirm_seen(prober: Prober, finding: Entry) -> Entry:
    variant, tensors = _SEEN[finding["mechanism"]], finding["tensors"]
    after = prober.probe(variant, "confirming the cause")
    if not after.cures(tensors):
        return finding
    done = "running the graph as Dynamo captured it" if variant.backend else "guarding on hooks"
    return _finding_for(prober, tensors, prober.original, after) | {"intervention": done}


def _by_line(chosen: Sequence[Intervention]) -> list[list[Intervention]]:
    lines: dict[Any, list[Intervention]] = {}
    for item in chosen:
        lines.setdefault((item.site and tuple(item.site[:2]), item.pin is None), []).append(item)
    return list(lines.values())


def _original_finding(prober: Prober, tensors: Collection[str]) -> Entry:
    """The finding that covered these tensors, narrowed to them."""
    finding = max(prober.findings, key=lambda one: len(set(one["tensors"]).intersection(tensors)))
    names = [name for name in finding["tensors"] if name in tensors] or finding["tensors"]
    return finding | {
        "tensors": names,
        "tensor": finding["tensor"] if finding["tensor"] in names else names[0],
    }


def _finding_for(
    prober: Prober, tensors: Collection[str], before: Outcome, after: Outcome
) -> Entry:
    errors = {"error_before": before.error(tensors), "error_after": after.error(tensors)}
    return _original_finding(prober, tensors) | errors | {"confirmed": True}


def _describe(cause: Sequence[Intervention], finding: Entry, stages: Stages) -> Entry:
    first = cause[0]
    if first.pin is not None:
        values = "this one value" if len(cause) == 1 else f"{len(cause)} values of this line"
        return first.cause | {"intervention": f"rounding {values}"}
    operators = " and ".join(str(item.selector).rpartition(":")[2] for item in cause)
    described: Entry = {"intervention": f"running {operators} uncompiled"}
    described["uncompiled"] = [item.selector for item in cause]
    if hazard := _hazard_at(first, finding):
        return described | cause_of_hazard(hazard)
    stage = (
        finding["stage"]
        if finding["mechanism"] == "stale-cache"
        else stages.at_fault(finding["tensors"])
    )
    described |= first.cause | {"stage": stage}
    if finding["mechanism"] in ("stale-cache", "skipped-cast"):
        return described | {"mechanism": finding["mechanism"]}
    return described | {"message": _STAGE_MESSAGES[stage]}


def _hazard_at(item: Intervention, finding: Entry) -> Entry | None:
    """A hazard through the line that was blamed already or is wrong at any magnitude."""
    for hazard in item.hazards:
        blamed = all(hazard[key] == finding.get(key) for key in ("mechanism", "node"))
        if blamed or hazard["notable"]:
            return hazard
    return None


def _guess(prober: Prober, tensors: Collection[str], stages: Stages) -> Entry:
    """No intervention inside the graphs helps. The stage is still proved, but the line is not."""
    finding = _original_finding(prober, tensors)
    if finding["mechanism"]:
        return finding
    stage = stages.at_fault(tensors)
    finding |= {"stage": stage, "message": _STAGE_MESSAGES[stage]}
    if stage == "dynamo" and prober.suspects["construct"]:
        finding |= BLANK_CAUSE | prober.suspects["construct"]
    return finding


def _dropped_hook(prober: Prober) -> Entry | None:
    """A finding, if the compiled step is what eager mode gives without the user's tensor hooks."""
    if any(finding["check"] != "eager" for finding in prober.findings):
        return None
    found, wrong = prober.patient.without_hooks(), prober.original.wrong
    if found is None or not (outcome := outcome_of(found[0])).cures(wrong):
        return None
    finding = _finding_for(prober, wrong, prober.original, outcome)
    return finding | BLANK_CAUSE | found[1] | _DROPPED_HOOK
