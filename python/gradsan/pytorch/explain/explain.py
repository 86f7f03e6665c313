"""Turns an examination's findings into causes that are confirmed by intervention."""

import copy
from collections.abc import Collection, Sequence
from typing import Any
from unittest import mock

import torch

from gradsan.core.graph import Flag, Kind
from gradsan.core.native import Entry
from gradsan.pytorch.backend.pin import key_of
from gradsan.pytorch.checks.blame import cause_of_hazard, site_entry
from gradsan.pytorch.explain.interventions import Intervention, InterventionSearch
from gradsan.pytorch.explain.probes import Outcome, Prober, outcome_of
from gradsan.pytorch.explain.stages import Stages
from gradsan.pytorch.graph.sites import calling_line, site_at, site_of
from gradsan.pytorch.internals.graphs import is_functional_transform
from gradsan.pytorch.internals.operators import HigherOrderOperator
from gradsan.pytorch.program.reference import EagerReference
from gradsan.pytorch.session.examine import Examination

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
_BLANK: Entry = {"mechanism": None, "node": None, "path": [], "kernels": []}
# Too many to be causes: the search ran out of its budget.
_MOST_CAUSES = 8


def explain(examination: Examination) -> list[Entry]:
    """The findings, one for each independent cause."""
    prober = Prober(examination)
    if not prober.original.wrong or all(f["check"] == "same-as" for f in prober.findings):
        return prober.findings
    stages, search = Stages(prober), InterventionSearch(prober)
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


def _by_line(chosen: Sequence[Intervention]) -> list[list[Intervention]]:
    lines: dict[Any, list[Intervention]] = {}
    for item in chosen:
        lines.setdefault((item.site and item.site[:2], item.pin is None), []).append(item)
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
        return _pinned_hazard(first) | {"intervention": f"rounding {values}"}
    operators = " and ".join(str(item.selector).rpartition(":")[2] for item in cause)
    described: Entry = {"intervention": f"running {operators} uncompiled"}
    described["uncompiled"] = [item.selector for item in cause]
    if hazard := _hazard_at(first, finding):
        kernels = sorted(set(first.graph.kernels.get(hazard["node"], ())))
        return described | cause_of_hazard(hazard) | {"kernels": kernels}
    stage = (
        finding["stage"]
        if finding["mechanism"] == "stale-cache"
        else stages.at_fault(finding["tensors"])
    )
    described |= _BLANK | site_entry(first.site) | _nodes_at(first) | {"stage": stage}
    if finding["mechanism"] in ("stale-cache", "skipped-cast"):
        return described | {"mechanism": finding["mechanism"]}
    return described | {"message": _STAGE_MESSAGES[stage]}


def _hazard_at(item: Intervention, finding: Entry) -> Entry | None:
    """A hazard through the line that was blamed already or is wrong at any magnitude."""
    for hazard in item.graph.joint.analysis.descriptions if item.graph.joint else ():
        blamed = all(hazard[key] == finding.get(key) for key in ("mechanism", "node"))
        lines = [(step["file"], step["line"]) for step in hazard["path"]]
        if (blamed or hazard["notable"]) and item.site and item.site[:2] in lines:
            return hazard
    return None


def _pinned_hazard(pin: Intervention) -> Entry:
    """The hazard that this pin removes."""
    graph, joint = pin.graph, pin.graph.joint
    assert joint is not None and pin.pin is not None
    index = max(
        node.index
        for node in joint.nodes
        if key_of(node) == pin.pin and node.flags & Flag.IN_FORWARD
    )
    pairs = list(zip(joint.analysis.hazards, joint.analysis.descriptions, strict=True))
    own = [entry for hazard, entry in pairs if index in (hazard.node, hazard.forward)]
    later = [
        entry for hazard, entry in pairs if hazard.node > index and entry["mechanism"] == "tie-mask"
    ]
    cause = cause_of_hazard((own or later)[0]) if own or later else _BLANK | site_entry(pin.site)
    cause |= {"mechanism": cause["mechanism"] or "split-rounding", "stage": "inductor-codegen"}
    return cause | {"kernels": sorted(set(graph.kernels.get(joint.nodes[index].name, ())))}


def _nodes_at(item: Intervention) -> Entry:
    """The line's likeliest operator in each pass, and the kernels that hold them."""
    joint = item.graph.joint
    if joint is None or item.site is None:
        return {}
    ranked = [*(joint.nodes[index] for index in item.graph.suspects), *joint.nodes]
    nodes = [n for n in ranked if n.site and n.site[:2] == item.site[:2] and n.kind > Kind.ITEM]
    path = []
    kernels: set[str] = set()
    for side, flag in (("forward", Flag.IN_FORWARD), ("backward", Flag.IN_BACKWARD)):
        if node := next((node for node in nodes if node.flags & flag), None):
            role = "computes it" if side == "forward" else "differentiates it"
            dtype = node.dtype and str(node.dtype).removeprefix("torch.")
            path.append(
                {"pass": side, "op": node.op, "dtype": dtype, "role": role} | site_entry(node.site)
            )
            kernels.update(item.graph.kernels.get(node.name, ()))
    return {"path": path, "kernels": sorted(kernels)}


def _guess(prober: Prober, tensors: Collection[str], stages: Stages) -> Entry:
    """No intervention inside the graphs helps. The stage is still proved, but the line is not."""
    finding = _original_finding(prober, tensors)
    if finding["mechanism"]:
        return finding
    stage = stages.at_fault(tensors)
    finding |= {"stage": stage, "message": _STAGE_MESSAGES[stage]}
    # What Dynamo gets wrong is most often a construct that it captures whole.
    nodes = (node for graph in prober.examination.graphs for node in graph.program.graph.nodes)
    whole = [node for node in nodes if _is_construct(node) and site_of(node)]
    if stage == "dynamo" and whole:
        finding |= _BLANK | site_entry(site_of(whole[0]))
    return finding


def _is_construct(node: torch.fx.Node) -> bool:
    """A higher-order operator, or the machinery of torch.func."""
    return isinstance(node.target, HigherOrderOperator) or is_functional_transform(node)


def _dropped_hook(prober: Prober) -> Entry | None:
    """A finding, if the compiled step is what eager mode gives without the user's tensor hooks."""
    examiner, lines = prober.examination.examiner, []
    if any(finding["check"] != "eager" for finding in prober.findings):
        return None

    def ignore(tensor: torch.Tensor, hook: Any) -> Any:
        lines.append(calling_line())
        return register(tensor, lambda gradient: None)

    register = torch.Tensor.register_hook
    unhooked = copy.copy(examiner)
    with mock.patch.object(torch.Tensor, "register_hook", ignore):
        unhooked.reference = EagerReference(examiner.program, examiner.reference.count)
        if not any(lines):
            return None
        unhooked.reference.float64  # noqa: B018  it is computed on first use, and must lack them too
    with unhooked.probing("comparing with eager mode less its hooks"):
        outcome = outcome_of(unhooked.examine(checks=["eager"], as_shipped=False).report())
    wrong = prober.original.wrong
    if not outcome.cures(wrong):
        return None
    site = site_entry(site_at(*next(filter(None, lines))))
    return _finding_for(prober, wrong, prober.original, outcome) | _BLANK | site | _DROPPED_HOOK
