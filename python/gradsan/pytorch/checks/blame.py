"""A first guess at the cause of wrong results, from the graph alone."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradsan.core.conclusions import unlocated_cause
from gradsan.core.graph import Site
from gradsan.core.judge import likeliest_hazard, misuse_cause
from gradsan.core.native import Entry
from gradsan.pytorch.checks.recording import Recording
from gradsan.pytorch.graph.joint import Joint
from gradsan.pytorch.internals.tensors import storage_address
from gradsan.pytorch.tensors.layouts import sharing_memory

_HAZARD_ONLY_KEYS = ("notable", "error", "magnitude", "magnitude_at_5_percent")
_OVERLAP = "missing-guard"
BLANK_CAUSE: Entry = {"mechanism": None, "node": None, "path": [], "kernels": []}


def site_entry(site: Site | None) -> Entry:
    return site._asdict() if site else dict.fromkeys(Site._fields)


def cause_of_hazard(hazard: Entry) -> Entry:
    return {key: value for key, value in hazard.items() if key not in _HAZARD_ONLY_KEYS}


def overlap_among(joint: Joint, inputs: Mapping[int, Any]) -> Entry | None:
    """A cause, if the graph writes to an input that overlaps another. Had the compiler known, it
    would have made one input of both."""
    tensors = {
        k: one for k, one in inputs.items() if isinstance(one, Tensor) and storage_address(one)
    }
    shared = {k for group in sharing_memory(tensors) if len(group) > 1 for k in group}
    for node in (node for node in joint.mutations if node.inputs[0] in shared):
        sites = (joint.nodes[index].site for index in (node.index, *node.inputs[1:]))
        return misuse_cause(_OVERLAP, site_entry(next(filter(None, sites), None)))
    return None


def blame(graph: Recording, check: str, wrong: Mapping[int, bool]) -> Entry:
    """A finding's keys, given which of the graph's nodes were seen wrong and right."""
    assert graph.joint is not None
    if graph.misuse and (check == "eager" or graph.misuse["mechanism"] == _OVERLAP):
        return graph.misuse
    hazards = graph.hazards or dict(enumerate(graph.joint.analysis.descriptions))
    cause, suspects = _guess(check, graph.joint, wrong, hazards)
    graph.suspects = list(dict.fromkeys([*graph.suspects, *suspects]))
    return cause | {"kernels": sorted(set(graph.kernels.get(cause.get("node", ""), ())))}


def _suspects(joint: Joint, wrong: dict[int, bool]) -> tuple[list[int], list[int]]:
    """As `Analysis.suspects`, with the bodies of control flow in place of the calls."""
    while True:
        suspects, implicated = joint.analysis.suspects(wrong)
        opened = {index: makers for index in suspects if (makers := joint.makers(index))}
        further = {maker: True for makers in opened.values() for maker in makers}
        if further.keys() <= wrong.keys():
            calls = {*opened, *(joint.nodes[index].inputs[0] for index in opened)}
            return sorted(suspects, key=calls.__contains__), implicated
        wrong |= further


def _guess(
    check: str, joint: Joint, wrong: Mapping[int, bool], hazards: Mapping[int, Entry]
) -> tuple[Entry, list[int]]:
    cause = unlocated_cause(check)
    suspects, implicated = _suspects(joint, dict(wrong))
    place = likeliest_hazard([hazards.get(one) for one in implicated], check == "backward")
    if place >= 0:
        node = joint.analysis.hazards[implicated[place]].node
        return cause_of_hazard(hazards[implicated[place]]), [node, *suspects]
    if suspects:
        first = joint.nodes[suspects[0]]
        cause |= site_entry(first.site) | {"node": first.name}
    return cause, suspects
